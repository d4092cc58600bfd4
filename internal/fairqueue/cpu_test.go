package fairqueue

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

// A load describes a server on two CPUs.
type load struct {
	inUse, active, rate int
	unserved            int // This many more calls arrive in a second than end.
	longWaits           bool
}

var (
	cpuFlood = load{inUse: 2, active: 500, rate: 1000, longWaits: true}
	cured    = load{inUse: 2, active: 3, rate: 900}
)

type watchedServer struct {
	cpuWatch
	now       mark
	longWaits uint64
}

// play runs a server that has one load without the limit, and another with it.
// Under the limit, calls always have to wait. It returns the time spent in each state.
func (s *watchedServer) play(d time.Duration, free, limited load) map[cpuState]time.Duration {
	spent := map[cpuState]time.Duration{}
	for range d / tick {
		l := limited
		if s.state == cpuFree {
			l = free
		}
		s.read = func() runQueue { return runQueue{cpus: 2, active: uint64(l.active), longWaits: s.longWaits} }
		s.now.at += tick
		s.now.inUse = l.inUse
		s.now.arrivals += (l.rate + l.unserved) / 100
		s.now.ends += l.rate / 100
		if l.longWaits {
			s.longWaits++
		}
		s.check(l.inUse)
		s.review(s.now, s.now.at)
		spent[s.state] += tick
	}
	return spent
}

func newCPUBoundServer(t *testing.T) *watchedServer {
	s := new(watchedServer)
	s.play((cpuWindows+3)*rateWindow, cpuFlood, cured)
	require.Equal(t, cpuBound, s.state)
	require.InDelta(t, 2, s.limit(), 0)
	return s
}

func TestCPUBoundHandlersGetAPlaceForEachCPU(t *testing.T) {
	assert.Equal(t, time.Minute, newCPUBoundServer(t).play(time.Minute, cpuFlood, cured)[cpuBound])
}

func TestACPUFloodThatWaitsInTheNetworkIsCured(t *testing.T) {
	reading := cpuFlood
	reading.unserved = 4000
	s := new(watchedServer)
	s.play(time.Second, cured, cured)
	assert.Greater(t, s.play(time.Minute, cpuFlood, reading)[cpuBound], 58*time.Second)
}

func TestCPUWatchIgnoresPauses(t *testing.T) {
	s := new(watchedServer)
	for range 100 {
		require.Equal(t, rateWindow, s.play(rateWindow, cpuFlood, cured)[cpuFree])
		require.Equal(t, 2*rateWindow, s.play(2*rateWindow, cured, cured)[cpuFree])
	}
}

func TestNoCPUTrialWhileCallsOutnumberRunnableGoroutines(t *testing.T) {
	busyJob := load{inUse: 20, active: 22, rate: 1000, longWaits: true}
	assert.Equal(t, time.Minute, new(watchedServer).play(time.Minute, busyJob, cured)[cpuFree])
}

var failedCures = map[string]load{
	"handlers wait, and the CPUs idle":  {inUse: 2, active: 1, rate: 1000},
	"the server does more in batches":   {inUse: 2, active: 100, rate: 500, longWaits: true},
	"long calls wait beside a busy job": {inUse: 50, active: 100, rate: 100, longWaits: true},
}

func TestACPULimitThatFailsItsTrialNeverRefusesAndIsRarelyTried(t *testing.T) {
	check := func(name string, limited load) {
		spent := new(watchedServer).play(10*time.Minute, cpuFlood, limited)
		assert.Zero(t, spent[cpuBound], name)
		assert.Positive(t, spent[cpuOnTrial], name)
		assert.Less(t, spent[cpuOnTrial], 10*time.Minute/100, name)
	}
	check("the backlog stays", cpuFlood)
	for name, limited := range failedCures {
		check(name, limited)
	}
}

func TestACureThatFailsEndsSoonAndRests(t *testing.T) {
	for name, l := range failedCures {
		s := newCPUBoundServer(t)
		assert.LessOrEqual(t, s.play(10*time.Second, l, l)[cpuBound], (cpuWindows+1)*rateWindow, name)
		assert.Equal(t, 30*time.Second, s.play(30*time.Second, cpuFlood, cured)[cpuFree], name)
		assert.Positive(t, s.play(time.Minute, cpuFlood, cured)[cpuBound], name)
	}
}

func TestTheCureEndsWhenNoCallWaits(t *testing.T) {
	s := newCPUBoundServer(t)
	s.play(time.Second, cpuFlood, cured)
	for i := range overloadMemory + cpuWindows {
		require.Equal(t, cpuBound, s.state)
		s.review(mark{at: s.now.at + time.Duration(i+1)*time.Second, ends: s.now.ends + (i+1)*1000}, s.now.at)
	}
	assert.Equal(t, cpuFree, s.state)
}

// Handlers only wait, while a job's goroutines keep the one CPU busy.
func TestABackgroundJobGetsNoCallRefused(t *testing.T) {
	for _, goroutines := range []uint64{1, 4, 64} {
		for _, rate := range []float64{20, 110, 1000} {
			for _, wait := range []time.Duration{0, 50 * ms, 250 * ms} {
				sc := overload.Scenario{
					Name: fmt.Sprintf("%d goroutines, %v calls a second, wait %v", goroutines, rate, wait),
					Room: true, Workers: 1000, Length: 10 * time.Second,
					Crowds: []overload.Crowd{{Name: "quiet", Tenants: 3, Rate: rate, Work: overload.About(10 * ms)}},
				}
				r := overload.Play(sc, 1, func(w *overload.World) overload.Gate {
					q := auto(w).(*simulatedQueue)
					q.config.Wait = wait
					q.runQueue = func() runQueue {
						return runQueue{cpus: 1, active: goroutines + 1, longWaits: uint64(w.Now() / tick)}
					}
					return q
				})
				assert.Zero(t, r.Needless, sc.Name)
			}
		}
	}
}

func TestSchedulerIsReadOnlyInRealTime(t *testing.T) {
	q := readRunQueue()
	assert.EqualValues(t, runtime.GOMAXPROCS(0), q.cpus)
	assert.Positive(t, q.active)
	synctest.Test(t, func(t *testing.T) { assert.Zero(t, readRunQueue()) })
}
