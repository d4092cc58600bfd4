package tenantlimit

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// statusLifetime is how long a repeated refusal keeps one status, which is costly to make.
// The wait that it states is too long by at most so much.
const statusLifetime = 10 * time.Millisecond

// holdOrRepeat holds an RPC's refusal, and returns it as it then stands. If holding
// cannot help, the refusal goes to package taplimit, if the server has that.
func (l *Limiter) holdOrRepeat(ctx context.Context, p *Permit, req any) Decision {
	tap, _ := ctx.Value(wire.TapKey{Limiter: l}).(wire.Tap)
	d, unheldFlood := p.hold(ctx, req, tap != nil)
	if tap != nil && unheldFlood && repeatable(ctx, p) {
		r := &repeater{limiter: l, call: p.account.call, refusedBy: p.account.refusedBy, decision: d, decided: time.Now()}
		tap.Remember(wire.Repeatable{For: d.RetryAfter, SawRequest: req != nil && l.options.callFunc != nil, Repeat: r.repeat})
	}
	return d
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
	status    atomic.Pointer[cachedStatus]
}

type cachedStatus struct {
	err error
	age time.Duration // This is how old the decision was when err was made.
}

func (r *repeater) repeat(ctx context.Context) error {
	l, age := r.limiter, time.Since(r.decided)
	if age >= r.decision.RetryAfter || l.policyChanged(&r.call, r.refusedBy) {
		return nil
	}
	d := r.decision.after(age)
	l.holds.Count(r.call.Tenant, r.call.Address) // The flood goes on, though the interceptor sees little of it.
	l.repeated.Add(1)
	l.report(ctx, &r.call, r.refusedBy.Plan, &d)
	l.notify(&l.observers, &r.call, &d)

	cached := r.status.Load()
	if cached == nil || age-cached.age >= statusLifetime {
		cached = &cachedStatus{d.Err(), age}
		r.status.Store(cached)
	}
	return cached.err
}
