package overload

import (
	"flag"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
	"github.com/tenantlimit/tenantlimit/policy"
)

var resultsPath = flag.String("results", "", "write the comparison to this file, for bench/charts")

const (
	// scenarioSeed is fixed so that every limiter gets the same traffic.
	scenarioSeed = 1
	// maxDelayed is the share of calls that may wait on a server with room.
	maxDelayed = 0.01
)

// An entrant is a limiter and the target that it is judged by: Auto if it finds its own limit, and otherwise Stated.
type entrant struct {
	name   string
	open   opener // This is nil for no limiter.
	target overload.Target
	ours   bool // Only ours fail the test when they miss.
}

var entrants = []entrant{
	{"tenantlimit", stated, overload.Stated, true},
	{"tenantlimit-auto", auto, overload.Auto, true},
	{"no-limiter", nil, overload.Stated, false},
	{"apf-hand-1", apf(1), overload.Stated, false},
	{"apf-hand-6", apf(6), overload.Stated, false},
	{"gcl", gclStated, overload.Stated, false},
	{"gcl-adaptive", gclAdaptive, overload.Auto, false},
	{"failsafe", failsafeStated, overload.Stated, false},
	{"failsafe-adaptive", failsafeAdaptive, overload.Auto, false},
}

func score(t *testing.T, sc overload.Scenario, seed uint64, open opener) overload.Score {
	if open == nil {
		return overload.Judge(sc, seed, overload.Play(sc, seed, overload.NoLimiter))
	}
	return overload.Judge(sc, seed, overload.PlayBlocking(t, sc, seed, open))
}

func meets(s overload.Score, target overload.Target) bool {
	return s.Meets(target) && (!s.Room || s.Delayed <= maxDelayed)
}

// A row has a scenario's score for each entrant. A score is nil if -run left it out.
type row struct {
	scenario string
	scores   []*overload.Score
}

func TestOverloads(t *testing.T) {
	var rows []row
	// A cleanup runs once the parallel subtests have ended.
	t.Cleanup(func() {
		printTable(rows)
		if *resultsPath != "" {
			require.NoError(t, os.WriteFile(*resultsPath, chartResults(rows), 0o644))
		}
	})
	for _, sc := range overload.Scenarios() {
		scores := make([]*overload.Score, len(entrants))
		rows = append(rows, row{sc.Name, scores})
		for i, e := range entrants {
			t.Run(sc.Name+"/"+e.name, func(t *testing.T) {
				t.Parallel()
				s := score(t, sc, scenarioSeed, e.open)
				scores[i] = &s
				if e.ours {
					assert.True(t, meets(s, e.target), "%v", s)
				}
			})
		}
	}
}

func printTable(rows []row) {
	line := func(title string, cell func(entrant int) string) {
		fmt.Print("| ", title)
		for i := range entrants {
			fmt.Print(" | ", cell(i))
		}
		fmt.Println(" |")
	}
	fmt.Print("Settled quiet calls served, their p99 over their p99 alone, and useful work. With room, calls refused.\n",
		"A ✗ marks a miss of the limiter's own target.\n\n")
	line("Scenario", func(i int) string { return entrants[i].name })
	fmt.Println(strings.Repeat("|---", len(entrants)+1) + "|")
	for _, r := range rows {
		line(r.scenario, func(i int) string { return describe(r.scores[i], entrants[i].target) })
	}
	line("Meets the stated target", func(i int) string { return tally(rows, i, overload.Stated) })
	line("Meets the auto target", func(i int) string { return tally(rows, i, overload.Auto) })
	fmt.Println()
}

// slowdown returns the p99 ratio. It is infinite if no call was served, since zero would look best of all.
func slowdown(s *overload.Score) float64 {
	if s.Settled == 0 {
		return math.Inf(1)
	}
	return s.Slower
}

func describe(s *overload.Score, target overload.Target) string {
	if s == nil {
		return ""
	}
	text := fmt.Sprintf("%.1f%%, %.2f×, %.0f%%", 100*s.Settled, slowdown(s), 100*s.Useful)
	if s.Room {
		text = fmt.Sprintf("%.3g%% refused", 100*s.Needless)
		if s.Delayed > maxDelayed {
			text += fmt.Sprintf(", %.0f%% delayed", 100*s.Delayed)
		}
	}
	if !meets(*s, target) {
		text += " ✗"
	}
	return text
}

// tally says on how many of the scenarios that it played an entrant meets the target.
func tally(rows []row, entrant int, target overload.Target) string {
	met, played := 0, 0
	for _, r := range rows {
		if s := r.scores[entrant]; s != nil {
			played++
			if meets(*s, target) {
				met++
			}
		}
	}
	return fmt.Sprintf("%d of %d", met, played)
}

// chartResults returns the scores in the format of Go's benchmarks.
func chartResults(rows []row) []byte {
	var results []byte
	for _, r := range rows {
		for i, s := range r.scores {
			add := func(figure string, value float64) {
				results = fmt.Appendf(results, "Benchmark%s/case=%s/limiter=%s 1 %f ratio\n", figure, r.scenario, entrants[i].name, value)
			}
			switch {
			case s == nil:
			case s.Room:
				add("Refused", s.Needless)
				add("Delayed", s.Delayed)
			default:
				add("Served", s.Settled)
				add("P99", slowdown(s))
				add("Useful", s.Useful)
			}
		}
	}
	return results
}

func TestWeightsShareTime(t *testing.T) {
	// Either tenant could fill the server, so only the weights divide it.
	sc := overload.Named("flood")
	sc.Crowds[1] = overload.Crowd{Name: "loud", Tenants: 2, From: sc.Onset, Rate: 900, Work: overload.About(80 * time.Millisecond)}
	for name, places := range map[string]int64{"tenantlimit": int64(sc.Workers), "tenantlimit-auto": policy.Auto} {
		r := overload.PlayBlocking(t, sc, scenarioSeed, func(t *testing.T, _ overload.Scenario) overload.Admit {
			c := config(places)
			c.Tenants = map[string]policy.Policy{"loud0": {Weight: 3}}
			return gate(newLimiter(t, c))
		})
		ratio := r.Time["loud0"].Seconds() / r.Time["loud1"].Seconds()
		fmt.Printf("Time on the server with weights of 3 and 1: %s %.2f to 1\n", name, ratio)
		assert.InEpsilon(t, 3, ratio, 0.1, name)
	}
}
