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

// Acquire is like [Limiter.Admit], but returns a Permit, through which the work can charge units
// such as tokens. The Permit is never nil. Release it when the work is done.
func (l *Limiter) Acquire(ctx context.Context, c Call) (*Permit, error) {
	p := new(Permit)
	c.copyTo(&p.permit.Call)
	return p, l.engine.Acquire(ctx, &p.permit, nil)
}

// Decision returns the answer to the call.
func (p *Permit) Decision() Decision { return publicDecision(&p.permit.Decision) }

// Release ends the call, so that it stops counting against the capacity and any concurrency cap.
// Unused reserves go back as [Charge] describes. It may be called more than once.
func (p *Permit) Release() { p.permit.Release() }

// ReleasePlace gives back only the call's place in the capacity. It is for a call
// that goes on without keeping the server busy, such as an upgraded connection. The rest of
// the call does not count as its tenant's time in handlers.
func (p *Permit) ReleasePlace() { p.permit.ReleasePlaces() }

// Hold delays a refusal as the policy's Refusals says, and returns the Decision with the delay
// taken off RetryAfter and ResetAfter. It returns any other Decision at once. The interceptors and
// package httplimit hold their refusals; this is for other transports. req is as for
// [Limiter.Identify].
//
// Call it for admitted calls too, before their work: that is how the limiter learns which
// connections are shared. If req is not an *http.Request and ctx has no gRPC peer, the limiter
// cannot tell whether the connection is shared. In that case, call Hold only if delaying this call
// cannot delay another tenant's.
//
// A refusal is not held if a limiter further out has given the call a place, a cap or a lease,
// since the call would keep that all the while.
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
// A charge first uses up the call's reserve, which is the units that were set aside when it was
// admitted. The rest is charged at once, past the limit if need be, and even if the caller has
// gone. Allowed is false once usage is past the limit, so a stream can end with
// [Decision.Err]. When the call ends, what is left of the reserve goes back. Under a rolling
// window, that happens only if the call charged that unit, even with 0. If it never did, the whole
// reserve stays spent. A charge made after the call has ended then counts in place of the reserve.
// Each charge uses the policy that is in force when it is made.
//
// If none of the call's rules has the unit, nothing is charged. Allowed is true after a fault, and
// for a ctx that no limiter has admitted. It is false if n is below 0 or above 10^12.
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
