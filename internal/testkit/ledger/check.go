package ledger

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

var (
	firstSeed = flag.Uint64("ledger-seed", 1, "the seed of the ledger test's first sequence")
	playTime  = flag.Duration("ledger-time", 0, "how long the ledger test goes on past its usual sequences")
)

// An Opener returns an empty store that follows the clock of the synctest bubble that it is called in.
type Opener func(*testing.T) store.Store

// Check plays so many sequences. If one goes wrong, it fails with the shortest part of it that still does.
func Check(t *testing.T, sequences uint64, open Opener) {
	start, seed := time.Now(), *firstSeed
	for ; seed < *firstSeed+sequences || time.Since(start) < *playTime; seed++ {
		if steps := draw(seed); play(t, open, steps) != nil {
			steps, err := shrink(steps, func(steps []step) error { return play(t, open, steps) })
			var lines strings.Builder
			for _, s := range steps {
				fmt.Fprintln(&lines, s)
			}
			require.Failf(t, "the limiter and the ledger disagree", "-ledger-seed %d:\n%s%v", seed, &lines, err)
		}
	}
	t.Logf("%d sequences agree", seed-*firstSeed)
}

// shrink leaves out runs of steps until each that remains is needed for the failure.
func shrink(steps []step, play func([]step) error) ([]step, error) {
	failure := play(steps)
	for run := len(steps) / 2; run > 0; {
		before := len(steps)
		// The first step is the first policy, and stays.
		for i := len(steps) - run; i > 0; i-- {
			fewer := slices.Delete(slices.Clone(steps), i, min(i+run, len(steps)))
			if err := play(fewer); err != nil {
				steps, failure = fewer, err
			}
		}
		if len(steps) == before {
			run /= 2
		}
	}
	return steps, failure
}

// play returns the first disagreement.
func play(t *testing.T, open Opener, steps []step) (err error) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Hour - 30*tick) // Most sequences then meet the end of a period.
		p := newPlayer(t, open(t), steps[0].file)
		for _, s := range steps[1:] {
			if err = p.play(s); err != nil {
				return
			}
		}
	})
	return err
}
