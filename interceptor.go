package tenantlimit

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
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
			_ = grpc.SetTrailer(ctx, trailer) // fails only if the call has ended
			return nil, err
		}

		md := l.Metadata(d)
		resp, err := handler(ctx, req)
		if err != nil {
			md = l.trailerFor(ctx, err, md, true)
		}
		if md != nil && (err != nil || grpc.SetHeader(ctx, md) != nil) {
			_ = grpc.SetTrailer(ctx, md)
		}
		return resp, err
	}
}

// refuse returns how to end a call that was not allowed.
func (l *Limiter) refuse(ctx context.Context, d Decision, ctxErr error, replayable bool) (metadata.MD, error) {
	if d.Outcome != OutcomeDenied {
		return nil, status.FromContextError(ctxErr).Err()
	}
	return l.refusalTrailer(ctx, d, replayable), &announced{status.Convert(d.Err())}
}

// trailerFor returns the trailer for a handler's error: md, unless the error is
// itself a refusal, whose values then take its place.
func (l *Limiter) trailerFor(ctx context.Context, err error, md metadata.MD, replayable bool) metadata.MD {
	if _, ok := errors.AsType[*announced](err); ok {
		return nil
	}
	if d, ok := FromError(err); ok {
		return l.refusalTrailer(ctx, d, replayable)
	}
	return md
}

// announced is a refusal whose trailer is taken care of. Metadata appends, so a
// second Limiter further out in the chain must not write it again.
type announced struct{ status *status.Status }

func (e *announced) Error() string              { return e.status.String() }
func (e *announced) GRPCStatus() *status.Status { return e.status }
