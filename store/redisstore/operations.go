package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/store"
)

func newCall(op op, group string, counters []store.Counter, results []store.Result) call {
	return call{op: op, id: identify(group, counters), group: group, counters: counters, results: results}
}

// validate checks the counters. An overdraft or a grant may cost more than its limit.
func (c *call) validate() error {
	for _, counter := range c.counters {
		if (c.op == opOverdraw || c.op == opGrant) && counter.Cost <= store.MaxLimit {
			counter.Cost = min(counter.Cost, counter.Limit)
		}
		if err := counter.Validate(); err != nil {
			return err
		}
		if c.op == opTake && counter.Kind == store.InFlight && counter.Lease == 0 {
			return fmt.Errorf("redisstore: counter %q counts calls in flight, and needs a lease", counter.Name)
		}
	}
	return nil
}

// Take implements [store.Store]. When this node refuses a call without asking Redis, it may know only some of
// the call's counters. It reports the others as unused.
func (s *Store) Take(ctx context.Context, group string, counters []store.Counter, results []store.Result) (err error) {
	c := newCall(opTake, group, counters, results[:len(counters)])
	if !s.advancing || !s.advances.spend(&c, s.generation(c.id).Load(), s.now()) {
		err = s.ask(ctx, c)
	}
	for i := range counters {
		if !counters[i].Refundable {
			results[i].Receipt = store.Receipt{}
		}
	}
	return err
}

// Peek implements [store.Store]. It always asks Redis.
func (s *Store) Peek(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	return s.ask(ctx, newCall(opPeek, group, counters, results[:len(counters)]))
}

// Estimate is like [Store.Peek], but may be answered from the last second's replies. A limiter
// uses it for a call that it refuses in any case, so that a flood of those does not reach Redis.
func (s *Store) Estimate(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	return s.ask(ctx, newCall(opSnapshot, group, counters, results[:len(counters)]))
}

// Overdraw implements [store.Adjuster]. Once it is queued, the charge is sent
// even if ctx ends.
func (s *Store) Overdraw(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	c := newCall(opOverdraw, group, counters, results[:len(counters)])
	err := s.ask(ctx, c)
	if err == nil && s.advancing && slices.ContainsFunc(c.results, func(r store.Result) bool { return !r.Allowed }) {
		// A tenant in debt should not go on spending this node's advances.
		s.generation(c.id).Add(1)
	}
	return err
}

// Refund implements [store.Adjuster].
func (s *Store) Refund(ctx context.Context, group string, counters []store.Counter, receipts []store.Receipt) error {
	c := newCall(opRefund, group, counters, nil)
	c.receipts = receipts[:len(counters)]
	if !slices.ContainsFunc(c.receipts, func(r store.Receipt) bool { return r.Generation < 0 }) {
		return s.ask(ctx, c)
	}
	if s.fallback == nil {
		return nil
	}
	own := slices.Clone(c.receipts)
	for i := range own {
		own[i].Generation = -own[i].Generation
	}
	return s.fallback.Refund(ctx, group, counters, own)
}

// Reset implements [store.Store]. Other nodes may repeat a refusal, or spend units
// taken in advance, for up to a second more.
func (s *Store) Reset(ctx context.Context, group string, counters []store.Counter) error {
	if len(counters) == 0 {
		return nil
	}
	if s.fallback != nil {
		if err := s.fallback.Reset(ctx, group, counters); err != nil {
			return err
		}
	}
	var errs []error
	for op, ofKind := range map[op][]store.Counter{
		opReset:      slices.DeleteFunc(slices.Clone(counters), isQuota),
		opResetQuota: slices.DeleteFunc(slices.Clone(counters), func(c store.Counter) bool { return !isQuota(c) }),
	} {
		if len(ofKind) > 0 {
			errs = append(errs, s.shardFor(group).do(ctx, new(newCall(op, group, ofKind, nil))))
		}
	}
	id := identify(group, counters)
	s.generation(id).Add(1)
	s.refusals.forget(newRequestKey(s.prefix, id, group, counters))
	return errors.Join(errs...)
}

// ask has Redis answer a call, unless this node knows the answer.
func (s *Store) ask(ctx context.Context, c call) error {
	if err := c.validate(); err != nil || len(c.counters) == 0 {
		return err
	}
	if c.op != opRefund {
		s.abandoned.Wait(ctx, c.group, 0)
	}
	if s.refusals.answer(s.now(), false, &c) {
		return nil
	}
	err := s.shardFor(c.group).do(ctx, &c)
	if err == nil {
		return nil
	}
	callerLeft := ctx.Err() != nil
	if !callerLeft {
		err = s.answerAlone(ctx, &c, err)
	}
	if c.sent && (callerLeft || failopen.Answered(err) && c.refused()) {
		s.endLeasesOf(&c)
	}
	return err
}

// answerAlone answers a call without Redis after a fault: from the snapshots if they can, and otherwise from
// any fallback.
func (s *Store) answerAlone(ctx context.Context, c *call, fault error) error {
	if s.refusals.answer(s.now(), true, c) {
		return nil
	}
	clear(c.results)
	return s.fallBack(ctx, c, fault)
}

func (c *call) refused() bool {
	for i, r := range c.results {
		if !r.Allowed && !c.counters[i].Shadow {
			return true
		}
	}
	return false
}

// fallBack answers a call from this node's memory after a fault, if that was asked for.
func (s *Store) fallBack(ctx context.Context, c *call, fault error) (err error) {
	switch {
	case s.fallback == nil || c.op == opRefund:
		return fault
	case c.op == opTake:
		err = s.fallback.Take(ctx, c.group, c.counters, c.results)
	case c.op == opOverdraw:
		err = s.fallback.Overdraw(ctx, c.group, c.counters, c.results)
	default:
		err = s.fallback.Peek(ctx, c.group, c.counters, c.results)
	}
	if err != nil {
		return errors.Join(fault, err)
	}
	// The fallback's receipts get a negative generation, so that they cannot be mistaken for Redis's.
	for i := range c.results {
		c.results[i].Receipt.Generation = -c.results[i].Receipt.Generation
	}
	return fmt.Errorf("%w: %w", store.ErrDegraded, fault)
}
