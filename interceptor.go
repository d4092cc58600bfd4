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
		d, release, err := l.Admit(ctx, l.Identify(ctx, info.FullMethod, req))
		defer release()
		if !d.Allowed {
			trailer, err := l.refuse(ctx, d, err, true)
			_ = grpc.SetTrailer(ctx, trailer) // This fails only if the call has ended.
			return nil, err
		}

		call := l.newCallContext(ctx, info, &d)
		resp, err := handler(call, req)
		md := call.metadata()
		if err != nil {
			md = l.trailerFor(ctx, err, md, true)
		}
		if md != nil && (err != nil || grpc.SetHeader(ctx, md) != nil) {
			_ = grpc.SetTrailer(ctx, md)
		}
		return resp, err
	}
}

// A callContext is the context of a call that an interceptor has let through.
//
// Metadata appends, so if several limiters are chained, only the outermost may
// write it. The others give it their budget if that is the tighter one.
type callContext struct {
	context.Context
	// rpc is the interceptor's info, which all the interceptors of one RPC share.
	rpc    any
	budget budgetHeaders
}

type callContextKey struct{}

func (c *callContext) Value(key any) any {
	if key == (callContextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func (l *Limiter) newCallContext(ctx context.Context, rpc any, d *Decision) *callContext {
	c := &callContext{Context: ctx, rpc: rpc}
	writer := c
	for outer := callContextOf(ctx); outer != nil && outer.rpc == rpc; outer = callContextOf(outer.Context) {
		writer = outer
	}
	if l.hasHeaders(d) && (!writer.budget.set || d.Remaining < writer.budget.remaining) {
		writer.budget.fill(d)
	}
	return c
}

func callContextOf(ctx context.Context) *callContext {
	c, _ := ctx.Value(callContextKey{}).(*callContext)
	return c
}

// metadata returns the x-ratelimit-* values that this interceptor is to write, or nil.
func (c *callContext) metadata() metadata.MD { return c.budget.metadata() }

// refuse returns how to end a call that was not allowed.
func (l *Limiter) refuse(ctx context.Context, d Decision, ctxErr error, replayable bool) (metadata.MD, error) {
	if d.Outcome != OutcomeDenied {
		return nil, status.FromContextError(ctxErr).Err()
	}
	return l.refusalTrailer(ctx, d, replayable), &wire.Refusal{Status: status.Convert(d.Err()), Announced: true}
}

// trailerFor returns the trailer for a handler's error: md, unless the error is
// itself a refusal made in this process, whose values then take its place.
func (l *Limiter) trailerFor(ctx context.Context, err error, md metadata.MD, replayable bool) metadata.MD {
	refusal, ok := errors.AsType[*wire.Refusal](err)
	switch {
	case !ok:
		return md
	case refusal.Announced:
		return nil
	}
	d, _ := FromError(refusal)
	return l.refusalTrailer(ctx, d, replayable)
}
