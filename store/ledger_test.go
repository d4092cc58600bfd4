package store_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
)

func TestAKnownTenantIsChargedAndRecordedWithoutAllocating(t *testing.T) {
	slow.CountsAllocations(t)
	m := newMemory(t)
	counters, results := []store.Counter{each(store.Year, 1e9)}, make([]store.Result, 1)
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		_ = m.Take(context.Background(), "acme", counters, results)
		m.Record(store.Served{Group: "acme", Name: "main", Unit: "calls", Units: 1, Period: store.Year, Span: results[0].Span})
		m.Record(store.Served{Group: "unlimited", Name: "main", Unit: "calls", Units: 1, Period: store.Year})
	}))
	assert.EqualValues(t, 1_000_000_000-101, results[0].Remaining)
}

func TestAFullStoreBillsWhatItServesOrCountsItAsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(t, store.WithMaxKeys(2))
		for tenant := range 10 {
			err := m.Take(t.Context(), fmt.Sprint(tenant), []store.Counter{each(store.Month, 10)}, make([]store.Result, 1))
			if tenant >= 2 {
				require.ErrorIs(t, err, store.ErrFull)
			}
			m.Record(store.Served{Group: fmt.Sprint(tenant), Units: 500, Period: store.Month})
		}
		var billed int64
		var last error
		for row, err := range m.Rows(t.Context(), store.MonthOf(m.Now().UTC()), store.Month) {
			billed += row.Used
			last = err
		}
		assert.EqualValues(t, 2000, billed)
		assert.EqualValues(t, 3000, m.Status().Lost)
		assert.ErrorIs(t, last, store.ErrIncomplete)
	})
}

func TestTheSweeperRemovesACapOnceItsPlacesHaveLapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(t)
		place := store.Counter{Kind: store.InFlight, Limit: 1, Window: store.LeaseTime, Cost: 1, Lease: 1}
		take(t, m, "acme", place)
		for range 20 {
			time.Sleep(store.LeaseTime / 3)
			require.Equal(t, 1, m.Status().Keys)
			require.NoError(t, m.Renew(t.Context(), "acme", []store.Lease{{Counter: place, Held: 1}}))
		}
		time.Sleep(3 * store.LeaseTime)
		assert.Zero(t, m.Status().Keys)
	})
}

func BenchmarkLedger(b *testing.B) {
	m, err := store.NewMemory()
	require.NoError(b, err)
	defer m.Close()
	counters, results := []store.Counter{each(store.Month, store.MaxLimit)}, make([]store.Result, 1)
	b.Run("take", func(b *testing.B) {
		for b.Loop() {
			_ = m.Take(context.Background(), "acme", counters, results)
		}
	})
	for name, span := range map[string]*store.Span{"record": results[0].Span, "record with no span": nil} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				m.Record(store.Served{Group: "acme", Name: "main", Unit: "calls", Units: 1, Period: store.Month, Span: span})
			}
		})
	}
}
