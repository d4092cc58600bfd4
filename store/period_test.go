package store_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

func each(period store.Period, limit int64) store.Counter {
	return store.Counter{Name: "main", Limit: limit, Window: time.Hour, Cost: 1, Algorithm: store.Fixed, Period: period}
}

func TestAReserveOfTheLastPeriodSettlesAfterAReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, c := newMemory(t), each(store.Hour, 10)
		c.Cost, c.Reserve, c.Refundable = 5, true, true
		receipt := take(t, m, "a", c).Receipt
		time.Sleep(time.Hour)
		take(t, m, "a", c)
		require.NoError(t, m.Reset(t.Context(), "a", []store.Counter{c}))
		c.Cost, c.Spent = 2, 3
		require.NoError(t, m.Refund(t.Context(), "a", []store.Counter{c}, []store.Receipt{receipt}))

		results := make([]store.Result, 1)
		require.NoError(t, m.Peek(t.Context(), "a", []store.Counter{c}, results))
		assert.EqualValues(t, 3, results[0].Periods.Last.Used)
		assert.Zero(t, results[0].Periods.Last.Reserved)
	})
}

func TestSweeperFollowsTheLatestPeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(t)
		take(t, m, "shrinks", each(store.Year, 10))
		time.Sleep(time.Second)
		take(t, m, "shrinks", each(store.Hour, 10))
		time.Sleep(2 * time.Hour)
		assert.Zero(t, m.Status().Keys)
	})
}
