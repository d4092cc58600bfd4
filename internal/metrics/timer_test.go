package metrics

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATimerAgreesWithALedger(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 1))
		var timer Timer
		var now, running, untimed int64
		var want time.Duration
		for step := range 20_000 {
			passed := time.Duration(random.Int64N(int64(time.Hour)))
			now += int64(passed)
			want += time.Duration(running) * passed
			switch choice := random.IntN(1000); {
			case choice == 0:
				elapsed, anyRunning := timer.collect(now)
				require.Equal(t, want, elapsed, "seed %d, step %d", seed, step)
				require.Equal(t, running > 0, anyRunning)
				want = 0
			case choice < 500 && running < 20 || running == 0:
				timer.enter(true, now)
				running++
			case choice < 600:
				timer.Stop(now)
				running--
				untimed++
			default:
				timer.Leave(true, now)
				running--
			}
		}
		timer.collect(now + 2*peakSpan)
		assert.Equal(t, running+untimed, timer.mostInFlight.read(SpanAt(now+2*peakSpan)))
	}
}

func TestATimerLosesNothingToCollections(t *testing.T) {
	const callers, calls, callTime = 4, 20_000, int64(3 * time.Millisecond)
	var timer Timer
	var clock atomic.Int64
	var calling sync.WaitGroup
	for range callers {
		calling.Go(func() {
			for range calls {
				start := clock.Add(int64(time.Millisecond))
				timer.enter(true, start)
				timer.Leave(true, start+callTime)
			}
		})
	}
	var total time.Duration
	for clock.Load() < callers*calls/2*int64(time.Millisecond) {
		elapsed, _ := timer.collect(clock.Load())
		require.GreaterOrEqual(t, elapsed, time.Duration(0))
		total += elapsed
	}
	calling.Wait()

	// A collection may have counted a call that was slow to leave past its end. A last, long call makes up for that.
	timer.enter(true, clock.Load())
	timer.Leave(true, clock.Load()+int64(time.Hour))
	elapsed, running := timer.collect(clock.Load() + int64(time.Hour))
	assert.False(t, running)
	assert.Equal(t, time.Duration(callers*calls*callTime)+time.Hour, total+elapsed)
}

func TestStuckCallsLoseNoTimeBetweenCollections(t *testing.T) {
	const calls, stuckFor = 1000, 40*time.Minute + 200*time.Nanosecond
	var timer Timer
	for range calls {
		timer.enter(true, 0)
	}
	for range calls {
		timer.Leave(true, int64(stuckFor))
	}
	elapsed, _ := timer.collect(int64(time.Hour))
	assert.Equal(t, calls*stuckFor, elapsed)
}
