package gateway

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// DialOptions returns client interceptors that move the limiter's metadata to
// the HTTP response. Calls made outside a mux with [ServeMuxOption] are left as
// they are.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(unary), grpc.WithChainStreamInterceptor(streaming)}
}

func unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	resp, ok := ctx.Value(responseKey{}).(*response)
	if !ok {
		return invoke(ctx, method, req, reply, cc, opts...)
	}
	var header, trailer metadata.MD
	err := invoke(ctx, method, req, reply, cc, append([]grpc.CallOption{grpc.Header(&header), grpc.Trailer(&trailer)}, opts...)...)
	resp.set(header)
	resp.set(trailer)
	for _, opt := range opts {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			strip(*opt.HeaderAddr)
		case grpc.TrailerCallOption:
			strip(*opt.TrailerAddr)
		}
	}
	return err
}

func streaming(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	cs, err := open(ctx, desc, cc, method, opts...)
	if resp, ok := ctx.Value(responseKey{}).(*response); ok && err == nil {
		return &stream{ClientStream: cs, response: resp, oneReply: !desc.ServerStreams}, nil
	}
	return cs, err
}

// A stream is read by the goroutine that writes the HTTP response.
type stream struct {
	grpc.ClientStream
	response *response
	oneReply bool
	received bool
}

func (s *stream) Header() (metadata.MD, error) {
	md, err := s.ClientStream.Header()
	// A refused stream ends with trailers alone, and has no header.
	if md == nil {
		s.response.set(s.ClientStream.Trailer())
	}
	s.response.set(md)
	strip(md)
	return md, err
}

// RecvMsg catches the trailer of a stream that ends before the HTTP headers go out.
func (s *stream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if !s.received && (err != nil || s.oneReply) {
		s.response.set(s.ClientStream.Trailer())
	}
	s.received = true
	return err
}

func (s *stream) Trailer() metadata.MD {
	md := s.ClientStream.Trailer()
	strip(md)
	return md
}
