package engine

import (
	"context"
	"net/http"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/hold"
)

// Hold delays a refusal as the policy says, and returns the Decision with what is then left of its
// waits. For any other call it only notes whose the connection is. req is as for [hold.Call].
func (p *Permit) Hold(ctx context.Context, req any) decision.Decision {
	if p.Decision.Outcome != decision.Denied {
		p.engine.NoteConnection(ctx, &p.Call, req)
		return p.Decision
	}
	d, _ := p.HoldRefusal(ctx, req, false)
	return d
}

// NoteConnection records whose call a connection has carried. It does nothing if the policy holds nothing.
func (e *Engine) NoteConnection(ctx context.Context, call *Call, req any) {
	table := e.Policy()
	if table.Refusals.Hold == 0 {
		return
	}
	// A tenant's own client sends health checks too.
	if isProbe := call.Tenant == "" && call.method(table).Exempt; isProbe {
		return
	}
	e.Holds.Note(ctx, new(e.originOf(call, req)))
}

func (e *Engine) originOf(call *Call, req any) hold.Origin {
	r, _ := req.(*http.Request)
	return hold.Origin{Tenant: call.Tenant, Address: call.Address, HTTP: r, Proxies: e.config.TrustedProxies}
}

// HoldRefusal is Hold for a call that was refused. It also reports whether the refusal is part of a
// flood, and yet was not held. If the policy holds nothing, it finds that out only when asked to.
func (p *Permit) HoldRefusal(ctx context.Context, req any, findFlood bool) (d decision.Decision, unheldFlood bool) {
	e, call := p.engine, &p.Call
	refusals := e.Policy().Refusals
	if refusals.Hold == 0 {
		return p.Decision, findFlood && e.Holds.Count(call.Tenant, call.Address, nil)
	}
	origin := e.originOf(call, req)
	conn := e.Holds.Note(ctx, &origin)
	if !e.Holds.Count(call.Tenant, call.Address, conn) {
		return p.Decision, false
	}

	longest := hold.Limit(ctx, origin.HTTP, refusals.Hold)
	if longest > time.Second {
		// Retry-After is rounded up, so any fraction of a second would be added to the caller's wait.
		longest = longest.Truncate(time.Second)
	}
	if longest <= 0 || outerHoldsAnything(ctx) {
		return p.Decision, true
	}
	start := time.Now()
	held := e.Holds.Wait(ctx, hold.Call{
		Origin:    origin,
		Conn:      conn,
		Request:   req,
		For:       min(longest, p.Decision.RetryAfter),
		MaxShared: refusals.Shared,
		Stale:     p.policyChanged,
	})
	if !held {
		return p.Decision, true
	}
	return p.Decision.After(time.Since(start)), false
}

// policyChanged reports whether the call is no longer governed by the profile that decided it.
// Every reload, override and entry makes a new profile, so each of them shows here.
func (p *Permit) policyChanged() bool {
	current, _ := p.engine.Policy().Profile(p.Call.Tenant, p.Call.Plan)
	return current != p.route.Profile
}

// outerHoldsAnything reports whether a limiter further out has given the call places, which it would keep while it was held.
func outerHoldsAnything(ctx context.Context) bool {
	for outer := range Permits(ctx) {
		if outer.holdsAnything() {
			return true
		}
	}
	return false
}

// Repeater returns a function that gives p's refusal again, without asking the store, or nil once it may no
// longer be true. There is no such function if the same call might fare better: a place may come free at
// any moment, an anonymous call may be anyone's, and so may one that another call has made.
func (p *Permit) Repeater(ctx context.Context) func(context.Context) error {
	stands := p.Decision.Reason == decision.Rate || p.Decision.Reason.Permanent()
	if !stands || p.Call.Tenant == "" || PermitOf(ctx) != nil {
		return nil
	}
	// The copy keeps neither the call's context nor its request alive.
	refused := &Permit{Admission: Admission{Call: p.Call, Decision: p.Decision, route: p.route}, engine: p.engine}
	decided := time.Now()
	return func(ctx context.Context) error { return refused.repeat(ctx, time.Since(decided)) }
}

func (p *Permit) repeat(ctx context.Context, age time.Duration) error {
	if age >= p.Decision.RetryAfter || p.policyChanged() {
		return nil
	}
	e, d := p.engine, p.Decision.After(age)
	e.Holds.Count(p.Call.Tenant, p.Call.Address, nil) // The flood goes on, though the interceptor sees little of it.
	e.Events.Repeated.Add(1)
	record := e.records.Open(p.Call.Tenant)
	e.reportCall(ctx, &record, e.Now(), &p.Call, p.route.Profile, &d)
	return e.Refusals.Refusal(&d).Unwrap()
}
