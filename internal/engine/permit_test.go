package engine_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

func tokenPolicy(more string) string {
	return "default: {limit: 50, window: 1m, rules: [{name: tokens, unit: tokens, limit: 1000, window: 1m, reserve: 100" + more + "}]}"
}

func acquire(t *testing.T, l *harness.Limiter, c tenantlimit.Call) *tenantlimit.Permit {
	t.Helper()
	p, err := l.Acquire(t.Context(), c)
	require.NoError(t, err)
	return p
}

func spend(t *testing.T, p *tenantlimit.Permit, tokens int64) tenantlimit.Decision {
	t.Helper()
	d, err := p.Charge(t.Context(), "tokens", tokens)
	require.NoError(t, err)
	return d
}

func TestChargesDrawOnTheReserveFirst(t *testing.T) {
	for name, c := range map[string]struct {
		charges       []int64
		during, after int64
	}{
		"no charge keeps the reserve":  {nil, 900, 900},
		"a charge of 0 gives it back":  {[]int64{0}, 900, 1000},
		"what is unused goes back":     {[]int64{30, 10}, 900, 960},
		"the whole reserve":            {[]int64{100}, 900, 900},
		"the rest is charged at once":  {[]int64{60, 60, 60}, 820, 820},
		"the whole budget is not debt": {[]int64{1000}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			l := harness.New(t, tokenPolicy(""))
			p := acquire(t, l, tenantlimit.Call{Tenant: "acme", Cost: 7})
			for _, n := range c.charges {
				assert.True(t, spend(t, p, n).Allowed)
			}
			assert.Equal(t, map[string]int64{"main": 43, "tokens": c.during}, remaining(t, l, acme))
			p.Release()
			p.Release()
			assert.Equal(t, map[string]int64{"main": 43, "tokens": c.after}, remaining(t, l, acme))
		})
	}
}

func TestDebtIsWaitedOutAndEndsWithItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, tokenPolicy(""))
		spend(t, acquire(t, l, acme), 150)
		time.Sleep(10 * time.Second)
		p := acquire(t, l, acme)
		assert.EqualValues(t, 790, spend(t, p, 60).Remaining)

		d := spend(t, p, 890)
		assert.Equal(t, tenantlimit.ReasonRate, d.Reason)
		assert.Equal(t, time.Minute, d.RetryAfter, "the first call's expiry frees less than a reserve")
		assert.False(t, spend(t, p, 0).Allowed)
		for range 100 {
			spend(t, p, store.MaxLimit)
		}
		p.Release()
		assert.EqualValues(t, 102, l.Metric("ratelimit.charges.overdrawn")[""])

		refusal := l.Decide(acme)
		assert.Equal(t, "tokens", refusal.Rule)
		assert.EqualValues(t, 1000, refusal.Limit)
		time.Sleep(refusal.RetryAfter)
		assert.Equal(t, time.Minute, refusal.RetryAfter)
		assert.EqualValues(t, 1000, remaining(t, l, acme)["tokens"])
	})
}

func TestARefundAfterTheWindowFreesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, tokenPolicy(""))
		slow := acquire(t, l, acme)
		time.Sleep(time.Minute)
		require.Equal(t, 10, l.Offer(20, acme))
		spend(t, slow, 0)
		slow.Release()
		assert.Zero(t, l.Offer(1, acme))
	})
}

// A backloggedStore bounds its own calls, and takes five seconds to reach a refund. It drops one whose caller has left.
type backloggedStore struct {
	store.Store
	store.Adjuster
}

func (backloggedStore) Status() store.Status { return store.Status{Bounded: true} }

func (s backloggedStore) Refund(ctx context.Context, group string, counters []store.Counter, receipts []store.Receipt) error {
	select {
	case <-time.After(5 * time.Second):
		return s.Adjuster.Refund(ctx, group, counters, receipts)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func TestAStoreThatBoundsItsOwnCallsHasTimeToRefund(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := newMemory(t)
		l := harness.New(t, tokenPolicy(""), tenantlimit.WithStore(backloggedStore{memory, memory}))
		call := acquire(t, l, acme)
		spend(t, call, 40)
		call.Release()

		start := time.Now()
		l.Decide(acme)
		assert.Equal(t, time.Second, time.Since(start), "the tenant's next call does not wait for all of it")
		before := remaining(t, l, acme)["tokens"]
		time.Sleep(5 * time.Second)
		assert.Equal(t, before+60, remaining(t, l, acme)["tokens"])
	})
}

