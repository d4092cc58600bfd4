package fairqueue

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

const seed = 1

type mode struct {
	name   string
	open   func(*overload.World) overload.Gate
	target overload.Target
}

var modes = []mode{{"stated", stated, overload.Stated}, {"auto", auto, overload.Auto}}

func (m mode) judge(t *testing.T, sc overload.Scenario, seed uint64) overload.Score {
	t.Helper()
	score := overload.Judge(sc, seed, overload.Play(sc, seed, m.open))
	assert.True(t, score.Meets(m.target), "%s on %s: %v", m.name, sc.Name, score)
	return score
}

// skipUnlessThorough leaves out long simulations. They have one goroutine, so the race detector has nothing to find in them.
func skipUnlessThorough(t *testing.T) {
	if testing.Short() || raceDetector {
		t.Skip("a long simulation")
	}
}

func TestScenarios(t *testing.T) {
	for _, sc := range overload.Scenarios() {
		t.Run(sc.Name, func(t *testing.T) {
			t.Parallel()
			if !slices.Contains([]string{"backfill", "many", "slower", "room-bursts"}, sc.Name) {
				skipUnlessThorough(t)
			}
			for _, m := range modes {
				if score := m.judge(t, sc, seed); sc.Room {
					assert.LessOrEqual(t, score.Delayed, 0.01, m.name)
				}
			}
		})
	}
}

// with returns the quiet tenants of a flood, with other loud ones.
func with(loud ...overload.Crowd) overload.Scenario {
	sc := overload.Named("flood")
	sc.Length, sc.Crowds = 25*time.Second, sc.Crowds[:1]
	for _, c := range loud {
		c.From, c.Deadline = max(c.From, sc.Onset), 10*time.Second
		sc.Crowds = append(sc.Crowds, c)
	}
	return sc
}

func TestWeightsShareTheServersTime(t *testing.T) {
	for _, work := range []time.Duration{40 * ms, 200 * ms} {
		sc := with(
			overload.Crowd{Name: "pro", Tenants: 1, Rate: 1000, Work: overload.About(40 * ms)},
			overload.Crowd{Name: "free", Tenants: 1, Rate: 20 / work.Seconds(), Work: overload.About(work)})
		for _, m := range modes {
			r := overload.Play(sc, seed, m.open)
			assert.InEpsilon(t, 3, r.Time["pro0"].Seconds()/r.Time["free0"].Seconds(), 0.1, "%s, %v", m.name, work)
		}
	}
}

func TestLookingLightGainsNothingLasting(t *testing.T) {
	skipUnlessThorough(t)
	const turn = 15 * time.Second
	quickThenLong := func(r *rand.Rand, now time.Duration) time.Duration {
		if now < turn {
			return ms / 10
		}
		return overload.About(500*ms)(r, now)
	}
	for name, sly := range map[string]overload.Crowd{
		"by being new":             {Rate: 200, Work: overload.About(500 * ms), From: turn},
		"by sending quick calls":   {Rate: 200, Work: quickThenLong},
		"by calling in big bursts": {Burst: 100, Every: 500 * ms, Work: overload.About(500 * ms), From: turn},
	} {
		sly.Name, sly.Tenants = "sly", 1
		sc := with(overload.Crowd{Name: "honest", Tenants: 2, Rate: 1000, Work: overload.About(40 * ms)}, sly)
		sc.Settle, sc.Length = 15*time.Second, 35*time.Second
		for _, m := range modes {
			r := overload.Play(sc, seed, m.open)
			assert.Less(t, r.Time["sly0"].Seconds(), 1.2*r.Time["honest0"].Seconds(), "%s, %s", name, m.name)
			assert.Greater(t, overload.Judge(sc, seed, r).Settled, 0.99, "%s, %s", name, m.name)
		}
	}
}

func TestAutoFindsThatAServerHasGrown(t *testing.T) {
	skipUnlessThorough(t)
	sc := overload.Named("halved")
	sc.Workers, sc.ResizeAt, sc.ResizeTo = 16, 15*time.Second, 48
	modes[1].judge(t, sc, seed)
}

func TestOneTenantsSlowerWorkIsNoOverload(t *testing.T) {
	sc := overload.Named("slower")
	sc.Room, sc.Workers, sc.Length = true, 1000, 15*time.Second
	assert.Zero(t, modes[1].judge(t, sc, seed).Delayed)
}
