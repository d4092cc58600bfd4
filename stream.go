package tenantlimit

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/store"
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
			s.messages = &messageLimiter{limiter: l, call: call}
		}
		err = handler(srv, s)
		if d := s.refusal.Load(); d != nil {
			// A refused message ends the stream, whatever the handler made of it.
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

	messages *messageLimiter // It is nil if the client sends only one message.
	refusal  atomic.Pointer[Decision]
}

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

// pacingCheck is the longest that a paced stream goes without seeing a change
// of policy.
const pacingCheck = 250 * time.Millisecond

// A messageLimiter charges the messages of one stream. gRPC has one goroutine receive
// at a time.
type messageLimiter struct {
	limiter *Limiter
	call    Call

	table    *compiled.Table // The fields below were worked out from this version.
	profile  *compiled.Profile
	counters []store.Counter
}

// admit returns once a message may be handled, or with the status that ends the
// stream. While it waits nothing is read, so flow control slows the sender.
func (m *messageLimiter) admit(ctx context.Context) (refusal *Decision, err error) {
	l := m.limiter
	for waited := false; ; waited = true {
		m.followPolicy()
		var d Decision
		err := l.decide(ctx, failopen.Take, m.call.Tenant, m.counters, &d)
		if d.Outcome == 0 {
			return nil, status.FromContextError(err).Err()
		}
		switch {
		case d.Outcome == OutcomeAllowed:
			return nil, nil
		case d.Allowed:
			l.count(m.call.Tenant, m.profile, &d)
			return nil, nil
		case m.profile.RefuseMessages || d.Reason.permanent():
			l.count(m.call.Tenant, m.profile, &d)
			return new(d), d.Err()
		case !waited:
			l.paced.Add(1)
		}
		select {
		case <-time.After(min(d.RetryAfter, pacingCheck)):
		case <-ctx.Done():
			return nil, status.FromContextError(ctx.Err()).Err()
		}
	}
}

func (m *messageLimiter) followPolicy() {
	table := m.limiter.table.Load()
	if table == m.table {
		return
	}
	m.table, m.counters = table, nil
	method := table.Methods.Find(m.call.Method)
	if method.Exempt {
		return
	}
	m.profile, _ = table.Profile(m.call.Tenant, m.call.Plan)

	// A stream that would now be blocked from opening ends at its next message.
	opening := m.profile.AppendCounters(nil, &compiled.Call{Method: method, Cost: 1})
	blocks := slices.DeleteFunc(opening, func(c store.Counter) bool { return c.Limit > 0 || c.Shadow })
	m.counters = slices.Concat(blocks, m.profile.Messages.Counters)
}