func TestACallsOwnReserve(t *testing.T) {
	l := harness.New(t, tokenPolicy(""))
	reserving := func(n int64) tenantlimit.Call {
		c := acme
		c.Reserve("tokens", -5)
		c.Reserve("tokens", n)
		return c
	}
	assert.Equal(t, tenantlimit.ReasonCostTooLarge, l.Decide(reserving(1001)).Reason)
	assert.Equal(t, 2, l.Offer(3, reserving(400)))
	assert.Equal(t, 1, l.Offer(1, reserving(0)))
	for _, n := range []int64{-1, store.MaxLimit + 1} {
		p, err := l.Acquire(t.Context(), reserving(n))
		require.ErrorContains(t, err, "a reserve runs from 0 to 10^12")
		assert.False(t, p.Decision().Allowed)
		assert.False(t, spend(t, p, 5).Allowed)
		p.Release()
	}
	assert.Equal(t, map[string]int64{"main": 47, "tokens": 199}, remaining(t, l, acme))

	negative := tenantlimit.WithCallFunc(func(_ context.Context, _ any, c *tenantlimit.Call) { c.Reserve("tokens", -1) })
	client := harness.Serve(t, harness.New(t, tokenPolicy(""), negative).Limiter).Client()
	assert.Equal(t, codes.InvalidArgument, status.Code(harness.Unary(t.Context(), client, "hi").Err))
}

func TestAStreamEndsOnceItIsOverdrawn(t *testing.T) {
	l := harness.New(t, tokenPolicy(""))
	server := harness.Serve(t, l.Limiter)
	sent := 0
	server.OnChat = func(stream testpb.Echo_ChatServer) error {
		for ; sent < 100; sent++ {
			if d, _ := tenantlimit.Charge(stream.Context(), "tokens", 300); !d.Allowed {
				return d.Err()
			}
			if err := stream.Send(new(testpb.Note)); err != nil {
				return err
			}
		}
		return nil
	}
	stream, err := server.Client().Chat(t.Context())
	require.NoError(t, err)
	r := harness.Drain(stream)
	assert.Equal(t, codes.ResourceExhausted, status.Code(r.Err))
	assert.Equal(t, 3, sent)
	assert.Equal(t, "50", harness.LimiterKeys(r.Header)["limit"], "an allowed call's headers are not a unit's")
	assert.Equal(t, "1000", harness.LimiterKeys(r.Trailer)["limit"])
	assert.Equal(t, "60", harness.LimiterKeys(r.Trailer)["retry-after"])
}

func TestAUnitsRuleAloneGivesAnAllowedCallNoHeaders(t *testing.T) {
	l := harness.New(t, tokenPolicy(", standalone: true"))
	assert.Equal(t, unlimited, l.Decide(acme))
}

// remote is a store that honours its context, as one across a network does.
type remote struct{ *store.Memory }

func (r remote) Overdraw(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return r.Memory.Overdraw(ctx, group, counters, results)
}

func TestAChargeSurvivesAHangUpAndAPanic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, tokenPolicy(""), tenantlimit.WithStore(remote{newMemory(t)}))
		server := harness.ServeInBubble(t, l.Limiter, grpc.UnaryInterceptor(
			func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (_ any, err error) {
				defer func() {
					if recover() != nil {
						err = status.Error(codes.Internal, "panic")
					}
				}()
				return next(ctx, req)
			}))
		server.Before = func(ctx context.Context, text string) error {
			if text == "panic" {
				_, _ = tenantlimit.Charge(ctx, "tokens", 30)
				panic("boom")
			}
			<-ctx.Done()
			_, err := tenantlimit.Charge(ctx, "tokens", 500)
			assert.NoError(t, err)
			return ctx.Err() // The client's deadline falls at the same instant, so a reply could beat it.
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.Equal(t, codes.Internal, status.Code(harness.Unary(ctx, server.Client(), "panic").Err))
		require.Error(t, harness.Unary(ctx, server.Client(), "hang up").Err)
		time.Sleep(time.Second)
		assert.EqualValues(t, 470, remaining(t, l, anonymous)["tokens"])
	})
}

func TestChargesAtOnceAreEachMadeOnce(t *testing.T) {
	l := harness.New(t, tokenPolicy(""))
	p := acquire(t, l, acme)
	var handlers sync.WaitGroup
	for range 50 {
		handlers.Go(func() { spend(t, p, 7) })
	}
	handlers.Go(p.Release)
	handlers.Wait()
	assert.EqualValues(t, 650, remaining(t, l, acme)["tokens"])
}

