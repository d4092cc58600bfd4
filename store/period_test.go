package store_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/store"
)

func each(period store.Period, limit int64) store.Counter {
	return store.Counter{Name: "main", Limit: limit, Window: time.Hour, Cost: 1, Algorithm: store.Fixed, Period: period}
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
