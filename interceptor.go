package tenantlimit

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// Any header stops a stock client from retrying, whatever the error. So both
// interceptors send headers only with a success, and trailers otherwise.

// UnaryServerInterceptor limits unary calls. Chain it after authentication.
func (l *Limiter) UnaryServerInterceptor() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		call, err := l.intercept(ctx, info, l.Identify(ctx, info.FullMethod, req))
		defer call.permit.Release()
		if !call.permit.decision.Allowed {
			trailer, err := l.refuseCall(ctx, call.permit, req, err)
			_ = grpc.SetTrailer(ctx, trailer) // This fails only if the call has ended.
			return nil, err
		}

		resp, err := handler(call, req)
		md := call.headers.metadata()
		if err != nil {
			md = l.trailerFor(call, err, md, true)
		}
		if md != nil && (err != nil || grpc.SetHeader(ctx, md) != nil) {
			_ = grpc.SetTrailer(ctx, md)
		}
		return resp, err
	}
}

// An rpcCall is an RPC that an interceptor has seen, and its handler's context.
//
// Metadata appends, so if several limiters' interceptors are chained, only the
// outermost may write it. The others give it their budget if that is the tighter
// one. They know each other by the info that one RPC's interceptors share.
type rpcCall struct {
	callContext
	own    Permit // This is where the callContext's permit is kept.
	info   any
	nested bool
	// The headers are those of the tightest decision, which is nil if there are none.
	tightest *Decision
	headers  budgetHeaders
}

// intercept admits an RPC.
func (l *Limiter) intercept(ctx context.Context, info any, c Call) (*rpcCall, error) {
	call := &rpcCall{info: info}
	call.callContext = callContext{Context: ctx, permit: &call.own, rpc: call}
	l.noteConnection(ctx, &c, nil) // This may end holds, so it comes before any wait for a place.
	err := call.permit.acquire(ctx, l, &c)
	d := &call.permit.decision
	l.addLogFields(ctx, c.Tenant, d)

	writer := call
	for outer := callContextOf(ctx); outer != nil && outer.rpc != nil && outer.rpc.info == info; outer = callContextOf(outer.Context) {
		writer, call.nested = outer.rpc, true
	}
	if d.Allowed && l.hasHeaders(d) && (writer.tightest == nil || d.standing().tighterThan(writer.tightest.standing())) {
		writer.tightest = d
		writer.headers.fill(d)
	}
	return call, err
}

// refuse returns how to end a call that was not allowed. A client may retry only a call that is replayable.
func (l *Limiter) refuse(ctx context.Context, d Decision, cause error, replayable bool) (metadata.MD, error) {
	if d.Outcome != OutcomeDenied {
		return nil, wire.Undecided(cause)
	}
	return l.refusalTrailer(ctx, d, replayable), &wire.Refusal{Status: status.Convert(d.Err()), Announced: true}
}

// trailerFor returns the trailer for a handler's error: md, unless the error is
// itself a refusal made in this process, whose values then take its place.
func (l *Limiter) trailerFor(call *rpcCall, err error, md metadata.MD, replayable bool) metadata.MD {
	refusal, ok := errors.AsType[*wire.Refusal](err)
	switch {
	case !ok:
		return md
	case refusal.Announced, call.nested:
		return nil
	}
	d, _ := FromError(refusal)
	l.addLogFields(call, call.permit.account.call.Tenant, &d)
	return l.refusalTrailer(call, d, replayable)
}