func TestAShadowUnitIsChargedAndNeverRefuses(t *testing.T) {
	l := harness.New(t, tokenPolicy(", shadow: true"))
	d := spend(t, acquire(t, l, acme), 5000)
	assert.True(t, d.Allowed)
	assert.Equal(t, tenantlimit.OutcomeShadowDenied, d.Outcome)

	p := acquire(t, l, acme)
	assert.Equal(t, tenantlimit.OutcomeShadowDenied, p.Decision().Outcome)
	spend(t, p, 5000)
	l.Replace(strings.Replace(tokenPolicy(""), "limit: 1000", "limit: 6000", 1))
	assert.EqualValues(t, 1000, remaining(t, l, acme)["tokens"], "a call that would have been refused ran up nothing")
}

func TestACallThatFailedOpenIsChargedInFull(t *testing.T) {
	type failingTake struct {
		faulty
		store.Adjuster
	}
	memory := newMemory(t)
	l := harness.New(t, tokenPolicy(""), tenantlimit.WithStore(failingTake{faulty{memory, func() error { return assert.AnError }}, memory}))
	p, err := l.Acquire(t.Context(), acme)
	require.ErrorIs(t, err, assert.AnError)
	assert.True(t, spend(t, p, 0).Allowed)
	assert.EqualValues(t, 970, spend(t, p, 30).Remaining)
}

func TestMistakenCharges(t *testing.T) {
	l := harness.New(t, tokenPolicy("")+"\ntenants: {globex: {unlimited: true}}")
	p := acquire(t, l, acme)
	ctx := tenantlimit.ContextWithPermit(t.Context(), p)
	for _, n := range []int64{-1, store.MaxLimit + 1} {
		d, err := tenantlimit.Charge(ctx, "tokens", n)
		require.ErrorContains(t, err, "a charge runs from 0 to 10^12")
		assert.False(t, d.Allowed)
		_, err = l.Charge(ctx, "ann", n, mails)
		require.ErrorContains(t, err, "a charge runs from 0 to 10^12")
	}
	for i := range 300 {
		d, err := tenantlimit.Charge(ctx, "token", 5000)
		require.NoError(t, err)
		assert.Equal(t, unlimited, d)
		_, _ = p.Charge(ctx, fmt.Sprint("invented-", i), 1)
	}
	assert.Equal(t, unlimited, spend(t, acquire(t, l, globex), 5000))
	assert.Len(t, l.Log.Lines("unit=token\n"), 1)
	assert.Empty(t, l.Log.Lines("unit=tokens"), "some rule has that unit")
	assert.Len(t, l.Log.Lines("no rule has"), 100)
	p.Release()
	assert.EqualValues(t, 900, remaining(t, l, acme)["tokens"])

	d, err := tenantlimit.Charge(t.Context(), "tokens", 1)
	require.ErrorContains(t, err, "nothing was charged")
	assert.True(t, d.Allowed)
}

func TestChainedLimitersAreEachCharged(t *testing.T) {
	outer := harness.New(t, strings.Replace(tokenPolicy(""), "limit: 1000", "limit: 200", 1))
	inner := harness.New(t, tokenPolicy(""))
	server := harness.Serve(t, inner.Limiter, grpc.UnaryInterceptor(outer.UnaryServerInterceptor()))
	server.Before = func(ctx context.Context, _ string) error {
		d, _ := tenantlimit.Charge(ctx, "tokens", 300)
		return d.Err()
	}
	assert.Equal(t, "200", harness.LimiterKeys(harness.Unary(t.Context(), server.Client(), "hi").Trailer)["limit"])
	assert.EqualValues(t, 700, remaining(t, inner, anonymous)["tokens"])
}

func TestChargeOnADirectKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, oneAnHour)
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		charge := func(cost int64) bool {
			d, err := l.Charge(gone, "ann", cost, mails)
			require.NoError(t, err)
			return d.Allowed
		}
		assert.True(t, charge(2))
		assert.True(t, charge(0))
		time.Sleep(time.Minute)
		assert.False(t, charge(50))
		d, err := l.Take(t.Context(), "ann", 1, mails)
		require.NoError(t, err)
		assert.Equal(t, time.Hour, d.RetryAfter)
	})
}

const eachUser = `default: {limit: 5, window: 1h, rules: [{name: each, per: key, key: user, limit: 2, window: 1h}]}`

func user(tenant, name string) tenantlimit.Call {
	c := tenantlimit.Call{Tenant: tenant}
	c.SetKey("user", name)
	return c
}

