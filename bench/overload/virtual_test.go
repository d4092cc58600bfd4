package overload

import (
	"flag"
	"fmt"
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

// settled is when a limiter that must find the capacity starts to be measured.
const settled = overload.Onset + 3*time.Second

// A target is the worst result that is good enough.
type target struct {
	served   float64
	slowdown float64 // This is the quiet tenants' p99 over their p99 when alone.
	useful   float64
	jain     float64
}

type entrant struct {
	name   string
	open   opener
	from   time.Duration
	target *target // Only fair share has one.
}

var entrants = []entrant{
	{"tenantlimit", stated, overload.Onset, &target{served: 0.999, slowdown: 1.25, useful: 0.85, jain: 0.95}},
	{"tenantlimit-auto", auto, settled, &target{served: 0.99, slowdown: 2, useful: 0.80, jain: 0.95}},
	{"budgets-alone", budgetsAlone, overload.Onset, nil},
	{"apf-hand-1", apf(1), overload.Onset, nil},
	{"apf-hand-6", apf(6), overload.Onset, nil},
	{"gcl", gclStated, overload.Onset, nil},
	{"gcl-adaptive", gclAdaptive, settled, nil},
	{"failsafe", failsafeStated, overload.Onset, nil},
	{"failsafe-adaptive", failsafeAdaptive, settled, nil},
}

func TestOverloads(t *testing.T) {
	alone := overload.Play(t, overload.Idle(), overload.Onset, budgetsAlone).P99
	scenarios := append(overload.Overloads(), overload.Many(), overload.Halved())
	var table, results strings.Builder
	fmt.Fprintf(&table, "Quiet calls served, their p99 (%.0f ms alone), the server's useful work, and the Jain index of the loud:\n\n|", 1e3*alone.Seconds())
	for _, sc := range scenarios {
		fmt.Fprintf(&table, " | %s", sc.Name)
	}
	fmt.Fprintf(&table, " |\n|---|%s\n", strings.Repeat("---|", len(scenarios)))

	for _, e := range entrants {
		t.Run(e.name, func(t *testing.T) {
			fmt.Fprintf(&table, "| %s", e.name)
			for _, sc := range scenarios {
				r := overload.Play(t, sc, e.from, e.open)
				fmt.Fprintf(&table, " | %.1f%%, %.0f ms, %.0f%%, %.2f", 100*r.Served, 1e3*r.P99.Seconds(), 100*r.Useful, r.Jain)
				fmt.Fprintf(&results, "BenchmarkServed/case=%s/limiter=%s 1 %f share\n", sc.Name, e.name, r.Served)
				fmt.Fprintf(&results, "BenchmarkP99/case=%s/limiter=%s 1 %f sec\n", sc.Name, e.name, r.P99.Seconds())
				if e.target != nil {
					e.target.check(t, sc.Name, r, alone)
				}
			}
			table.WriteString(" |\n")
		})
	}
	fmt.Println(table.String())
	if *resultsPath != "" {
		require.NoError(t, os.WriteFile(*resultsPath, []byte(results.String()), 0o644))
	}
}

func (want *target) check(t *testing.T, scenario string, r overload.Result, alone time.Duration) {
	// In these two, quiet calls have to wait for a worker, so only their being served is promised.
	if scenario == "many" || scenario == "halved" {
		assert.GreaterOrEqual(t, r.Served, 0.99, "%s: quiet calls served", scenario)
		return
	}
	assert.GreaterOrEqual(t, r.Served, want.served, "%s: quiet calls served", scenario)
	assert.LessOrEqual(t, r.P99.Seconds()/alone.Seconds(), want.slowdown, "%s: p99 against alone", scenario)
	assert.GreaterOrEqual(t, r.Useful, want.useful, "%s: useful work", scenario)
	assert.GreaterOrEqual(t, r.Jain, want.jain, "%s: Jain index", scenario)
}

func TestAutoRefusesNothingWithRoom(t *testing.T) {
	for _, sc := range overload.Harmless() {
		ours := overload.Play(t, sc, 0, auto).Refused
		fmt.Printf("Calls refused on %s: tenantlimit-auto %d, gcl-adaptive %d, failsafe-adaptive %d\n",
			sc.Name, ours, overload.Play(t, sc, 0, gclAdaptive).Refused, overload.Play(t, sc, 0, failsafeAdaptive).Refused)
		assert.Zero(t, ours, sc.Name)
	}
}

func TestWeightsShareTime(t *testing.T) {
	// Either tenant could fill the server within its budget, so only the weights divide it.
	sc := overload.With("weights", overload.Crowd{Name: "loud", Tenants: 2, Rate: 450, Work: 80 * time.Millisecond})
	for name, places := range map[string]int64{"tenantlimit": int64(sc.Workers), "tenantlimit-auto": policy.Auto} {
		r := overload.Play(t, sc, settled, func(t *testing.T, _ overload.Scenario) overload.Gate {
			c := config(places)
			c.Tenants = map[string]policy.Policy{"loud0": {Weight: 3}}
			return gate(newLimiter(t, c))
		})
		ratio := r.Time["loud0"].Seconds() / r.Time["loud1"].Seconds()
		fmt.Printf("Time on the server with weights of 3 and 1: %s %.2f to 1\n", name, ratio)
		assert.InEpsilon(t, 3, ratio, 0.1, name)
	}
}
