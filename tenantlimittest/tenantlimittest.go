// Package tenantlimittest helps to test code that uses tenantlimit. Its
// limiters are real ones, so they go wherever yours does.
package tenantlimittest

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Limiter is a limiter whose budgets come back only with [Limiter.Advance].
type Limiter struct {
	*tenantlimit.Limiter
	elapsed atomic.Int64
}

// New returns a Limiter for c, which is closed when the test ends. It fails the
// test if c has a mistake.
func New(tb testing.TB, c policy.Config, opts ...tenantlimit.Option) *Limiter {
	tb.Helper()
	l, start := new(Limiter), time.Now()
	must := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatalf("tenantlimittest: %v", err)
		}
	}
	policies, err := policy.NewSet(c)
	must(err)
	memory, err := store.NewMemory(store.WithClock(func() time.Time { return start.Add(time.Duration(l.elapsed.Load())) }))
	must(err)
	tb.Cleanup(func() { must(memory.Close()) })
	l.Limiter, err = tenantlimit.New(policies, append([]tenantlimit.Option{tenantlimit.WithStore(memory)}, opts...)...)
	must(err)
	tb.Cleanup(func() { must(l.Close()) })
	return l
}

// Advance moves the clock on by d, which must not be negative.
func (l *Limiter) Advance(d time.Duration) {
	if d < 0 {
		panic("tenantlimittest: the clock cannot go back")
	}
	l.elapsed.Add(int64(d))
}

// Unlimited returns a limiter that admits every call, and every Take within its
// quota's limit however often it is repeated.
func Unlimited(tb testing.TB, opts ...tenantlimit.Option) *tenantlimit.Limiter {
	tb.Helper()
	p := policy.Policy{Budget: policy.Unlimited()}
	return New(tb, policy.Config{Default: p, Anonymous: p}, append([]tenantlimit.Option{tenantlimit.WithStore(stub{})}, opts...)...).Limiter
}

// Handle runs a handler as the interceptors would for c, so that its charges count.
// It returns the refusal if c is refused, and otherwise the handler's error.
func Handle(tb testing.TB, l *tenantlimit.Limiter, c tenantlimit.Call, handler func(context.Context) error) error {
	tb.Helper()
	ctx := tenantlimit.ContextWithTenant(tb.Context(), c.Tenant)
	permit, err := l.Acquire(ctx, c)
	defer permit.Release()
	switch d := permit.Decision(); {
	case d.Outcome == 0:
		return err
	case !d.Allowed:
		return d.Err()
	}
	return handler(tenantlimit.ContextWithPermit(ctx, permit))
}

// FailingStore returns a store that answers every call with err, or with an
// error of its own if err is nil. Give it to [tenantlimit.WithStore].
func FailingStore(err error) store.Store {
	if err == nil {
		err = errors.New("tenantlimittest: the store is failing")
	}
	return stub{err}
}

// A stub remembers nothing.
type stub struct{ err error }

func (s stub) Take(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	return s.Peek(ctx, group, counters, results)
}

func (s stub) Peek(_ context.Context, _ string, counters []store.Counter, results []store.Result) error {
	for i, c := range counters {
		results[i] = store.Result{Allowed: true, Remaining: c.Limit}
	}
	return s.err
}

func (s stub) Overdraw(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	return s.Peek(ctx, group, counters, results)
}

func (s stub) Rows(context.Context, store.YearMonth, store.Period) iter.Seq2[store.Row, error] {
	return func(yield func(store.Row, error) bool) {
		if s.err != nil {
			yield(store.Row{}, s.err)
		}
	}
}

func (s stub) Reset(context.Context, string, []store.Counter) error                   { return s.err }
func (s stub) Refund(context.Context, string, []store.Counter, []store.Receipt) error { return s.err }
func (s stub) Renew(context.Context, string, []store.Lease) error                     { return s.err }
func (s stub) Grant(context.Context, string, store.Counter) error                     { return s.err }
func (stub) Record(store.Served)                                                      {}
func (stub) Now() time.Time                                                           { return time.Now() }

// AssertRemaining checks what is left of the tightest enforced rate budget that
// c would meet, apart from those with a unit, and spends nothing. It reports
// whether the check held.
func AssertRemaining(tb testing.TB, l *tenantlimit.Limiter, c tenantlimit.Call, want int64) bool {
	tb.Helper()
	return AssertUnitsRemaining(tb, l, c, "", want)
}

// AssertUnitsRemaining is [AssertRemaining] for the budgets with a unit, such as tokens.
func AssertUnitsRemaining(tb testing.TB, l *tenantlimit.Limiter, c tenantlimit.Call, unit string, want int64) bool {
	tb.Helper()
	usage, err := l.Usage(context.Background(), c)
	if err != nil {
		tb.Errorf("usage of tenant %q: %v", c.Tenant, err)
		return false
	}
	var tightest *tenantlimit.BudgetUsage
	for _, u := range usage.Budgets {
		charged := !u.Cap && u.Rule != "messages" && (c.Method != "" || len(u.Methods) == 0)
		if charged && u.Unit == unit && u.Measured && !u.Shadow && (tightest == nil || u.Remaining < tightest.Remaining) {
			tightest = &u
		}
	}
	switch {
	case tightest == nil:
		tb.Errorf("tenant %q has no limit, want %d remaining", c.Tenant, want)
	case tightest.Remaining != want:
		tb.Errorf("tenant %q has %d remaining under rule %s, want %d", c.Tenant, tightest.Remaining, tightest.Rule, want)
	default:
		return true
	}
	return false
}

// AssertThrottled checks that err is a rate-limit refusal. It reports whether
// the check held.
func AssertThrottled(tb testing.TB, err error) bool {
	tb.Helper()
	_, throttled := tenantlimit.FromError(err)
	if !throttled {
		tb.Errorf("got %v, want a rate-limit refusal", err)
	}
	return throttled
}

// AssertNotThrottled checks that err is nil, or some other error than a
// rate-limit refusal. It reports whether the check held.
func AssertNotThrottled(tb testing.TB, err error) bool {
	tb.Helper()
	_, throttled := tenantlimit.FromError(err)
	if throttled {
		tb.Errorf("the call was throttled: %v", err)
	}
	return !throttled
}
