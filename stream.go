package tenantlimit

import (
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// StreamServerInterceptor limits streams, which are charged when they open.
// Messages that they receive are charged to the policy's messages budget. Chain
// it after authentication.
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
		if info.IsClientStream {
			s.inbox = &inbox{limiter: l, call: call}
		}
		err = handler(srv, s)
		if d := s.refusal.Load(); d != nil { // whatever the handler made of it
			trailer, err := l.refuse(ctx, *d, nil, false)
			ss.SetTrailer(trailer)
			return err
		}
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

// A stream adds the budget's metadata to the headers, as late as it can, and
// charges for the messages that it receives.
type stream struct {
	grpc.ServerStream
	md                metadata.MD
	offered, inHeader atomic.Bool

	inbox   *inbox // nil if the client sends only one message
	refusal atomic.Pointer[Decision]
}

// RecvMsg charges once a message has come, so that the end of the stream, and
// waiting for a quiet client, cost nothing.
func (s *stream) RecvMsg(m any) error {
	if d := s.refusal.Load(); d != nil {
		return d.Err()
	}
	if err := s.ServerStream.RecvMsg(m); err != nil || s.inbox == nil {
		return err
	}
	refusal, err := s.inbox.admit(s.Context())
	if refusal != nil {
		s.refusal.Store(refusal)
	}
	return err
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
