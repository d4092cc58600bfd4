package redisstore_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

const tokenPolicy = `default: {limit: 1000000, window: 1h, rules: [{name: tokens, unit: tokens, limit: 200000, window: 1h, reserve: 100}]}`

func tokensUsed(t *testing.T, l *harness.Limiter) int64 {
	t.Helper()
	usage, err := l.Usage(context.Background(), tenantlimit.Call{Tenant: "acme"})
	require.NoError(t, err)
	return usage.Budgets[1].Limit - usage.Budgets[1].Remaining
}

func TestAFleetNeverServesMoreTokensThanTheLimit(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]redisstore.Option{"plain": {patient}, "leases": {patient, redisstore.WithLeases()}} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			var stores []*redisstore.Store
			var nodes []*harness.Limiter
			for range 4 {
				s := newStore(t, server.Client(), opts...)
				stores, nodes = append(stores, s), append(nodes, harness.New(t, tokenPolicy, tenantlimit.WithStore(s)))
			}
			var served, refused atomic.Int64
			var callers sync.WaitGroup
			for caller := range 64 {
				callers.Go(func() {
					random := rand.New(rand.NewPCG(1, uint64(caller)))
					for range 100 {
						p, err := nodes[caller%4].Acquire(t.Context(), tenantlimit.Call{Tenant: "acme"})
						assert.NoError(t, err)
						cost := random.Int64N(101)
						if d, _ := p.Charge(t.Context(), "tokens", cost); d.Allowed {
							served.Add(cost)
						} else {
							refused.Add(1)
						}
						p.Release()
					}
				})
			}
			callers.Wait()
			for i := range nodes {
				require.NoError(t, nodes[i].Close())
				require.NoError(t, stores[i].Close())
			}
			assert.LessOrEqual(t, served.Load(), int64(200_000))
			assert.Greater(t, served.Load(), int64(150_000), "unused reserves were not given back")
			assert.Positive(t, refused.Load())
			redistest.Await(t, "Redis counts what was served", func() bool { return tokensUsed(t, nodes[0]) == served.Load() })
		})
	}
}

func TestACallWithinItsReserveMakesOneMoreRequestOffTheReplysPath(t *testing.T) {
	server := redistest.Start(t)
	l := harness.New(t, tokenPolicy, tenantlimit.WithStore(newStore(t, server.Client(), patient)))
	redistest.Await(t, "the store has warmed up", func() bool { return server.Do("dbsize") == "1" })
	before := scripts(server)
	p, err := l.Acquire(t.Context(), tenantlimit.Call{Tenant: "acme"})
	require.NoError(t, err)

	// With Redis frozen, anything that waited for it would be a fault.
	server.Freeze()
	for range 10 {
		_, err := p.Charge(t.Context(), "tokens", 3)
		require.NoError(t, err)
	}
	p.Release()
	assert.NoError(t, l.StoreStatus().Err)
	server.Thaw()
	require.NoError(t, l.Close())
	assert.Equal(t, 2, scripts(server)-before)
	assert.EqualValues(t, 30, tokensUsed(t, l))
}

func TestDebtOnOneNodeRefusesOnAnother(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	node := func() *harness.Limiter {
		return harness.New(t, tokenPolicy, tenantlimit.WithStore(newStore(t, server.Client(), patient, redisstore.WithLeases())))
	}
	a, b := node(), node()
	require.Equal(t, 5, a.Offer(5, acme))
	p, err := a.Acquire(t.Context(), acme)
	require.NoError(t, err)
	d, err := p.Charge(t.Context(), "tokens", 500_000)
	require.NoError(t, err)
	assert.False(t, d.Allowed)
	assert.Zero(t, a.Offer(5, acme)+b.Offer(5, acme))
}
