package engine

import (
	"context"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
)

const (
	// pacingCheck is the longest that a paced stream goes without seeing a change of policy.
	pacingCheck = 250 * time.Millisecond
	// failingTurns is how many of a tenant's waiting streams ask at once while the store is failing. In single
	// file each would wait out the others' timeouts, and if all asked, thousands would fall on a struggling store.
	failingTurns = 64
)

// A Direction is one way of an open stream. It follows the policy as messages pass. One goroutine uses it at a time.
type Direction struct {
	permit *Permit

	// These are as of one version of the policy.
	version  compiled.Version
	route    *compiled.Route
	blocked  *decision.Decision // It is nil unless the call would now be blocked.
	messages claims
	canWait  bool
}

// Direction returns one way of p's stream.
func (p *Permit) Direction() *Direction { return &Direction{permit: p} }

func (s *Direction) followPolicy() {
	e, call := s.permit.engine, &s.permit.Call
	table := e.Policy()
	version := table.Version()
	if version == s.version {
		return
	}
	s.version = version
	s.route, _ = call.route(table)

	cs := &s.messages
	cs.engine, cs.group, cs.record = e, call.Tenant, e.records.Open(call.Tenant)
	cs.list = cs.list[:0]
	cs.bind(call, s.route.Profile, s.route.Budgets, 1)
	s.blocked = cs.block()

	cs.list = nil // A stream may last for days, so it keeps no more claims than it needs.
	cs.bind(call, s.route.Profile, s.route.Messages, 1)
	s.canWait = len(cs.list) > 0 && s.blocked == nil && !s.route.Profile.RefuseMessages
	for i := range cs.list {
		step := cs.list[i].step
		s.canWait = s.canWait && step.InStore && !step.Counter.Shadow
	}
}

// block returns the refusal of the claims that block a call and are enforced, or nil if there are none.
func (cs *claims) block() *decision.Decision {
	d := decision.Decision{Allowed: true, Outcome: decision.Allowed}
	for i := range cs.list {
		if c := &cs.list[i]; c.step.Kind == compiled.Block && !c.Spec.Shadow {
			d.Merge(new(c.neverFits()))
		}
	}
	if d.Allowed {
		return nil
	}
	return new(d)
}

// Blocked returns the refusal of a stream whose tenant has been blocked since it opened, or nil.
func (s *Direction) Blocked() *decision.Decision {
	s.followPolicy()
	return s.blocked
}

// Report tells the metrics of a decision on one of the stream's messages.
func (s *Direction) Report(ctx context.Context, d *decision.Decision) {
	e := s.permit.engine
	record := e.records.Open(s.permit.Call.Tenant)
	e.report(ctx, &record, e.Now(), &s.permit.Call, s.route.Profile, d)
}

// Receive charges a message that has come, and fills in d, which starts empty. It may wait for the budget, and while it does nothing
// is read, so flow control slows the sender. If ctx ends first, no decision is made.
func (s *Direction) Receive(ctx context.Context, d *decision.Decision) {
	e := s.permit.engine
	s.followPolicy()
	// A message may not overtake those that are waiting already.
	waits := s.canWait && e.pacing.Waiting(s.permit.Call.Tenant)
	if !waits {
		_ = s.take(ctx, d) // The Decision says all that matters here.
		waits = s.mustWait(d)
	}
	if waits {
		e.Events.Paced.Add(1)
		s.takeInTurn(ctx, d)
	}

	if d.Made() && d.Outcome != decision.Allowed {
		s.Report(ctx, d)
	}
	for i := range s.messages.list {
		if d.Allowed {
			s.messages.recordUsage(&s.messages.list[i], 1)
		}
	}
}

func (s *Direction) take(ctx context.Context, d *decision.Decision) (err error) {
	if s.blocked != nil {
		*d = *s.blocked
		return nil
	}
	cs := &s.messages
	defer cs.failOpenOnPanic(d, &err)
	if len(cs.list) > 0 {
		cs.now = cs.engine.Now()
	}
	err = cs.decide(ctx, failopen.Take, d)
	if to, ok := s.permit.flight.counts(); ok {
		cs.countPeaks(to, d)
	}
	return err
}

func (s *Direction) mustWait(d *decision.Decision) bool {
	return d.Outcome == decision.Denied && d.Reason == decision.Rate && !s.route.Profile.RefuseMessages
}

// takeInTurn is take, repeated in the tenant's queue for as long as the message must wait.
func (s *Direction) takeInTurn(ctx context.Context, d *decision.Decision) {
	*d = decision.Decision{}
	ticket := s.permit.engine.pacing.Join(s.permit.Call.Tenant)
	defer func() { ticket.Leave(roomAfter(d)) }()
	for first := false; first || ticket.Wait(ctx) == nil; {
		s.followPolicy()
		_ = s.take(ctx, d)
		if !s.mustWait(d) {
			return
		}
		wait := min(d.RetryAfter, pacingCheck)
		*d = decision.Decision{}
		first = ticket.Yield()
		if !first {
			continue
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

// roomAfter returns how many waiting streams may ask after d.
func roomAfter(d *decision.Decision) int64 {
	if d.Outcome == decision.FailedOpen {
		return failingTurns
	}
	return d.Remaining
}
