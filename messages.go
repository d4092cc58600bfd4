package tenantlimit

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/store"
)

// pacingCheck is the longest that a paced stream goes without seeing a change
// of policy.
const pacingCheck = 250 * time.Millisecond

// A messageLimiter charges the messages of one stream. gRPC has one goroutine receive
// at a time.
type messageLimiter struct {
	limiter *Limiter
	call    Call

	// These are as of the latest look at the policy.
	profile *compiled.Profile
	budgets budgets
	room    scratch
}

// admit returns once a message may be handled, or with the status that ends the
// stream. While it waits nothing is read, so flow control slows the sender.
func (m *messageLimiter) admit(ctx context.Context) (refusal *Decision, err error) {
	m.followPolicy()
	var d Decision
	// A message may not overtake those that are waiting already.
	waits := m.paces() && m.limiter.pacing.Waiting(m.call.Tenant)
	if !waits {
		d = m.take(ctx)
		waits = m.mustWait(&d)
	}
	if waits {
		m.limiter.paced.Add(1)
		d = m.takeInTurn(ctx)
	}

	if d.Outcome == 0 {
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	if d.Outcome != OutcomeAllowed {
		m.limiter.report(ctx, &m.call, m.profile.Plan, &d)
	}
	if !d.Allowed {
		return new(d), d.Err()
	}
	m.limiter.recordCall(&m.call, m.profile, &m.budgets, true)
	return nil, nil
}

// take charges one message. It makes no decision if ctx has ended.
func (m *messageLimiter) take(ctx context.Context) (d Decision) {
	_ = m.limiter.decide(ctx, failopen.Take, m.call.Tenant, &m.budgets, &d) // The Decision says all that matters here.
	return d
}

// takeInTurn is take, repeated in the tenant's line for as long as the message must wait.
func (m *messageLimiter) takeInTurn(ctx context.Context) (d Decision) {
	ticket := m.limiter.pacing.Join(m.call.Tenant)
	defer func() { ticket.Leave(roomAfter(&d)) }()
	for first := false; first || ticket.Wait(ctx) == nil; {
		m.followPolicy()
		d = m.take(ctx)
		if !m.mustWait(&d) {
			return d
		}
		first = ticket.Yield()
		if !first {
			continue
		}
		select {
		case <-time.After(min(d.RetryAfter, pacingCheck)):
		case <-ctx.Done():
			return Decision{}
		}
	}
	return Decision{}
}

// failingTurns is how many of a tenant's waiting streams ask at once while the
// store is failing. In single file each would wait out the others' timeouts, and
// if all asked, one fault would bring thousands down on a store that is struggling.
const failingTurns = 64

// roomAfter returns how many waiting streams may ask after d.
func roomAfter(d *Decision) int64 {
	if d.Outcome == OutcomeFailedOpen {
		return failingTurns
	}
	return d.Remaining
}

// paces reports whether the policy could make this stream wait.
func (m *messageLimiter) paces() bool {
	neverWaits := func(c store.Counter) bool { return c.Limit == 0 || c.Shadow }
	return len(m.budgets.counters) > 0 && !m.profile.RefuseMessages && !slices.ContainsFunc(m.budgets.counters, neverWaits)
}

func (m *messageLimiter) mustWait(d *Decision) bool {
	return d.Outcome == OutcomeDenied && d.Reason == ReasonRate && !m.profile.RefuseMessages
}

func (m *messageLimiter) followPolicy() {
	var r resolution
	m.limiter.resolve(&m.call, &r)
	m.profile, m.budgets = r.profile, r.budgets(&m.call, forMessage, &m.room)
}
