package fairqueue

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

// A laggingFlood is a flood during which a dependency makes everyone's calls slower.
type laggingFlood struct {
	workers int
	shared  bool
	work    time.Duration // This is the median time of a call before the slowdown.
	quiet   float64       // The quiet tenants use this share of the workers before the slowdown,
	loud    float64       // and the loud one asks for this share.
	factor  float64
	after   time.Duration // The slowdown comes this long after the flood's onset. It may be negative.
}

func (f laggingFlood) scenario() overload.Scenario {
	const onset = 6 * time.Second
	usual := overload.About(f.work)
	work := func(r *rand.Rand, now time.Duration) time.Duration {
		if now < onset+f.after {
			return usual(r, now)
		}
		return time.Duration(f.factor * float64(usual(r, now)))
	}
	fullRate := float64(f.workers) / f.work.Seconds()
	deadline := 50 * f.work
	return overload.Scenario{
		Name: fmt.Sprintf("%+v", f), Workers: f.workers, Shared: f.shared,
		Onset: onset, Settle: max(f.after, 0) + 5*time.Second, Length: onset + 20*time.Second,
		Crowds: []overload.Crowd{
			{Name: "quiet", Tenants: 10, Quiet: true, Rate: f.quiet * fullRate, Work: work, Deadline: deadline},
			{Name: "loud", Tenants: 1, Rate: f.loud * fullRate, Work: work, Deadline: deadline, From: onset},
		},
	}
}

func TestAutoServesQuietCallsWhenADependencySlowsInAFlood(t *testing.T) {
	skipUnlessThorough(t)
	for _, workers := range []int{16, 32, 64} {
		for _, shared := range []bool{false, true} {
			for _, factor := range []float64{2, 3} {
				for _, after := range []time.Duration{-3 * time.Second, -200 * ms, 0, 300 * ms, 5 * time.Second} {
					flood := laggingFlood{workers: workers, shared: shared, work: 20 * ms, quiet: 0.19, loud: 2.5, factor: factor, after: after}
					sc := flood.scenario()
					score := overload.Judge(sc, 1, overload.Play(sc, 1, auto))
					assert.GreaterOrEqual(t, score.Served, 0.95, "%s: %v", sc.Name, score)
					assert.GreaterOrEqual(t, score.Useful, 0.75, "%s: %v", sc.Name, score)
				}
			}
		}
	}
}

// Cuts cure nothing at first here too, but the server really has become smaller.
func TestAutoTellsAShrunkenServerFromASlowDependency(t *testing.T) {
	skipUnlessThorough(t)
	for _, shared := range []bool{false, true} {
		sc := laggingFlood{workers: 128, shared: shared, work: 40 * ms, quiet: 0.05, loud: 1.5, factor: 1, after: 5 * time.Second}.scenario()
		sc.ResizeAt, sc.ResizeTo = sc.Onset+5*time.Second, 32
		score := overload.Judge(sc, 1, overload.Play(sc, 1, auto))
		assert.True(t, score.Meets(overload.Auto), "%s: %v", sc.Name, score)
	}
}
