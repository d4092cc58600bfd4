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

// An Opener returns a store that follows the clock of the synctest bubble that it is called in.
type Opener func(*testing.T) store.Store

// A Medium makes an empty place for usage, such as a file, and returns what opens a store
// on it after each restart. A store that outlives the bubbles must take its time from now.
type Medium func(t *testing.T, now func() time.Time) Opener

// Check plays so many sequences, each on an empty store from open, and checks every answer and the record.
func Check(t *testing.T, sequences uint64, open Opener) {
	check(t, sequences, draw, func(steps []step) error { return play(t, open, steps) })
}

// CheckRecord plays so many histories, and checks that the record adds up to what was served. A history
// is a sequence that lasts for weeks, with plans, every kind of period, calendars, restarts and wrong clocks.
func CheckRecord(t *testing.T, histories uint64, medium Medium) {
	check(t, histories, drawHistory, func(events []event) error { return playHistory(t, medium, events) })
}

// check plays sequences. If one goes wrong, it fails with the shortest part of it that still does.
func check[Step fmt.Stringer](t *testing.T, sequences uint64, draw func(seed uint64) []Step, play func([]Step) error) {
	start, seed := time.Now(), *firstSeed
	for ; seed < *firstSeed+sequences || time.Since(start) < *playTime; seed++ {
		if steps := draw(seed); play(steps) != nil {
			steps, err := shrink(steps, play)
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
func shrink[Step any](steps []Step, play func([]Step) error) ([]Step, error) {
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
		err = p.auditRecord()
	})
	return err
}
