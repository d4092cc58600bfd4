package bench

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// roomy is a limit that no benchmark reaches within a minute.
const roomy = 1_000_000_000

func names(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprint("tenant-", i)
	}
	return keys
}

// measure calls decide from every CPU, on each key in turn. It returns how many
// decisions were not the one that the case is about.
func measure(b *testing.B, keys []string, decide allow, want bool) int64 {
	for _, key := range keys {
		decide(key)
	}
	var workers, wrong atomic.Int64
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for i := int(workers.Add(1)) * 4999 % len(keys); pb.Next(); i++ {
			if i == len(keys) {
				i = 0
			}
			if decide(keys[i]) != want {
				wrong.Add(1)
			}
		}
	})
	return wrong.Load()
}

func BenchmarkStore(b *testing.B) {
	for _, c := range []struct {
		name    string
		keys    int
		limit   int
		window  time.Duration
		allowed bool
	}{
		{"hot", 1, roomy, time.Minute, true},
		{"refused", 1, 100, 24 * time.Hour, false},
		{"10000-keys", 10_000, roomy, time.Minute, true},
		// Every hit opens a slot. The keys stay under the limit even at 15 ns a call.
		{"limit-100", 1000, 100, 1500 * time.Microsecond, true},
	} {
		for _, l := range contenders {
			b.Run("case="+c.name+"/limiter="+l.name, func(b *testing.B) {
				keys, decide := names(c.keys), l.make(b, c.limit, c.window)
				for !c.allowed && decide(keys[0]) {
					// The loop spends the budget.
					continue
				}
				wrong := measure(b, keys, decide, c.allowed)
				if l.name == "tenantlimit" {
					require.Zero(b, wrong, "wrong decisions")
				} else if wrong > 0 {
					// A peer makes the odd one under contention, or when its fixed window ends during the run.
					b.Logf("%d of %d decisions were wrong", wrong, b.N)
				}
			})
		}
	}
}
