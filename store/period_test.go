package store_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/store"
)

func each(period store.Period, limit int64) store.Counter {
	return store.Counter{Name: "main", Limit: limit, Window: time.Hour, Cost: 1, Kind: store.Periodic, Period: period}
}

func TestTheSweeperRemovesAQuotaOnceItsNextPeriodIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMemory(t)
		take(t, m, "acme", each(store.Year, 10))
		take(t, m, "acme", each(store.Hour, 10))
		time.Sleep(2 * time.Hour)
		assert.Equal(t, 2, m.Status().Keys)
		time.Sleep(10 * time.Minute)
		assert.Equal(t, 1, m.Status().Keys)
	})
}
