package bench

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/store"
)

// BenchmarkSweep frees a million idle tenants, while calls go on. Its time includes the wait for the sweeper.
// Give it -benchtime 1x.
func BenchmarkSweep(b *testing.B) {
	var skipped atomic.Int64
	memory := newMemory(b, store.WithClock(func() time.Time { return time.Now().Add(time.Duration(skipped.Load())) }))
	decide := admit(newLimiter(b, oneBudget, tenantlimit.WithStore(memory)))
	for _, tenant := range names(1_000_000) {
		require.True(b, decide(tenant))
	}
	swept := func() bool { return memory.Status().Keys <= 1 }
	whileCalling(b, decide, func() {
		skipped.Add(int64(time.Hour))
		require.Eventually(b, swept, 3*time.Minute, time.Millisecond)
	})
}
