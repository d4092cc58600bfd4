package tenantlimit

import (
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/hold"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// StreamServerInterceptor limits streams, which are charged when they open.
// Messages that they receive are charged to the policy's messages budget. Chain
// it after authentication. A stream whose tenant is blocked ends at its next message, in either direction.
//
// A refused message ends the stream, whatever the handler does with the error. A tenant's streams
// that are waiting for the messages budget take turns. The first in the queue sees a change of
// policy within 250 ms, and the others as their turns come. While the store is failing, their
// messages are let through.
func (l *Limiter) StreamServerInterceptor() grpc.StreamServerInterceptor {
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		ctx := ss.Context()
		outermost, seen := l.chainOf(ctx, info)
		if seen {
			return handler(srv, ss)
		}
		p := &engine.Permit{RPC: info}
		l.identify(ctx, info.FullMethod, nil, &p.Call)
		p.Call.Stream = true
		err := l.admitRPC(ctx, p, outermost)
		defer p.Release()
		if !p.Decision.Allowed {
			trailer, err := l.refuseCall(ctx, p, hold.Stream{ServerStream: ss, Info: info}, err)
			ss.SetTrailer(trailer)
			return err
		}

		s := &stream{ServerStream: ss, permit: p}
		if info.IsClientStream {
			s.incoming = p.Direction()
		}
		if info.IsServerStream {
			s.outgoing = p.Direction()
		}
		err = handler(srv, s)
		if d := s.refusal.Load(); d != nil {
			// A refused message ends the stream, whatever the handler made of it.
			ss.SetTrailer(l.lateTrailer(p, d, false))
			return l.engine.Refusals.Err(d)
		}
		if err == nil {
			s.offerHeader()
		}
		ss.SetTrailer(l.trailerFor(p, err, s.unsent(), outermost != nil, !info.IsClientStream))
		return err
	}
}

// A stream adds the budget's metadata to the headers, as late as it can, and
// charges for the messages that it receives.
type stream struct {
	grpc.ServerStream
	permit *engine.Permit

	offer sync.Once
	late  metadata.MD // This is the metadata, if it missed the headers.

	// Each of these is nil if only one message goes that way.
	incoming, outgoing *engine.Direction
	refusal            atomic.Pointer[decision.Decision]
}

func (s *stream) Context() context.Context { return s.permit.Context() }

// RecvMsg charges once a message has come, so that the end of the stream, and
// waiting for a quiet client, cost nothing.
func (s *stream) RecvMsg(m any) error {
	if d := s.refusal.Load(); d != nil {
		return wire.Err(d)
	}
	if err := s.ServerStream.RecvMsg(m); err != nil || s.incoming == nil {
		return err
	}
	var d decision.Decision
	s.incoming.Receive(s.Context(), &d)
	switch {
	case d.Allowed:
		return nil
	case d.Outcome == 0:
		return status.FromContextError(s.Context().Err()).Err()
	}
	refusal := new(d)
	s.refusal.Store(refusal)
	return wire.Err(refusal)
}

func (s *stream) SendHeader(md metadata.MD) error {
	s.offerHeader()
	return s.ServerStream.SendHeader(md)
}

// SendMsg ends a stream whose tenant has been blocked since it opened. The only reply
// of a call is sent all the same, as a unary call's is: its work has been done.
func (s *stream) SendMsg(m any) error {
	if s.outgoing != nil {
		if d := s.outgoing.Blocked(); d != nil {
			if s.refusal.CompareAndSwap(nil, d) {
				s.outgoing.Report(s.Context(), d)
			}
			return wire.Err(d)
		}
	}
	s.offerHeader()
	return s.ServerStream.SendMsg(m)
}

// offerHeader tries once. It is too late if the handler has used grpc.SendHeader.
func (s *stream) offerHeader() {
	s.offer.Do(func() {
		if md := budgetMetadata(s.permit); md != nil && s.SetHeader(md) != nil {
			s.late = md
		}
	})
}

// unsent returns the metadata that has not gone into the headers, and now will not.
func (s *stream) unsent() metadata.MD {
	s.offer.Do(func() { s.late = budgetMetadata(s.permit) })
	return s.late
}
