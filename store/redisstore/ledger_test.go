package redisstore_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/ledger"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// The client lives in the ledger's bubble, whose clock stands still while a command is on its way.
func TestAgreesWithALedger(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	ledger.Check(t, 40, func(t *testing.T) store.Store {
		client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr}))
		require.NoError(t, client.FlushAll(t.Context()).Err())
		require.NoError(t, client.RPush(t.Context(), "clock", time.Now().Unix(), 0).Err())
		start := time.Now()
		return following{newStore(t, client, patient, redisstore.WithClockKey("clock")), func() {
			assert.NoError(t, client.LSet(context.Background(), "clock", 1, time.Since(start).Microseconds()).Err())
		}}
	})
}

func TestTheRecordAddsUpToWhatWasServed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	ledger.CheckRecord(t, 10, func(*testing.T, func() time.Time) ledger.Opener {
		server.Do("FLUSHALL")
		return func(t *testing.T) store.Store {
			return newStore(t, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr})), patient)
		}
	})
}
