package fairqueue

import (
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

const (
	defaultWait = 250 * ms
	// promised is the share of quiet calls that are served beside tenants that keep their places.
	promised = 0.99
)

// bothCapacities runs test with a stated capacity, and with auto under a max.
func bothCapacities(t *testing.T, test func(t *testing.T, auto bool)) {
	t.Run("stated", func(t *testing.T) { test(t, false) })
	t.Run("max", func(t *testing.T) { test(t, true) })
}

// playWithPlaces plays sc with a place for each worker, and scores it.
func playWithPlaces(sc overload.Scenario, seed uint64, auto bool, wait time.Duration) overload.Score {
	result := overload.Play(sc, seed, func(w *overload.World) overload.Gate {
		return simulate(w, compiled.Capacity{Places: sc.Workers, Auto: auto, Wait: wait})
	})
	return overload.Judge(sc, seed, result)
}

func TestQuietTenantsAreServedBesideCallsThatKeepTheirPlaces(t *testing.T) {
	seeds := 8
	if testing.Short() || raceDetector {
		seeds = 1
	}
	for _, sc := range []overload.Scenario{overload.Locked(), overload.LongCalls(20), overload.LongCalls(100)} {
		t.Run(sc.Name, func(t *testing.T) {
			unlimited := overload.Judge(sc, seed, overload.Play(sc, seed, overload.NoLimiter))
			assert.Less(t, unlimited.Served, 0.2, "the scenario is harmless")

			bothCapacities(t, func(t *testing.T, auto bool) {
				// Who holds the last places when the trouble begins is a matter of luck, so one seed is too few.
				for seed := range uint64(seeds) {
					score := playWithPlaces(sc, seed, auto, defaultWait)
					assert.GreaterOrEqual(t, score.Served, promised, "seed %d", seed)
				}
			})
		})
	}
}

func TestLongCallsThatEndAsUsualUseMostOfTheServer(t *testing.T) {
	for _, workers := range []int{20, 100} {
		score := playWithPlaces(overload.LongCalls(workers), seed, false, defaultWait)
		assert.GreaterOrEqual(t, score.Useful, 0.75, "%d workers", workers)
	}
}

func TestQuietTenantsAreServedInAStampedeOfAFewTenants(t *testing.T) {
	// Each tenant's first call looks like a quiet one, so a stampede of many takes every place.
	const few = 8
	for _, tenants := range []int{4, 8, 16, 32, 64} {
		score := playWithPlaces(overload.Stampede(tenants), seed, false, defaultWait)
		t.Logf("%d tenants: %v", tenants, score)
		if tenants <= few {
			assert.GreaterOrEqual(t, score.Served, promised, "%d tenants", tenants)
		}
	}
}

// TestDrawsOfBlockedTenants plays workloads from the whole range of the promise. A quiet call must be able
// to wait for another to end, so the wait is at least five times their mean time. -draws plays more.
func TestDrawsOfBlockedTenants(t *testing.T) {
	skipUnlessThorough(t)
	for name, quiet := range map[string]struct{ quickest, slowest time.Duration }{
		"quick": {5 * ms, defaultWait / 5},
		"slow":  {200 * ms, time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			bothCapacities(t, func(t *testing.T, auto bool) {
				playBlockedDraws(t, func(seed uint64) (overload.Scenario, overload.Score) {
					sc := overload.DrawBlocked(seed, quiet.quickest, quiet.slowest)
					return sc, playWithPlaces(sc, seed, auto, 5*quiet.slowest)
				})
			})
		})
	}
}

// In this draw, an automatic limit falls far below the max while the blocked calls are still young.
func TestBlockedCallsDoNotUseUpWhatAutoAllowsToLightOnes(t *testing.T) {
	skipUnlessThorough(t)
	const seed = 1016
	sc := overload.DrawBlocked(seed, 5*ms, 50*ms)
	assert.GreaterOrEqual(t, playWithPlaces(sc, seed, true, defaultWait).Served, promised)
}

// playBlockedDraws plays the draws in parallel, and checks that no more of them miss the promise than is known.
func playBlockedDraws(t *testing.T, play func(seed uint64) (overload.Scenario, overload.Score)) {
	// Up to this share of draws miss. A second tenant blocks among the few places that the
	// first has left, or an automatic limit falls far below the max and takes quiet tenants for a flood.
	const knownMisses = 0.03
	var played, missed atomic.Int64
	t.Cleanup(func() {
		fmt.Printf("%s: %d of %d meet the target\n", t.Name(), played.Load()-missed.Load(), played.Load())
		// The count is binomial. Three standard deviations allow for the luck of the seeds.
		expected := knownMisses * float64(played.Load())
		assert.LessOrEqual(t, float64(missed.Load()), math.Round(expected+3*math.Sqrt(expected)))
	})
	for seed := *firstSeed; seed < *firstSeed+*drawCount; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			played.Add(1)
			if sc, score := play(seed); score.Served < promised {
				missed.Add(1)
				fmt.Printf("%s missed: served %.1f%% (%s)\n", t.Name(), 100*score.Served, sc.Name)
			}
		})
	}
}
