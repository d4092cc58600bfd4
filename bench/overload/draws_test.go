package overload

import (
	"flag"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

var (
	firstSeed = flag.Uint64("seed", uint64(time.Now().UnixMilli()), "the seed of the first draw, from the clock unless set")
	drawCount = flag.Uint64("draws", 200, "how many workloads of each kind to draw")
)

// TestDraws plays auto on workloads that nobody tuned it for. To replay one, pass its seed with -draws 1.
func TestDraws(t *testing.T) {
	fmt.Printf("Drawing with -seed %d -draws %d\n", *firstSeed, *drawCount)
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
	for i := range *drawCount {
		seed := *firstSeed + i
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			played.Add(1)
			sc := draw(seed)
			s := score(t, sc, seed, auto)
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
