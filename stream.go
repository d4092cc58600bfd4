package tenantlimit

import (
	"context"
	"slices"
	"sync"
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
		c := l.Identify(ctx, info.FullMethod, nil)
		c.Stream = true
		call, err := l.intercept(ctx, info, c)
		defer call.permit.Release()
		if !call.permit.decision.Allowed {
			trailer, err := l.refuse(ctx, call.permit.decision, err, true)
			ss.SetTrailer(trailer)
			return err
		}

		s := &stream{ServerStream: ss, call: call}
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

	messages *messageLimiter // It is nil if the client sends only one message.
	refusal  atomic.Pointer[Decision]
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

func (s *stream) SendMsg(m any) error {
	s.offerHeader()
	return s.ServerStream.SendMsg(m)
}

// offerHeader tries once. It is too late if the handler has used grpc.SendHeader.
func (s *stream) offerHeader() {
	s.offer.Do(func() {
		if md := s.call.budget.metadata(); md != nil && s.SetHeader(md) != nil {
			s.late = md
		}
	})
}

// unsent returns the metadata that has not gone into the headers, and now will not.
func (s *stream) unsent() metadata.MD {
	s.offer.Do(func() { s.late = s.call.budget.metadata() })
	return s.late
}

// pacingCheck is the longest that a paced stream goes without seeing a change
// of policy.
const pacingCheck = 250 * time.Millisecond

// A messageLimiter charges the messages of one stream. gRPC has one goroutine receive
// at a time.
type messageLimiter struct {
	limiter *Limiter
	call    Call

	// The counters were worked out from this method and profile.
	method   *compiled.Method
	profile  *compiled.Profile
	counters []store.Counter
}

// admit returns once a message may be handled, or with the status that ends the
// stream. While it waits nothing is read, so flow control slows the sender.
func (m *messageLimiter) admit(ctx context.Context) (refusal *Decision, err error) {
	m.followPolicy()
	var d Decision
	// A message may not overtake those that are waiting already.
	waits := m.paces() && m.limiter.pacing.Waiting(m.call.Tenant)
	if !waits {
		d = m.take(ctx)
		waits = m.mustWait(&d)
	}
	if waits {
		m.limiter.paced.Add(1)
		d = m.takeInTurn(ctx)
	}

	if d.Outcome == 0 {
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	if d.Outcome != OutcomeAllowed {
		m.limiter.report(ctx, &m.call, m.profile, &d)
	}
	if !d.Allowed {
		return new(d), d.Err()
	}
	return nil, nil
}

// take charges one message. It makes no decision if ctx has ended.
func (m *messageLimiter) take(ctx context.Context) (d Decision) {
	m.followPolicy()
	results := resultsFor(m.counters, make([]store.Result, stackCounters))
	_ = m.limiter.decide(ctx, failopen.Take, m.call.Tenant, m.counters, results, &d) // The Decision says all that matters here.
	return d
}

// takeInTurn is take, repeated in the tenant's line for as long as the message must wait.
func (m *messageLimiter) takeInTurn(ctx context.Context) (d Decision) {
	ticket := m.limiter.pacing.Join(m.call.Tenant)
	defer func() { ticket.Leave(roomAfter(&d)) }()
	for first := false; first || ticket.Wait(ctx) == nil; {
		d = m.take(ctx)
		if !m.mustWait(&d) {
			return d
		}
		first = ticket.Yield()
		if !first {
			continue
		}
		select {
		case <-time.After(min(d.RetryAfter, pacingCheck)):
		case <-ctx.Done():
			return Decision{}
		}
	}
	return Decision{}
}

// failingTurns is how many of a tenant's waiting streams ask at once while the
// store is failing. In single file each would wait out the others' timeouts, and
// if all asked, one fault would bring thousands down on a store that is struggling.
const failingTurns = 64

// roomAfter returns how many waiting streams may ask after d.
func roomAfter(d *Decision) int64 {
	if d.Outcome == OutcomeFailedOpen {
		return failingTurns
	}
	return d.Remaining
}

// paces reports whether the policy could make this stream wait.
func (m *messageLimiter) paces() bool {
	return len(m.counters) > 0 && m.counters[0].Limit > 0 && !m.counters[0].Shadow && !m.profile.RefuseMessages
}

func (m *messageLimiter) mustWait(d *Decision) bool {
	return d.Outcome == OutcomeDenied && d.Reason == ReasonRate && !m.profile.RefuseMessages
}

func (m *messageLimiter) followPolicy() {
	table := m.limiter.table.Load()
	method := table.Methods.Find(m.call.Method)
	profile, _ := table.Profile(m.call.Tenant, m.call.Plan)
	if method == m.method && profile == m.profile {
		return
	}
	m.method, m.profile, m.counters = method, profile, nil
	if method.Exempt {
		return
	}

	// A stream that would now be blocked from opening ends at its next message.
	opening := m.profile.AppendCounters(nil, &compiled.Call{Method: method, Cost: 1})
	blocks := slices.DeleteFunc(opening, func(c store.Counter) bool { return c.Limit > 0 || c.Shadow })
	m.counters = slices.Concat(blocks, m.profile.Messages.Counters)
}
