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

// Hold delays a refusal as the policy's Refusals says, and returns the Decision with what is then
// left of its waits. It returns any other Decision at once. The interceptors and package httplimit
// hold their refusals; this is for other transports. req is as for [Limiter.Identify].
//
// Call it for admitted calls too, before their work: that is how the limiter learns which
// connections are shared. If req is not an *http.Request and ctx has no gRPC peer, the limiter
// sees no connection. Then call it only where a held call can delay no other tenant.
func (p *Permit) Hold(ctx context.Context, req any) Decision {
	if p.decision.Outcome != OutcomeDenied {
		p.account.limiter.noteConnection(ctx, &p.account.call, req)
		return p.decision
	}
	d, _ := p.hold(ctx, req, false)
	return d
}

// noteConnection records whose call a connection has carried. It does nothing if the policy holds nothing.
func (l *Limiter) noteConnection(ctx context.Context, c *Call, req any) {
	if l.table.Load().Refusals.Hold == 0 || l.isProbe(c) {
		return
	}
	origin := l.originOf(c, req)
	l.holds.Note(ctx, &origin)
}

// isProbe reports whether c is anonymous and exempt, as a health check is. A tenant's own client sends those too.
func (l *Limiter) isProbe(c *Call) bool {
	if c.Tenant != "" {
		return false
	}
	var r resolution
	l.resolve(c, &r)
	return r.method.Exempt
}

func (l *Limiter) originOf(c *Call, req any) hold.Origin {
	r, _ := req.(*http.Request)
	return hold.Origin{Tenant: c.Tenant, Address: c.Address, HTTP: r, Proxies: l.options.trustedProxies}
}

// hold also reports whether the refusal is part of a flood, and yet was not held.
// If the policy holds nothing, it finds that out only when asked to.
func (p *Permit) hold(ctx context.Context, req any, findFlood bool) (d Decision, unheldFlood bool) {
	d = p.decision
	if d.Outcome != OutcomeDenied {
		return d, false
	}
	l, c := p.account.limiter, &p.account.call
	refusals := l.table.Load().Refusals
	if refusals.Hold == 0 {
		return d, findFlood && l.holds.Count(c.Tenant, c.Address, nil)
	}
	origin := l.originOf(c, req)
	conn := l.holds.Note(ctx, &origin)
	if !l.holds.Count(c.Tenant, c.Address, conn) {
		return d, false
	}

	longest := hold.Limit(ctx, origin.HTTP, refusals.Hold)
	if longest > time.Second {
		// Retry-After is rounded up, so any fraction of a second would be added to the caller's wait.
		longest = longest.Truncate(time.Second)
	}
	if longest <= 0 || keepsPlaces(ctx) {
		return d, true
	}
	start := time.Now()
	held := l.holds.Wait(ctx, hold.Call{
		Origin:    origin,
		Conn:      conn,
		Request:   req,
		For:       min(longest, d.RetryAfter),
		MaxShared: refusals.Shared,
		Stale:     func() bool { return l.policyChanged(c, p.account.refusedBy) },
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
