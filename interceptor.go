package tenantlimit

import (
	"context"
	"errors"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/hold"
	"github.com/tenantlimit/tenantlimit/internal/patterncheck"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// Any header stops a stock client from retrying, whatever the error. So both
// interceptors send headers only with a success, and trailers otherwise.

// UnaryServerInterceptor limits unary calls. Chain it after authentication.
// If it is chained twice, a call is still charged once.
func (l *Limiter) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		outermost, seen := l.chainOf(ctx, info)
		if seen {
			return handler(ctx, req)
		}
		p := &engine.Permit{RPC: info}
		l.identify(ctx, info.FullMethod, req, &p.Call)
		err := l.admitRPC(ctx, p, outermost)
		defer p.Release()
		if !p.Decision.Allowed {
			trailer, err := l.refuseCall(ctx, p, req, err)
			_ = grpc.SetTrailer(ctx, trailer) // This fails only if the call has ended.
			return nil, err
		}

		resp, err := handler(p.Context(), req)
		md := budgetMetadata(p)
		if err != nil {
			md = l.trailerFor(p, err, md, outermost != nil, true)
		}
		if md != nil && (err != nil || grpc.SetHeader(ctx, md) != nil) {
			_ = grpc.SetTrailer(ctx, md)
		}
		return resp, err
	}
}

// CheckMethods finds mistakes in the policy's patterns. Call it at start-up, once the services are
// registered. The error has a line for each pattern that matches no method of any of the servers,
// with the nearest method. It covers rules, costs, exempt, capacity and pools, as they are at that moment.
//
// HTTP paths are left out. A pattern is taken to be for gRPC if it starts with a name
// like package.Service, or with one that is close to a registered service's.
func (l *Limiter) CheckMethods(servers ...*grpc.Server) error {
	var methods []string
	for _, server := range servers {
		for service, info := range server.GetServiceInfo() {
			for _, method := range info.Methods {
				methods = append(methods, "/"+service+"/"+method.Name)
			}
		}
	}
	return patterncheck.Check(l.engine.Policy().Methods.Patterns(), methods)
}

// chainOf looks at the interceptors further out on the same RPC, which share its info. It returns the Permit
// of the outermost limiter, or nil. seen says that l is among them, and so has charged the call already.
func (l *Limiter) chainOf(ctx context.Context, info any) (outermost *engine.Permit, seen bool) {
	for outer := range engine.Permits(ctx) {
		if outer.RPC != info {
			break
		}
		outermost = outer
		seen = seen || outer.Engine() == l.engine
	}
	return outermost, seen
}

// admitRPC decides p's call. Metadata appends, so of several limiters only the outermost
// may write it. The others give it their budget if that is the tighter one.
func (l *Limiter) admitRPC(ctx context.Context, p, outermost *engine.Permit) error {
	l.engine.NoteConnection(ctx, &p.Call, nil) // This may end holds, so it comes before any wait for a place.
	err := l.engine.Acquire(ctx, p, nil)
	d := &p.Decision
	l.addLogFields(ctx, p.Call.Tenant, d)
	if !d.Allowed || !l.engine.Headers() || !wire.HasBudget(d) {
		return err
	}
	if outermost == nil {
		p.Announced = p
	} else if other := outermost.Announced; other == nil || d.Standing().TighterThan(other.Decision.Standing()) {
		outermost.Announced = p
	}
	return err
}

// budgetMetadata returns what p's limiter is to tell the client of an admitted call, or nil.
func budgetMetadata(p *engine.Permit) metadata.MD {
	if p.Announced == nil {
		return nil
	}
	return wire.Metadata(&p.Announced.Decision, p.Announced.UnixNano(), true)
}

// refuseCall returns how to end a call that was not admitted. It first holds a refusal. If
// holding cannot help, the refusal goes to package taplimit, if the server has that.
func (l *Limiter) refuseCall(ctx context.Context, p *engine.Permit, req any, cause error) (metadata.MD, error) {
	if p.Decision.Outcome != decision.Denied {
		return nil, wire.Undecided(cause)
	}
	tap, _ := ctx.Value(wire.TapKey{Limiter: l}).(wire.Tap)
	d, unheldFlood := p.HoldRefusal(ctx, req, tap != nil)
	if unheldFlood && tap != nil {
		if repeat := p.Repeater(ctx); repeat != nil {
			_, isStream := req.(hold.Stream)
			tap.Remember(wire.Repeatable{For: d.RetryAfter, SawRequest: !isStream && l.options.callFunc != nil, Repeat: repeat})
		}
	}
	// A hold has taken as much off the waits as it has lasted.
	now := p.UnixNano() + int64(p.Decision.ResetAfter-d.ResetAfter)
	return wire.Trailer(ctx, &d, now, l.engine.Headers(), true), l.engine.Refusals.Err(&d)
}

// trailerFor returns the trailer for a handler's error. That is md, unless the error is itself a refusal made in
// this process, whose values then take its place. A client may retry only a call that is replayable.
func (l *Limiter) trailerFor(p *engine.Permit, err error, md metadata.MD, nested, replayable bool) metadata.MD {
	refusal, ok := errors.AsType[*wire.Refusal](err)
	switch {
	case !ok && !nested && isPassedOn(err):
		return metadata.Join(md, metadata.Pairs(wire.Admitted, "1"))
	case !ok:
		return md
	case refusal.Announced, nested:
		return nil
	}
	return l.lateTrailer(p, new(refusal.Decision()), replayable)
}

// isPassedOn reports whether a handler's error is another server's refusal, which says that no handler ran.
func isPassedOn(err error) bool {
	if status.Code(err) != codes.ResourceExhausted {
		return false
	}
	_, unhandled := wire.Unhandled(err)
	return unhandled
}

// lateTrailer logs a refusal that came after its call was admitted, and returns its trailer.
func (l *Limiter) lateTrailer(p *engine.Permit, d *decision.Decision, replayable bool) metadata.MD {
	l.addLogFields(p.Context(), p.Call.Tenant, d)
	return wire.Trailer(p.Context(), d, time.Now().UnixNano(), l.engine.Headers(), replayable)
}

// addLogFields has go-grpc-middleware's logging interceptor, if there is one
// further out, log a decision that was not a plain admission.
func (l *Limiter) addLogFields(ctx context.Context, tenant string, d *decision.Decision) {
	if d.Outcome == decision.Allowed || d.Outcome == 0 || logging.ExtractFields(ctx) == nil {
		return
	}
	var fields logging.Fields
	for _, a := range l.engine.Attributes(tenant, d) {
		fields = append(fields, string(a.Key), a.Value.AsInterface())
	}
	logging.AddFields(ctx, fields)
}
