package bench

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

type closingStore interface {
	store.Store
	Close() error
}

// BenchmarkFileStore sets the file store beside the memory store, on budgets that it saves. Give it
// a -benchtime of a second or more, so that the saves are counted. On one CPU, calls pay for them all.
func BenchmarkFileStore(b *testing.B) {
	stores := []struct {
		name string
		open func() (closingStore, error)
	}{
		{"memory", func() (closingStore, error) { return store.NewMemory() }},
		{"file", func() (closingStore, error) { return filestore.Open(filepath.Join(b.TempDir(), "usage")) }},
	}
	direct := func(c store.Counter) func(*testing.B, store.Store) allow {
		c.Limit, c.Cost = store.MaxLimit, 1
		return func(_ *testing.B, s store.Store) allow {
			// Each call names the memory store's own method, so that its slices stay on the stack.
			file, _ := s.(*filestore.Store)
			memory, _ := s.(*store.Memory)
			return func(tenant string) bool {
				counters, results := []store.Counter{c}, make([]store.Result, 1)
				if file != nil {
					return file.Take(ctx, tenant, counters, results) == nil && results[0].Allowed
				}
				return memory.Take(ctx, tenant, counters, results) == nil && results[0].Allowed
			}
		}
	}
	throughLimiter := func(budget policy.Budget) func(*testing.B, store.Store) allow {
		return func(b *testing.B, s store.Store) allow {
			return admit(newLimiter(b, policy.Config{Default: policy.Policy{Budget: budget}}, tenantlimit.WithStore(s)))
		}
	}
	for _, c := range []struct {
		name    string
		tenants int
		make    func(*testing.B, store.Store) allow
	}{
		{"window-hot", 1, direct(store.Counter{Window: 24 * time.Hour})},
		{"window-10000", 10_000, direct(store.Counter{Window: 24 * time.Hour})},
		{"period-10000", 10_000, direct(store.Counter{Kind: store.Periodic, Window: time.Hour, Period: store.Month})},
		{"limiter-window-10000", 10_000, throughLimiter(policy.PerDay(roomy))},
		{"limiter-period-10000", 10_000, throughLimiter(policy.PerPeriod(roomy, policy.Month))},
		// Nearly every call is its tenant's only one between two saves, which is the worst case.
		{"limiter-period-500000", 500_000, throughLimiter(policy.PerPeriod(roomy, policy.Month))},
	} {
		for _, kind := range stores {
			b.Run("case="+c.name+"/store="+kind.name, func(b *testing.B) {
				s, err := kind.open()
				require.NoError(b, err)
				require.Zero(b, measure(b, names(c.tenants), c.make(b, s), true), "refused calls")
				b.StopTimer()
				require.NoError(b, s.Close())
			})
		}
	}
}

// BenchmarkFileOpen opens the file of a million tenants, each with a period and a long window.
func BenchmarkFileOpen(b *testing.B) {
	const tenants = 1_000_000
	path := filepath.Join(b.TempDir(), "usage")
	s, err := filestore.Open(path)
	require.NoError(b, err)
	counters := []store.Counter{
		{Name: "main", Limit: roomy, Window: 24 * time.Hour, Cost: 1},
		{Name: "monthly", Kind: store.Periodic, Limit: roomy, Window: time.Hour, Cost: 1, Period: store.Month},
	}
	for _, tenant := range names(tenants) {
		require.NoError(b, s.Take(ctx, tenant, counters, make([]store.Result, 2)))
	}
	for b.Loop() {
		b.StopTimer()
		require.NoError(b, s.Close())
		runtime.GC()
		b.StartTimer()
		s, err = filestore.Open(path)
		require.NoError(b, err)
		require.Equal(b, 2*tenants, s.Status().Keys)
	}
	require.NoError(b, s.Close())
	info, err := os.Stat(path)
	require.NoError(b, err)
	b.ReportMetric(float64(info.Size())/1e6, "file-MB")
}