func TestAUsersRefusalsSpendNoBudget(t *testing.T) {
	l := harness.New(t, eachUser)
	assert.Equal(t, 2, l.Offer(100, user("acme", "ann")))
	assert.Equal(t, 2, l.Offer(100, user("acme", "bob")))
	assert.Equal(t, 1, l.Offer(100, user("acme", "cat")))
	assert.Equal(t, map[string]int64{"main": 0, "each": 1}, remaining(t, l, user("acme", "cat")))
	assert.Equal(t, 2, l.Offer(100, user("globex", "ann")))
	assert.Equal(t, 2, l.Offer(1, globex)+l.Offer(5, user("globex", "")), "calls that lack the key share")

	require.NoError(t, l.ResetUsage(t.Context(), user("acme", "ann")))
	assert.Equal(t, map[string]int64{"main": 0, "each": 2}, remaining(t, l, user("acme", "ann")))
	assert.Equal(t, map[string]int64{"main": 0, "each": 0}, remaining(t, l, user("acme", "bob")))
	assert.NotRegexp(t, "ann|bob", fmt.Sprint(l.Metric("ratelimit.decisions"), l.Metric("ratelimit.remaining"), l.Log.Lines("")))
}

func TestACopyOfACallKeepsItsOwnKeys(t *testing.T) {
	l, ann := harness.New(t, eachUser), user("acme", "ann")
	bob := ann
	assert.True(t, bob == ann) //nolint:testifylint // That it compiles is part of the test.
	bob.SetKey("user", "bob")
	assert.Equal(t, "ann", ann.Key("user"))
	assert.Equal(t, 4, l.Offer(9, ann)+l.Offer(9, bob))
}

func TestKeysNeverCollide(t *testing.T) {
	rule := func(split string) string {
		return "default: {limit: 9999, window: 1h, rules: [{name: each, limit: 1, window: 1h, " + split + "}]}"
	}
	long := strings.Repeat("x", 1<<16)
	words := []string{"a", "A", "=", "a=", ":", "key", ":key", ":shared", "192.0.2.1", ":user=a", "::user=a", "\x00", "\xff", long, long + "y"}
	l := harness.New(t, rule("per: address"))
	require.Equal(t, 1, l.Offer(2, tenantlimit.Call{Tenant: "acme", Address: from("192.0.2.1", "").Address}))
	d, err := l.Take(t.Context(), "acme", 1, tenantlimit.Quota{Name: "each", Budget: policy.PerHour(1)})
	require.NoError(t, err)
	require.True(t, d.Allowed)
	for _, name := range []string{"user", "key", "shared"} {
		l.Replace(rule("per: key, key: " + name))
		for _, word := range append(words, "") {
			c := acme
			c.SetKey(name, word)
			assert.Equal(t, 1, l.Offer(2, c), "%s %.20q", name, word)
		}
	}
	l.Replace(rule("per: method"))
	for _, method := range []string{":user=a", "::user=a", ":key"} {
		assert.Equal(t, 1, l.Offer(2, call("acme", method)), method)
	}
}

func TestTokensForEachUser(t *testing.T) {
	l := harness.New(t, `
default:
  limit: 50
  window: 1m
  rules:
    - {name: all, unit: tokens, limit: 1000, window: 1m, reserve: 100}
    - {name: each, unit: tokens, per: key, key: user, limit: 300, window: 1m, reserve: 50}`)
	p := acquire(t, l, user("acme", "ann"))
	assert.True(t, spend(t, p, 80).Allowed)
	assert.Equal(t, "each", spend(t, p, 240).Rule)
	p.Release()
	assert.Equal(t, "each", l.Decide(user("acme", "ann")).Rule)
	assert.Equal(t, map[string]int64{"main": 49, "all": 680, "each": 300}, remaining(t, l, user("acme", "bob")))
}

func TestAnOverdraftsWaitIsTheNextCallsAndThenEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `
default:
  limit: 50
  window: 1m
  rules:
    - {name: second, unit: tokens, limit: 10, window: 1s, reserve: 5}
    - {name: hour, unit: tokens, limit: 12, window: 1h, reserve: 5}`)
		p := acquire(t, l, acme)
		assert.Equal(t, time.Hour, spend(t, p, 11).RetryAfter)
		usage, err := l.Usage(t.Context(), acme)
		require.NoError(t, err)
		assert.Equal(t, time.Hour, usage.Budgets[1].RetryAfter, "one token is free, but not a reserve")
		time.Sleep(time.Hour)
		assert.True(t, spend(t, p, 0).Allowed)
	})
}

func TestAPermitInAContextIsChargedOnceAndOnlyIfItAllows(t *testing.T) {
	l := harness.New(t, tokenPolicy(""))
	p := acquire(t, l, acme)
	d, err := tenantlimit.Charge(tenantlimit.ContextWithPermit(tenantlimit.ContextWithPermit(t.Context(), p), p), "tokens", 950)
	require.NoError(t, err)
	assert.EqualValues(t, 50, d.Remaining)

	d, err = tenantlimit.Charge(tenantlimit.ContextWithPermit(t.Context(), acquire(t, l, acme)), "tokens", 1)
	require.NoError(t, err)
	assert.False(t, d.Allowed)
}
