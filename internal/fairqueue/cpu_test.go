package fairqueue

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A watchedServer is an estimator on two CPUs, whose scheduler the test describes.
type watchedServer struct {
	*estimator
	now time.Duration
}

// tickWith plays so many ticks of a queue with waiters, and returns during how many the cure was on.
func (s *watchedServer) tickWith(ticks, inUse, running, runnable int) (bound int) {
	s.cpu.readScheduler = func() scheduler { return scheduler{cpus: 2, running: running, runnable: runnable} }
	for range ticks {
		s.now += tick
		s.cpu.check(s.now, inUse)
		s.review(s.now, inUse, false)
		if s.cpu.bound {
			bound++
		}
	}
	return bound
}

func newWatchedServer() *watchedServer { return &watchedServer{estimator: newEstimator(1000, 0, 0)} }

func newCPUBoundServer(t *testing.T) *watchedServer {
	s := newWatchedServer()
	s.tickWith(cpuStartAfter, 2, 2, 100)
	require.Equal(t, 1, s.limit)
	return s
}

func TestCPUBoundHandlersLeaveACPUFree(t *testing.T) {
	s := newCPUBoundServer(t)
	for range 100 {
		// Calls arrive in bursts, and now and then the handler waits for a lock.
		s.tickWith(5, 1, 2, 60)
		s.tickWith(5, 1, 2, 0)
		s.tickWith(1, 1, 1, 0)
		require.Equal(t, 1, s.limit)
	}
}

func TestCPUWatchIgnoresWhatIsNoBacklog(t *testing.T) {
	s := newWatchedServer()
	assert.Zero(t, s.tickWith(100, 2, 2, 10), "a short queue")
	assert.Zero(t, s.tickWith(100, 500, 2, 400), "calls that wake together")
	assert.Zero(t, s.tickWith(100, 1, 2, 400), "calls that do not fill the CPUs")
	for range 100 {
		require.Zero(t, s.tickWith(cpuStartAfter-1, 2, 2, 400)+s.tickWith(1, 2, 2, 0), "brief bursts")
	}
}

func TestCPUWatchSoonFreesHandlersThatWait(t *testing.T) {
	s := newCPUBoundServer(t)
	assert.Less(t, s.tickWith(100, 1, 1, 0), 5)
	assert.Equal(t, minOpenLimit, s.limit)
}

func TestCPUWatchIsFooledOnceByABackgroundJob(t *testing.T) {
	s := newWatchedServer()
	assert.InDelta(t, int(cpuLease/tick), s.tickWith(1000, 2, 2, 100), 1)
	assert.Equal(t, minOpenLimit, s.limit)

	assert.Zero(t, s.tickWith(1, 2, 2, 50)+s.tickWith(100, 2, 2, 150), "the job wavers")
	assert.Positive(t, s.tickWith(cpuStartAfter, 2, 2, 300), "a backlog on top of the job")
}

func TestCPUWatchForgetsAJobThatHasEnded(t *testing.T) {
	s := newWatchedServer()
	s.tickWith(100, 2, 2, 100)
	s.tickWith(50, 0, 1, 0)
	assert.Positive(t, s.tickWith(cpuStartAfter, 2, 2, 100))
}

func TestCPUWatchStopsWhenNoCallWaits(t *testing.T) {
	s := newCPUBoundServer(t)
	s.tickWith(10, 1, 2, 0)
	s.review(s.now+cpuLease+tick, 1, false)
	assert.Equal(t, minOpenLimit, s.limit)
}

func TestSchedulerIsReadOnlyInRealTime(t *testing.T) {
	s := readScheduler()
	assert.Equal(t, runtime.GOMAXPROCS(0), s.cpus)
	assert.Positive(t, s.running)
	synctest.Test(t, func(t *testing.T) { assert.Zero(t, readScheduler()) })
}
