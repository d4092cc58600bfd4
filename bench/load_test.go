package bench

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

func init() { slog.SetDefault(slog.New(slog.DiscardHandler)) }

func policyFile(tenants int) []byte {
	yaml := fmt.Appendf(nil, `default: {limit: %d, window: 1m}
plans:
  pro: {rules: [{name: exports, methods: [/shop.v1.Reports/*], limit: 10, window: 1h}]}
tenants:
`, roomy)
	for i, name := range names(tenants) {
		entry := [...]string{"{plan: pro}", "{plan: pro, limit: 999999999}", "{limit: 999999999}", "{plan: pro, rules: [{name: exports, limit: 20}]}"}
		yaml = fmt.Appendf(yaml, "  %s: %s\n", name, entry[i%len(entry)])
	}
	return yaml
}

// BenchmarkLoad parses a policy file and puts it in force, while calls go on.
func BenchmarkLoad(b *testing.B) {
	for _, tenants := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("tenants=", tenants), func(b *testing.B) {
			yaml, l := policyFile(tenants), newLimiter(b, oneBudget)
			b.ReportAllocs()
			whileCalling(b, admit(l), func() {
				c, err := policyfile.Parse("limits.yaml", yaml)
				require.NoError(b, err)
				require.NoError(b, l.Policies().Replace(c))
			})
		})
	}
}

// whileCalling times work beside a thousand calls a second, and reports the
// longest that one of those took.
func whileCalling(b *testing.B, decide allow, work func()) {
	var done atomic.Bool
	slowest := make(chan time.Duration)
	go func() {
		var longest time.Duration
		for ; !done.Load(); time.Sleep(time.Millisecond) {
			start := time.Now()
			if !decide("tenant-1") {
				b.Error("a call was refused")
			}
			longest = max(longest, time.Since(start))
		}
		slowest <- longest
	}()
	for b.Loop() {
		work()
	}
	done.Store(true)
	b.ReportMetric((<-slowest).Seconds()*1e6, "slowest-call-µs")
}
