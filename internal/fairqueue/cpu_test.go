package fairqueue

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A load describes a server on two CPUs, whose calls always have to wait.
type load struct {
	inUse, active, rate int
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

// play returns for how much of d the cure was on.
func (s *watchedServer) play(d time.Duration, l load) (bound time.Duration) {
	s.read = func() runQueue { return runQueue{cpus: 2, active: uint64(l.active), longWaits: s.longWaits} }
	for range d / tick {
		s.now = mark{at: s.now.at + tick, inUse: l.inUse, ends: s.now.ends + l.rate/100}
		if l.longWaits {
			s.longWaits++
		}
		s.check(l.inUse)
		s.review(s.now, s.now.at)
		if s.bound {
			bound += tick
		}
	}
	return bound
}

func newCPUBoundServer(t *testing.T) *watchedServer {
	s := new(watchedServer)
	s.play((cpuWindows+1)*rateWindow, cpuFlood)
	require.InDelta(t, 2, s.limit(), 0)
	return s
}

func TestCPUBoundHandlersGetAPlaceForEachCPU(t *testing.T) {
	assert.Equal(t, time.Minute, newCPUBoundServer(t).play(time.Minute, cured))
}

func TestCPUWatchIgnoresPauses(t *testing.T) {
	s := new(watchedServer)
	for range 100 {
		require.Zero(t, s.play(rateWindow, cpuFlood)+s.play(2*rateWindow, cured))
	}
}

func TestACureThatFailsEndsSoonAndRests(t *testing.T) {
	for name, l := range map[string]load{
		"handlers wait, and the CPUs idle":  {inUse: 2, active: 1, rate: 1000},
		"the server does more in batches":   {inUse: 2, active: 100, rate: 500, longWaits: true},
		"long calls wait beside a busy job": {inUse: 50, active: 100, rate: 100, longWaits: true},
	} {
		s := newCPUBoundServer(t)
		assert.LessOrEqual(t, s.play(10*time.Second, l), (cpuWindows+1)*rateWindow, name)
		assert.Zero(t, s.play(30*time.Second, cpuFlood), name)
		assert.Positive(t, s.play(time.Minute, cpuFlood), name)
	}
}

func TestTheCureEndsWhenNoCallWaits(t *testing.T) {
	s := newCPUBoundServer(t)
	s.play(time.Second, cured)
	for i := range overloadMemory + cpuWindows {
		require.True(t, s.bound)
		s.review(mark{at: s.now.at + time.Duration(i+1)*time.Second, ends: s.now.ends + (i+1)*1000}, s.now.at)
	}
	assert.False(t, s.bound)
}

func TestSchedulerIsReadOnlyInRealTime(t *testing.T) {
	q := readRunQueue()
	assert.EqualValues(t, runtime.GOMAXPROCS(0), q.cpus)
	assert.Positive(t, q.active)
	synctest.Test(t, func(t *testing.T) { assert.Zero(t, readRunQueue()) })
}
