package engine

import (
	"context"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/store"
)

// This file is all that a call says to the store. The memory store takes claims as they are,
// in the record that the call has found. Any other store is given a copy of each, as a [store.Counter].

// willAsk adds c to the claims that the store is to be asked about.
func (cs *claims) willAsk(c *claim) {
	c.asked = true
	n := len(cs.toAsk)
	if n == cap(cs.toAsk) {
		cs.toAsk = append(cs.toAsk, nil)
	}
	cs.toAsk = cs.toAsk[:n+1]
	update(&cs.toAsk[n], &c.Claim)
}

// ask runs op on the claims in toAsk, and fills in their results. After a fault those are
// empty, unless the memory store was only too full for one of them.
func (cs *claims) ask(ctx context.Context, op failopen.Op) (err error) {
	e := cs.engine
	switch {
	case len(cs.toAsk) == 0:
		return nil
	case !e.inMemory:
		return cs.askStore(ctx, op)
	case op == failopen.Take:
		_, err = e.records.Take(&cs.record, cs.toAsk, cs.now)
	case op == failopen.Overdraw:
		err = e.records.Overdraw(&cs.record, cs.toAsk, cs.now)
	default:
		e.records.Peek(&cs.record, cs.toAsk, cs.now)
	}
	if err != nil {
		return e.Store.Report(err)
	}
	return nil
}

// askStore is ask through the store's public methods.
func (cs *claims) askStore(ctx context.Context, op failopen.Op) error {
	cs.counters, cs.results = cs.counters[:0], cs.results[:0]
	for i := range cs.list {
		if c := &cs.list[i]; cs.isNextToAsk(c) {
			cs.counters = append(cs.counters, c.counter())
			cs.results = append(cs.results, store.Result{})
		}
	}
	if len(cs.counters) == 0 {
		return nil
	}
	err := cs.engine.Store.Do(ctx, op, cs.group, cs.counters, cs.results)
	if !failopen.Answered(err) {
		clear(cs.results)
	}
	for i, c := range cs.toAsk {
		r := &cs.results[i]
		c.Result = memory.Result{
			Allowed: r.Allowed, Remaining: r.Remaining, Overdraft: r.Overdraft, Granted: r.Granted,
			RetryAfter: r.RetryAfter, ResetAfter: r.ResetAfter, Span: r.Span,
			Receipt: memory.Receipt{Generation: r.Receipt.Generation, Stamp: r.Receipt.Stamp},
		}
	}
	return err
}

// isNextToAsk reports whether c is the next of the claims in toAsk to be copied. They are in the order of the list.
func (cs *claims) isNextToAsk(c *claim) bool {
	next := len(cs.counters)
	return next < len(cs.toAsk) && cs.toAsk[next] == &c.Claim
}

// counter returns c as a store's public methods take it.
func (c *claim) counter() store.Counter {
	spec := c.Spec
	return store.Counter{
		Name: spec.StoredName(), Part: string(c.Part), Kind: store.Kind(spec.Kind),
		Limit: spec.Limit, Window: time.Duration(spec.Window), Algorithm: store.Algorithm(spec.Algorithm),
		Period: spec.Period, Calendar: spec.Calendar, Shadow: spec.Shadow, Untrusted: spec.Untrusted,
		Cost: c.Cost, Lease: c.Lease, Refundable: true,
		Reserve: spec.Kind == memory.Rolling && c.step.HasUnit,
	}
}

// span returns the period that the store counted c in, or nil if it has not said.
func (c *claim) span() *store.Span {
	if !c.asked {
		return nil
	}
	return c.Span
}

// refund takes back some of each charge that has a receipt. It is never tried twice.
func (cs *claims) refund(unitsOf func(*claim) int64) {
	e := cs.engine
	defer e.Store.ReportPanic()
	cs.counters, cs.results = cs.counters[:0], cs.results[:0]
	for i := range cs.list {
		c := &cs.list[i]
		units := unitsOf(c)
		switch {
		case units == 0, !c.asked, c.Receipt == memory.Receipt{}:
		case e.inMemory:
			// An old reading of the clock is safe: at worst, units that have expired since are taken out of their own slot.
			e.records.Refund(&cs.record, &c.Claim, units, cs.now)
		default:
			counter := c.counter()
			counter.Cost = units
			counter.Limit = max(counter.Limit, units) // The policy may have changed since the charge.
			cs.counters = append(cs.counters, counter)
			cs.results = append(cs.results, store.Result{Receipt: store.Receipt{Generation: c.Receipt.Generation, Stamp: c.Receipt.Stamp}})
		}
	}
	if len(cs.counters) > 0 {
		e.Store.Refund(cs.group, cs.counters, cs.results)
	}
}

// recordUsage adds units to the record of usage, if c's step is recorded. It does so whatever the store made of them.
func (cs *claims) recordUsage(c *claim, units int64) {
	if c.step.Recorded == 0 || units == 0 || c.key.isTwin || !cs.engine.Store.Records() {
		return
	}
	cs.engine.Store.Record(store.Served{
		Group: cs.group, Name: c.step.Rule.Name, Part: string(c.Part),
		Unit: c.step.Rule.RecordedUnit(), Units: min(units, store.MaxLimit),
		Period: c.step.Recorded, Calendar: c.step.Counter.Calendar, Span: c.span(),
	})
}
