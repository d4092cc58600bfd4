package tenantlimit

import (
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// StreamServerInterceptor limits streams, which are charged when they open.
// Chain it after authentication.
func (l *Limiter) StreamServerInterceptor() grpc.StreamServerInterceptor {
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx := ss.Context()
		call := l.Identify(ctx, info.FullMethod, nil)
		d, release, err := l.Admit(ctx, call)
		defer release()
		if !d.Allowed {
			trailer, err := l.refuse(ctx, d, err, true)
			ss.SetTrailer(trailer)
			return err
		}

		s := &stream{ServerStream: ss, md: l.Metadata(d)}
		err = handler(srv, s)
		if err == nil {
			s.offerHeader()
		}
		trailer := s.md
		if s.inHeader.Load() {
			trailer = nil
		}
		ss.SetTrailer(l.trailerFor(ctx, err, trailer, !info.IsClientStream))
		return err
	}
}

// A stream adds the budget's metadata to the headers, as late as it can.
type stream struct {
	grpc.ServerStream
	md                metadata.MD
	offered, inHeader atomic.Bool
}

func (s *stream) SendHeader(md metadata.MD) error {
	s.offerHeader()
	return s.ServerStream.SendHeader(md)
}

func (s *stream) SendMsg(m any) error {
	s.offerHeader()
	return s.ServerStream.SendMsg(m)
}

// offerHeader tries once. It is too late if the handler has used grpc.SendHeader.
func (s *stream) offerHeader() {
	if s.md != nil && !s.offered.Load() && !s.offered.Swap(true) {
		s.inHeader.Store(s.SetHeader(s.md) == nil)
	}
}
