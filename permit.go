package tenantlimit

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// A Permit is a call's admission, from [Limiter.Acquire] until the work is done.
// It is safe for concurrent use.
type Permit struct{ permit engine.Permit }

// Acquire is [Limiter.Admit] with a handle, for a transport whose work is charged
// in units. The Permit is never nil. Release it when the work is done.
func (l *Limiter) Acquire(ctx context.Context, c Call) (*Permit, error) {
	p := new(Permit)
	c.copyTo(&p.permit.Call)
	return p, l.engine.Acquire(ctx, &p.permit)
}

// Decision returns the answer to the call.
func (p *Permit) Decision() Decision { return publicDecision(&p.permit.Decision) }

// Release gives back the call's places, and what it did not use of its reserves.
// It may be called more than once.
func (p *Permit) Release() { p.permit.Release() }

// ReleasePlace gives back only the call's place in the capacity. It is for a call
// that goes on without keeping the server busy, such as an upgraded connection. The rest of
// the call does not count as its tenant's time in handlers.
func (p *Permit) ReleasePlace() { p.permit.ReleasePlaces() }

// Hold delays a refusal as the policy's Refusals says, and returns the Decision with what is then
// left of its waits. It returns any other Decision at once. The interceptors and package httplimit
// hold their refusals; this is for other transports. req is as for [Limiter.Identify].
//
// Call it for admitted calls too, before their work: that is how the limiter learns which
// connections are shared. If req is not an *http.Request and ctx has no gRPC peer, the limiter
// sees no connection. Then call it only where a held call can delay no other tenant.
func (p *Permit) Hold(ctx context.Context, req any) Decision {
	return publicDecision(new(p.permit.Hold(ctx, req)))
}

// Charge is [Charge] for this call. If the call was not allowed, it charges
// nothing and returns the call's own Decision.
func (p *Permit) Charge(ctx context.Context, unit string, n int64) (d Decision, err error) {
	var decided decision.Decision
	err = p.permit.Charge(ctx, unit, n, &decided)
	d.copyFrom(&decided)
	return d, err
}

// ContextWithPermit returns a context in which [Charge] charges p. The
// interceptors give one to their handlers; this is for other transports.
func ContextWithPermit(ctx context.Context, p *Permit) context.Context {
	return engine.ContextWith(ctx, &p.permit)
}

// Charge reports that the call that ctx belongs to has used n more of a unit, such
// as tokens. A handler may call it as often as it likes.
//
// A charge draws on the call's reserve first. The rest is charged at once, past
// the limit if need be, and even if the caller has gone. The Decision stops
// allowing once the budget is overdrawn, so a stream can end with [Decision.Err].
// When the call ends, what is left of the reserve goes back. Over a rolling window
// it does so only if there was a charge in that unit, even one of 0. Otherwise it stays,
// until a late charge takes its place. A charge meets the policy as it is at that moment.
//
// A unit that no rule of the call has is not charged. A fault comes with a
// Decision that allows, and so does a ctx that no limiter has admitted. A charge
// below 0 or above 10^12 comes with one that does not.
//
// A unit that no rule of the whole policy has is logged once.
func Charge(ctx context.Context, unit string, n int64) (d Decision, err error) {
	decided, err := engine.Charge(ctx, unit, n)
	return publicDecision(&decided), err
}

// Metadata returns the retry-after and x-ratelimit-* values for a decision just
// made, or nil if there are none. The interceptors send them; this is for other
// transports.
func (l *Limiter) Metadata(d Decision) metadata.MD {
	return wire.Metadata(d.internal(), time.Now().UnixNano(), l.engine.Headers())
}

// SetHeaders sets the values of [Limiter.Metadata] in an HTTP response's header.
func (l *Limiter) SetHeaders(header http.Header, d Decision) {
	wire.SetHeaders(header, d.internal(), time.Now().UnixNano(), l.engine.Headers())
}
