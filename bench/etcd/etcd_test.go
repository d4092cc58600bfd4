//go:build unix

package etcd

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// noLimiter is the mode that the others are compared with.
const noLimiter = "none"

var (
	modes   = flag.String("modes", noLimiter+",auto", "the modes to measure, in order: none, auto, or a stated concurrency")
	calm    = flag.Duration("calm", 2*time.Second, "how long the quiet tenants are alone")
	settle  = flag.Duration("settle", 3*time.Second, "how long the loud tenant calls before the measurement")
	measure = flag.Duration("measure", 5*time.Second, "how long the measurement lasts")
	results = flag.String("results", "", "a file to write the table to, besides standard output")
)

// A schedule tells every process when each part of a run begins.
type schedule struct{ Calm, Loud, Measure, End time.Time }

func newSchedule() schedule {
	s := schedule{Calm: time.Now()}
	s.Loud = s.Calm.Add(*calm)
	s.Measure = s.Loud.Add(*settle)
	s.End = s.Measure.Add(*measure)
	return s
}

// A result is what one case measured.
type result struct {
	cpus         int
	load, mode   string
	alone, quiet quietCalls
	loud         loudReport
	server       serverReport
}

func TestEtcd(t *testing.T) {
	var all []result
	for _, cpus := range []int{1, 2} {
		for _, load := range []string{putLoad, rangeLoad} {
			for mode := range strings.SplitSeq(*modes, ",") {
				t.Run(fmt.Sprintf("cpus=%d/load=%s/mode=%s", cpus, load, mode), func(t *testing.T) {
					r := run(t, cpus, load, mode)
					all = append(all, r)
					checkValid(t, r)
				})
			}
		}
	}
	text := table(all)
	fmt.Print(text)
	if *results != "" {
		require.NoError(t, os.WriteFile(*results, []byte(text), 0o644))
	}
}

func run(t *testing.T, cpus int, load, mode string) result {
	r := result{cpus: cpus, load: load, mode: mode}
	dir := t.TempDir()
	server := startChild(t, serverRole, fmt.Sprint("GOMAXPROCS=", cpus))
	require.NoError(t, server.in.Encode(serverConfig{Dir: dir, Mode: mode}))
	var address string
	require.NoError(t, server.out.Decode(&address))

	loud := startChild(t, loudRole)
	s := newSchedule()
	require.NoError(t, loud.in.Encode(loudConfig{Address: address, Load: load, Schedule: s}))
	require.NoError(t, server.in.Encode(s))
	r.alone, r.quiet = callQuietly(t, address, s)

	require.NoError(t, loud.out.Decode(&r.loud))
	require.NoError(t, server.out.Decode(&r.server))
	return r
}

// checkValid checks that the run measured what it was meant to. It does not judge speed.
func checkValid(t *testing.T, r result) {
	assert.NotEmpty(t, r.alone.latencies, "no quiet call was served before the load")
	assert.NotEmpty(t, r.quiet.latencies, "no quiet call was served under the load")
	if r.loud.Served == 0 {
		fmt.Printf("%s: no loud call ended within the measurement, so give it a longer -measure or an idle machine\n", t.Name())
	}
	assert.Empty(t, r.loud.Fault, "a loud call failed, and not by a refusal")
	assert.Empty(t, r.alone.fault+r.quiet.fault, "a quiet call failed, and not by a refusal or its deadline")
	if r.mode == noLimiter {
		assert.Zero(t, r.loud.Refused+r.quiet.refused, "calls were refused with no limiter")
		// Large reads come in waves, and may leave the median as it was. So the check is on the tail.
		if r.quiet.percentile(99) <= r.alone.percentile(90) {
			fmt.Printf("%s: the quiet tenants did not feel the load, so its ratios mean little\n", t.Name())
		}
	} else {
		assert.Positive(t, r.server.Places, "the limiter had no capacity")
	}
}

// table returns the results in Markdown. A ratio is to the same case with no limiter, if that ran.
func table(all []result) string {
	var b strings.Builder
	b.WriteString("| CPUs | Load | Mode | Quiet alone: median, p99, ms | Quiet median, ms | Quiet p99, ms | Quiet served " +
		"| Loud calls/s | Refused: quiet, loud | Limit | Peak RSS, MB |\n")
	b.WriteString(strings.Repeat("|---", 11) + "|\n")
	for _, r := range all {
		base := slices.IndexFunc(all, func(other result) bool {
			return other.cpus == r.cpus && other.load == r.load && other.mode == noLimiter
		})
		cell := func(format string, figure func(result) float64) string {
			text := fmt.Sprintf(format, figure(r))
			if base >= 0 && r.mode != noLimiter && figure(all[base]) > 0 {
				text += fmt.Sprintf(" (%.2fx)", figure(r)/figure(all[base]))
			}
			return text
		}
		limit := "-"
		if r.mode != noLimiter {
			limit = fmt.Sprint(r.server.Places)
		}
		fmt.Fprintf(&b, "| %d | %s | %s | %.1f, %.1f | %s | %s | %.1f%% | %s | %d, %d | %s | %s |\n",
			r.cpus, r.load, r.mode, r.alone.percentile(50), r.alone.percentile(99),
			cell("%.1f", func(r result) float64 { return r.quiet.percentile(50) }),
			cell("%.1f", func(r result) float64 { return r.quiet.percentile(99) }),
			100*float64(len(r.quiet.latencies))/float64(r.quiet.sent),
			cell("%.0f", func(r result) float64 { return float64(r.loud.Served) / measure.Seconds() }),
			r.quiet.refused, r.loud.Refused, limit,
			cell("%.0f", func(r result) float64 { return float64(r.server.PeakRSS) / 1e6 }))
	}
	return b.String()
}
