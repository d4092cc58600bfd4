package pace

import (
	"context"
	"errors"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// UnaryClientInterceptor paces unary calls. Leave RESOURCE_EXHAUSTED out of the connection's
// retry policy, whose retries the Pacer can neither see nor order.
func (p *Pacer) UnaryClientInterceptor() grpc.UnaryClientInterceptor {
	return func(ctx context.Context, method string, req, resp any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		c := p.newCall(ctx, rpcKey(cc, method))
		ctx = markPaced(ctx)
		for {
			a, err := c.begin(ctx)
			if err != nil {
				return asStatus(err)
			}
			var header, trailer metadata.MD
			watch := []grpc.CallOption{grpc.Header(&header), grpc.Trailer(&trailer)}
			err = invoke(ctx, method, req, resp, cc, slices.Concat(watch, opts)...)
			if again := c.end(a, rpcReply(err, header, trailer)); !again {
				return err
			}
		}
	}
}

// markPaced keeps a call from being refused by package taplimit, whose refusals have
// no trailer, and so cannot be told from those that a handler has passed on.
func markPaced(ctx context.Context) context.Context {
	return metadata.AppendToOutgoingContext(ctx, wire.Paced, "1")
}

func rpcKey(cc *grpc.ClientConn, method string) methodKey {
	if cc == nil {
		return methodKey{name: method}
	}
	return methodKey{server: cc.Target(), name: method}
}

func rpcReply(err error, header, trailer metadata.MD) reply {
	return readReply(err, func(key string) []string { return slices.Concat(header[key], trailer[key]) })
}

// asStatus turns the error of a call that did not get its turn into one that a server could have sent.
// The refusal must not look like one made in this process, or a handler that returns it would invite a retry.
func asStatus(err error) error {
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		return refusal.GRPCStatus().Err()
	}
	return status.FromContextError(err).Err()
}
