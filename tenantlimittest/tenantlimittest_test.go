package tenantlimittest_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/tenantlimittest"
)

var (
	acme      = tenantlimit.Call{Tenant: "acme"}
	twoAnHour = policy.Config{Default: policy.Policy{Budget: policy.PerHour(2)}}
)

func admit(t *testing.T, l *tenantlimit.Limiter) error {
	d, release, _ := l.Admit(t.Context(), acme)
	release()
	return d.Err()
}

func TestBudgetsComeBackOnlyWithAdvance(t *testing.T) {
	l := tenantlimittest.New(t, twoAnHour)
	tenantlimittest.AssertNotThrottled(t, admit(t, l.Limiter))
	tenantlimittest.AssertRemaining(t, l.Limiter, acme, 1)
	tenantlimittest.AssertNotThrottled(t, admit(t, l.Limiter))

	l.Advance(time.Hour - 1)
	tenantlimittest.AssertThrottled(t, admit(t, l.Limiter))
	l.Advance(1)
	tenantlimittest.AssertRemaining(t, l.Limiter, acme, 2)
}

func TestUnlimited(t *testing.T) {
	l := tenantlimittest.Unlimited(t)
	for range 5 {
		require.NoError(t, admit(t, l))
		d, err := l.Take(t.Context(), "key", 1, tenantlimit.Quota{Budget: policy.PerHour(1)})
		require.NoError(t, err)
		assert.True(t, d.Allowed)
	}
}

func TestFailingStore(t *testing.T) {
	l := tenantlimittest.New(t, twoAnHour,
		tenantlimit.WithStore(tenantlimittest.FailingStore(nil)), tenantlimit.WithLogger(slog.New(slog.DiscardHandler)))
	d, _, err := l.Admit(t.Context(), acme)
	require.Error(t, err)
	assert.Equal(t, tenantlimit.OutcomeFailedOpen, d.Outcome)
}

type recorder struct {
	testing.TB
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func TestAssertionsCanFail(t *testing.T) {
	l, r := tenantlimittest.New(t, twoAnHour).Limiter, &recorder{TB: t}
	assert.False(t, tenantlimittest.AssertRemaining(r, l, acme, 1))
	assert.False(t, tenantlimittest.AssertRemaining(r, tenantlimittest.Unlimited(t), acme, 1))
	assert.False(t, tenantlimittest.AssertThrottled(r, status.Error(codes.ResourceExhausted, "message too large")))
	assert.False(t, tenantlimittest.AssertNotThrottled(r, tenantlimit.Decision{Outcome: tenantlimit.OutcomeDenied}.Err()))
	require.Len(t, r.failures, 4)
	assert.Equal(t, `tenant "acme" has 2 remaining under rule main, want 1`, r.failures[0])
}

func TestARulesCapIsNotABudget(t *testing.T) {
	c := twoAnHour
	c.Default.Rules = []policy.Rule{{Name: "exports", Concurrency: 1}}
	tenantlimittest.AssertRemaining(t, tenantlimittest.New(t, c).Limiter, acme, 2)
}

func TestHandleChargesTokensForEachUser(t *testing.T) {
	c := twoAnHour
	c.Default.Rules = []policy.Rule{{Name: "tokens", Unit: "tokens", Per: policy.ByKey, Key: "user", Budget: policy.PerHour(100), Reserve: 10}}
	l, ann, bob := tenantlimittest.New(t, c), acme, acme
	ann.SetKey("user", "ann")
	bob.SetKey("user", "bob")
	complete := func(ctx context.Context) error {
		_, err := tenantlimit.Charge(ctx, "tokens", 95)
		return err
	}
	require.NoError(t, tenantlimittest.Handle(t, l.Limiter, ann, complete))
	tenantlimittest.AssertThrottled(t, tenantlimittest.Handle(t, l.Limiter, ann, complete))
	tenantlimittest.AssertUnitsRemaining(t, l.Limiter, ann, "tokens", 5)
	tenantlimittest.AssertUnitsRemaining(t, l.Limiter, bob, "tokens", 100)
	tenantlimittest.AssertRemaining(t, l.Limiter, ann, 1)

	l.Advance(time.Hour)
	tenantlimittest.AssertUnitsRemaining(t, l.Limiter, ann, "tokens", 100)
}
