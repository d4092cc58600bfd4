package fairqueue

import (
	"flag"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

var (
	firstSeed = flag.Uint64("seed", 2, "the seed of the first draw")
	drawCount = flag.Uint64("draws", 3, "how many workloads of each kind to draw")
)

// TestDraws plays auto on workloads that nobody tuned it for. The few that it plays by
// default guard against a fall. The Makefile plays hundreds of fresh ones, of which some miss.
func TestDraws(t *testing.T) {
	skipUnlessThorough(t)
	t.Run("room", func(t *testing.T) { playDraws(t, overload.DrawRoom, 99) })
	t.Run("overload", func(t *testing.T) { playDraws(t, overload.DrawOverload, 90) })
}

// playDraws plays the draws in parallel, and checks that at least so many percent meet the target.
func playDraws(t *testing.T, draw func(seed uint64) overload.Scenario, percent int64) {
	var played, met atomic.Int64
	t.Cleanup(func() {
		fmt.Printf("%s: %d of %d meet the target\n", t.Name(), met.Load(), played.Load())
		assert.GreaterOrEqual(t, 100*met.Load(), percent*played.Load(), "at least %d%% must meet the target", percent)
	})
	for seed := *firstSeed; seed < *firstSeed+*drawCount; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			played.Add(1)
			sc := draw(seed)
			s := overload.Judge(sc, seed, overload.Play(sc, seed, auto))
			if s.Meets(overload.Auto) {
				met.Add(1)
				return
			}
			fmt.Printf("%s missed: %v (%s)\n", t.Name(), s, sc.Name)
			if sc.Room {
				assert.LessOrEqual(t, s.Needless, 0.005, "the share of calls refused with room")
			}
		})
	}
}

// Each of these draws has two troubles that meet, in a way that few draws do.
func TestDrawsOfRareKinds(t *testing.T) {
	skipUnlessThorough(t)
	for name, c := range map[string]struct {
		draw func(seed uint64) overload.Scenario
		seed uint64
	}{
		"a stall while a dependency is slow":                    {overload.DrawRoom, 719},
		"a stall just after slow calls have become the usual":   {overload.DrawRoom, 525},
		"a burst whose quick calls end before the rest are due": {overload.DrawRoom, 1798717312},
		"a trial that seems to help a slow dependency":          {overload.DrawRoom, 1798717272},
		"a trial that seems to help, and then overflows":        {overload.DrawOverload, 1798717238},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			modes[1].judge(t, c.draw(c.seed), c.seed)
		})
	}
}
