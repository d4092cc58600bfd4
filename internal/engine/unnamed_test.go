package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// takeUnnamed makes n attempts, each of which takes from the budgets in turn. It returns how many passed them all.
func takeUnnamed(t *testing.T, l *harness.Limiter, n int, pause time.Duration, budgets ...policy.Budget) (passed int) {
	t.Helper()
	for range n {
		allowed := true
		for _, budget := range budgets {
			d, err := l.Take(t.Context(), "ann", 1, tenantlimit.Quota{Budget: budget})
			require.NoError(t, err)
			allowed = allowed && d.Allowed
		}
		if allowed {
			passed++
		}
		time.Sleep(pause)
	}
	return passed
}

func inMemoryAndOnRedis(t *testing.T, test func(*testing.T, store.Store)) {
	t.Run("memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s, err := store.NewMemory()
			require.NoError(t, err)
			t.Cleanup(func() { assert.NoError(t, s.Close()) })
			test(t, s)
		})
	})
	t.Run("redis", func(t *testing.T) {
		s, err := redisstore.New(redistest.Start(t).Client(), redisstore.WithTimeout(time.Minute))
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, s.Close()) })
		test(t, s)
	})
}

func TestUnnamedQuotasCountApart(t *testing.T) {
	inMemoryAndOnRedis(t, func(t *testing.T, s store.Store) {
		l := harness.New(t, oneAnHour, tenantlimit.WithStore(s))
		const short = 10 * time.Millisecond
		assert.Equal(t, 3, takeUnnamed(t, l, 20, 2*short, policy.Per(10, short), policy.PerHour(3)))
		assert.Equal(t, 2, takeUnnamed(t, l, 9, 0, policy.PerHour(5)), "a new limit meets what is counted")

		d, err := l.Take(t.Context(), "bob", 1, tenantlimit.Quota{Budget: policy.PerSecond(10)}, tenantlimit.Quota{Budget: policy.PerHour(3)})
		require.NoError(t, err)
		assert.EqualValues(t, 2, d.Remaining)
	})
}

func TestAnUnnamedQuotaCountsItsFirstFormat(t *testing.T) {
	inMemoryAndOnRedis(t, func(t *testing.T, s store.Store) {
		stored := []store.Counter{{Part: ":key", Limit: 5, Window: time.Hour, Cost: 3, Untrusted: true}}
		require.NoError(t, s.Take(t.Context(), "ann", stored, make([]store.Result, 1)))
		l := harness.New(t, oneAnHour, tenantlimit.WithStore(s))
		hourly := tenantlimit.Quota{Budget: policy.PerHour(5)}

		d, err := l.Peek(t.Context(), "ann", hourly)
		require.NoError(t, err)
		assert.Equal(t, []int64{5, 2}, []int64{d.Limit, d.Remaining})
		assert.Zero(t, takeUnnamed(t, l, 9, 0, policy.PerHour(3)))
		assert.Equal(t, 2, takeUnnamed(t, l, 9, 0, hourly.Budget))

		require.NoError(t, l.Reset(t.Context(), "ann", hourly))
		assert.Equal(t, 5, takeUnnamed(t, l, 9, 0, hourly.Budget))
	})
}
