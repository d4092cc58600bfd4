package tenantlimit

import (
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/hold"
)

// StreamServerInterceptor limits streams, which are charged when they open.
// Messages that they receive are charged to the policy's messages budget. Chain
// it after authentication. A stream whose tenant is blocked ends at its next message, in either direction.
//
// A refused message ends the stream, whatever the handler does with the error. Paced streams
// see a change of policy in turn, the first within 250 ms, and go on while the store fails.
func (l *Limiter) StreamServerInterceptor() grpc.StreamServerInterceptor {
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx := ss.Context()
		c := l.Identify(ctx, info.FullMethod, nil)
		c.Stream = true
		call, err := l.intercept(ctx, info, c)
		defer call.permit.Release()
		if !call.permit.decision.Allowed {
			trailer, err := l.refuseCall(ctx, call.permit, hold.Stream{ServerStream: ss, Info: info}, err)
			ss.SetTrailer(trailer)
			return err
		}

		s := &stream{ServerStream: ss, call: call}
		s.sendsMany = info.IsServerStream
		if info.IsClientStream {
			s.messages = &messageLimiter{limiter: l, call: c}
		}
		err = handler(srv, s)
		if d := s.refusal.Load(); d != nil {
			// A refused message ends the stream, whatever the handler made of it.
			l.addLogFields(ctx, c.Tenant, d)
			trailer, err := l.refuse(ctx, *d, nil, false)
			ss.SetTrailer(trailer)
			return err
		}
		if err == nil {
			s.offerHeader()
		}
		ss.SetTrailer(l.trailerFor(call, err, s.unsent(), !info.IsClientStream))
		return err
	}
}

// A stream adds the budget's metadata to the headers, as late as it can, and
// charges for the messages that it receives.
type stream struct {
	grpc.ServerStream
	call *rpcCall

	offer sync.Once
	late  metadata.MD // This is the metadata, if it missed the headers.

	messages  *messageLimiter // It is nil if the client sends only one message.
	sendsMany bool
	refusal   atomic.Pointer[Decision]
}

func (s *stream) Context() context.Context { return s.call }

// RecvMsg charges once a message has come, so that the end of the stream, and
// waiting for a quiet client, cost nothing.
func (s *stream) RecvMsg(m any) error {
	if d := s.refusal.Load(); d != nil {
		return d.Err()
	}
	if err := s.ServerStream.RecvMsg(m); err != nil || s.messages == nil {
		return err
	}
	refusal, err := s.messages.admit(s.Context())
	if refusal != nil {
		s.refusal.Store(refusal)
	}
	return err
}

func (s *stream) SendHeader(md metadata.MD) error {
	s.offerHeader()
	return s.ServerStream.SendHeader(md)
}

// SendMsg ends a stream whose tenant has been blocked since it opened. The only reply
// of a call is sent all the same, as a unary call's is: its work has been done.
func (s *stream) SendMsg(m any) error {
	if s.sendsMany {
		if err := s.checkBlock(); err != nil {
			return err
		}
	}
	s.offerHeader()
	return s.ServerStream.SendMsg(m)
}

func (s *stream) checkBlock() error {
	l, c := s.call.permit.account.limiter, &s.call.permit.account.call
	var r resolution
	l.resolve(c, &r)
	blocks := r.budgets(c, forSend, new(scratch))
	if len(blocks.counters) == 0 {
		return nil
	}
	d := new(Decision)
	_ = l.decide(s.call, failopen.Take, c.Tenant, &blocks, d) // A block needs no store.
	if s.refusal.CompareAndSwap(nil, d) {
		l.report(s.call, c, r.profile.Plan, d)
	}
	return d.Err()
}

// offerHeader tries once. It is too late if the handler has used grpc.SendHeader.
func (s *stream) offerHeader() {
	s.offer.Do(func() {
		if md := s.call.headers.metadata(); md != nil && s.SetHeader(md) != nil {
			s.late = md
		}
	})
}

// unsent returns the metadata that has not gone into the headers, and now will not.
func (s *stream) unsent() metadata.MD {
	s.offer.Do(func() { s.late = s.call.headers.metadata() })
	return s.late
}
