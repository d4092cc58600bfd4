package redisstore_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

const dailyTokens = `default: {limit: 100, window: 1d, rules: [{name: tokens, unit: tokens, limit: 1000, window: 1d, reserve: 600}]}`

var acme = tenantlimit.Call{Tenant: "acme"}

// useTokens starts a call that must be allowed, and charges it.
func useTokens(t *testing.T, l *harness.Limiter, n int64) *tenantlimit.Permit {
	t.Helper()
	p, err := l.Acquire(t.Context(), acme)
	require.NoError(t, err)
	require.True(t, p.Decision().Allowed, "%+v", p.Decision())
	_, err = p.Charge(t.Context(), "tokens", n)
	require.NoError(t, err)
	return p
}

func TestATenantsNextCallSeesItsLastOnesRefund(t *testing.T) {
	t.Parallel()
	l := harness.New(t, dailyTokens, tenantlimit.WithStore(distant(t, 3*time.Millisecond, new(recorder), patient)))
	for range 8 {
		useTokens(t, l, 50).Release()
	}
	assert.EqualValues(t, 400, tokensUsed(t, l))
}

func TestARetrySeesTheRefundOfACallThatItsClientLeft(t *testing.T) {
	t.Parallel()
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	seen := &recorder{before: func(key string) {
		if strings.Contains(key, "acme") {
			leave()
		}
	}}
	s := distant(t, 20*time.Millisecond, seen, patient)
	l := harness.New(t, dailyTokens, tenantlimit.WithStore(s))
	redistest.Await(t, "a second connection is ready for the retry", func() bool {
		atOnce(20, func(i int) {
			time.Sleep(time.Duration(i) * time.Millisecond)
			_, _ = try(s, "other", per(store.MaxLimit, time.Hour))
		})
		return seen.mostInFlight() > 2
	})
	_, err := l.Acquire(ctx, acme)
	require.ErrorIs(t, err, context.Canceled)
	useTokens(t, l, 50).Release()
	assert.EqualValues(t, 50, tokensUsed(t, l))
}

func TestARefusalThatARefundOvertookIsNotRemembered(t *testing.T) {
	t.Parallel()
	var holdNext atomic.Bool
	held, proceed := make(chan struct{}), make(chan struct{})
	server, c := redistest.Start(t), per(1000, time.Hour)
	client := server.Client()
	client.AddHook(&recorder{after: func(key string) {
		if strings.Contains(key, "acme") && holdNext.Swap(false) {
			close(held)
			<-proceed
		}
	}})
	stopped := redisstore.WithLocalClock(func() time.Duration { return 0 })
	s := newStore(t, client, patient, stopped)
	receipt := reserveUnits(t, newStore(t, server.Client(), patient), "acme", c, 600)

	holdNext.Store(true)
	go func() {
		<-held
		assert.NoError(t, s.Refund(t.Context(), "acme", refundable(c, 600), []store.Receipt{receipt}))
		close(proceed)
	}()
	require.False(t, take(t, s, "acme", costing(600, c)).Allowed)
	assert.True(t, take(t, s, "acme", costing(600, c)).Allowed)
}

func TestARefusalThatARefundCouldUndoEndsEarlyInAnOutage(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	clock := newClock(server)
	a := harness.New(t, dailyTokens, tenantlimit.WithStore(clock.node(t)))
	b := harness.New(t, dailyTokens, tenantlimit.WithStore(clock.node(t)))
	spent := tenantlimit.Call{Tenant: "spent", Cost: 100}
	require.Equal(t, 1, a.Offer(2, spent))
	p := useTokens(t, b, 50)
	require.False(t, a.Decide(acme).Allowed)
	p.Release()
	require.EqualValues(t, 50, tokensUsed(t, b))

	clock.advance(time.Second)
	server.Kill()
	d, _, err := a.Admit(t.Context(), acme)
	require.Error(t, err)
	assert.Equal(t, tenantlimit.OutcomeFailedOpen, d.Outcome)
	assert.Equal(t, "main", a.Decide(spent).Rule, "a budget of calls stays spent")
}
