package tenantlimit

import (
	"context"
	"net/http"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/hold"
)

// waitOver is the RetryAfter of a refusal that was held for all of its wait. It is
// not zero, which [FromError] takes to mean that no wait was stated.
const waitOver = time.Nanosecond

// Hold delays a refusal as the policy's Refusals.Hold says, and returns the Decision with what
// is then left of its waits. It returns any other Decision at once. The interceptors and package
// httplimit hold their refusals; this is for other transports. req is as for [Limiter.Identify].
func (p *Permit) Hold(ctx context.Context, req any) Decision {
	d, _ := p.hold(ctx, req, false)
	return d
}

// hold also reports whether the refusal is part of a flood, and yet was not held.
// If the policy holds nothing, it finds that out only when asked to.
func (p *Permit) hold(ctx context.Context, req any, findFlood bool) (d Decision, unheldFlood bool) {
	d = p.decision
	if d.Outcome != OutcomeDenied {
		return d, false
	}
	l, c := p.account.limiter, &p.account.call
	longest := l.table.Load().Refusals.Hold
	if longest == 0 && !findFlood || !l.holds.Count(c.Tenant, c.Address) {
		return d, false
	}

	r, _ := req.(*http.Request)
	longest = hold.Limit(ctx, r, longest)
	if longest > time.Second {
		// Retry-After is rounded up, so any fraction of a second would be added to the caller's wait.
		longest = longest.Truncate(time.Second)
	}
	if longest <= 0 || keepsPlaces(ctx) {
		return d, true
	}
	start := time.Now()
	held := l.holds.Wait(ctx, hold.Call{
		Tenant: c.Tenant, For: min(longest, d.RetryAfter), Request: req,
		Stale: func() bool { return l.policyChanged(c, p.account.refusedBy) },
	})
	if held {
		d = d.after(time.Since(start))
	}
	return d, !held
}

// policyChanged reports whether c is no longer governed by the profile that refused it.
// Every reload, override and entry makes a new profile, so each of them shows here.
func (l *Limiter) policyChanged(c *Call, refusedBy *compiled.Profile) bool {
	current, _ := l.table.Load().Profile(c.Tenant, c.Plan)
	return current != refusedBy
}

// keepsPlaces reports whether a limiter further out has given the call places, which it would keep while it was held.
func keepsPlaces(ctx context.Context) bool {
	for outer := callContextOf(ctx); outer != nil; outer = callContextOf(outer.Context) {
		if outer.permit.held != nil {
			return true
		}
	}
	return false
}

// after returns the refusal as it stands once some time has passed.
func (d Decision) after(elapsed time.Duration) Decision {
	d.RetryAfter = max(d.RetryAfter-elapsed, waitOver)
	d.ResetAfter = max(d.ResetAfter-elapsed, 0)
	return d
}
