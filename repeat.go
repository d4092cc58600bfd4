package tenantlimit

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/hold"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// refuseCall is refuse for a call that was not admitted, whose refusal it first holds. If holding
// cannot help, the refusal goes to package taplimit, if the server has that.
func (l *Limiter) refuseCall(ctx context.Context, p *Permit, req any, cause error) (metadata.MD, error) {
	tap, _ := ctx.Value(wire.TapKey{Limiter: l}).(wire.Tap)
	d, unheldFlood := p.hold(ctx, req, tap != nil)
	if !unheldFlood {
		return l.refuse(ctx, d, cause, true)
	}
	if tap != nil && repeatable(ctx, p) {
		r := &repeater{limiter: l, call: p.account.call, refusedBy: p.account.refusedBy, decision: d, decided: time.Now()}
		_, isStream := req.(hold.Stream)
		tap.Remember(wire.Repeatable{For: d.RetryAfter, SawRequest: !isStream && l.options.callFunc != nil, Repeat: r.repeat})
	}
	return l.refusalTrailer(ctx, d, true), &wire.Refusal{Status: l.floodStatus.of(d), Announced: true}
}

// repeatable reports whether the same call would get the same refusal. A place may come free
// at any moment, an anonymous call may be anyone's, and so may one that another call has made.
func repeatable(ctx context.Context, p *Permit) bool {
	reason := p.decision.Reason
	return (reason == ReasonRate || reason.permanent()) && p.account.call.Tenant != "" && callContextOf(ctx) == nil
}

// A repeater gives one refusal again, without asking the store. It is safe for concurrent use.
type repeater struct {
	limiter   *Limiter
	call      Call
	refusedBy *compiled.Profile
	decision  Decision
	decided   time.Time
	status    statusCache
}

func (r *repeater) repeat(ctx context.Context) error {
	l, age := r.limiter, time.Since(r.decided)
	if age >= r.decision.RetryAfter || l.policyChanged(&r.call, r.refusedBy) {
		return nil
	}
	d := r.decision.after(age)
	l.holds.Count(r.call.Tenant, r.call.Address, nil) // The flood goes on, though the interceptor sees little of it.
	l.repeated.Add(1)
	l.report(ctx, &r.call, r.refusedBy.Plan, &d)
	l.notify(&l.observers, &r.call, &d)
	return r.status.of(d).Err()
}

// A statusCache lets a flood's refusals share a status, which is costly to make and to send.
type statusCache struct{ last atomic.Pointer[cachedStatus] }

type cachedStatus struct {
	decision Decision
	status   *status.Status
}

// of returns the status of d, with its waits rounded up so that the next refusal's is likely the same.
func (c *statusCache) of(d Decision) *status.Status {
	const step = 10 * time.Millisecond
	d.RetryAfter = time.Duration(ceil(d.RetryAfter, step)) * step
	d.ResetAfter = time.Duration(ceil(d.ResetAfter, step)) * step
	last := c.last.Load()
	if last == nil || last.decision != d {
		last = &cachedStatus{d, status.Convert(d.Err())}
		c.last.Store(last)
	}
	return last.status
}
