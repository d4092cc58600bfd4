package store

import (
	"context"
	"fmt"
	"time"

	"github.com/tenantlimit/tenantlimit/store/internal/quota"
)

func (c *Counter) quotaRequest() quota.Request {
	return quota.Request{Limit: c.Limit, Cost: c.Cost, Lease: c.Lease}
}

// judge sets r to whether s has room for a request.
func (q *lockedQuotas) judge(s *quotaSpan, request quota.Request, r *Result) {
	v := s.Judge(request, q.now)
	*r = Result{
		Allowed:    v.Allowed,
		Remaining:  max(v.Free, 0),
		Overdraft:  max(-v.Free, 0),
		RetryAfter: time.Duration(v.RetryAfter) * time.Microsecond,
		ResetAfter: time.Duration(v.ResetAfter) * time.Microsecond,
		Span:       s.Label,
		Granted:    s.Granted,
	}
}

// takeWithQuotas is Take for a call that has a counter which is not Rolling.
func (m *Memory) takeWithQuotas(group string, counters []Counter, results []Result) (fault error) {
	var onStack [4]place
	places := onStack[:]
	if len(counters) > len(places) {
		places = make([]place, len(counters))
	}
	q := m.lockQuotas(group)
	defer q.unlock()
	hasRoom := true
	for i := range counters {
		c, r := &counters[i], &results[i]
		switch {
		case !c.valid():
			return c.Validate()
		case c.Kind == InFlight && c.Lease == 0:
			return fmt.Errorf("store: counter %q counts calls in flight, and needs a lease", c.Name)
		case c.Kind != Rolling:
			places[i] = q.find(c)
			q.judge(places[i].span, c.quotaRequest(), r)
			hasRoom = hasRoom && (r.Allowed || c.Shadow)
		}
	}
	admitted, fault := m.takeWindows(group, counters, results, hasRoom)
	for i := range counters {
		c, r := &counters[i], &results[i]
		if !admitted || c.Kind == Rolling || !r.Allowed {
			continue
		}
		if err := q.charge(&places[i], c, r); err != nil {
			fault = err
		}
	}
	return fault
}

// charge takes c's cost from a place that has room for it.
func (q *lockedQuotas) charge(p *place, c *Counter, r *Result) error {
	if err := q.open(p, c); err != nil {
		return err
	}
	p.span.Take(c.quotaRequest(), q.now)
	q.judge(p.span, quota.Request{Limit: c.Limit, Lease: c.Lease}, r)
	if c.Refundable && c.Lease == 0 {
		r.Receipt = receiptOf(p.span)
	}
	return nil
}

func receiptOf(s *quotaSpan) Receipt {
	return Receipt{Generation: int64(s.Generation) + 1, Stamp: s.Start}
}

func (m *Memory) peekQuota(group string, c *Counter, r *Result) {
	q := m.lockQuotas(group)
	defer q.unlock()
	p := q.find(c)
	q.judge(p.span, quota.Request{Limit: c.Limit, Cost: c.Cost}, r)
	if c.Kind != Periodic {
		return
	}
	r.Periods = &Periods{Current: q.usageOf(p.span)}
	if p.counter == nil {
		return
	}
	if last := p.counter.Before(p.span.Start); last != nil && last.End == p.span.Start {
		r.Periods.Last = q.usageOf(last)
	}
}

func (q *lockedQuotas) usageOf(s *quotaSpan) PeriodUsage {
	return PeriodUsage{Start: s.Label.Start, End: s.Label.End, Used: s.Used, Reserved: s.Held(q.now), Granted: s.Granted}
}

func (m *Memory) overdrawQuota(group string, c *Counter, r *Result) error {
	q := m.lockQuotas(group)
	defer q.unlock()
	p := q.find(c)
	if c.Kind == Periodic {
		if err := q.open(&p, c); err != nil {
			return err
		}
		p.span.Add(c.Cost)
	}
	q.judge(p.span, quota.Request{Limit: c.Limit, Cost: 1}, r)
	if r.Overdraft == 0 {
		r.Allowed, r.RetryAfter = true, 0
	}
	return nil
}

func (m *Memory) refundQuota(group string, c *Counter, receipt Receipt) {
	q := m.lockQuotas(group)
	defer q.unlock()
	id := quotaIDOf(group, c)
	counter := q.shard.counters[id]
	if counter == nil {
		return
	}
	if s := counter.Starting(receipt.Stamp); s != nil && receiptOf(s) == receipt {
		s.Add(-c.Cost)
		m.journal.noteQuotaLocked(id, counter)
	}
}

func (m *Memory) resetQuota(group string, c *Counter) {
	q := m.lockQuotas(group)
	defer q.unlock()
	if p := q.find(c); p.isOpen {
		p.span.Reset(m.keys.generations.Add(1))
		m.journal.noteQuotaLocked(p.id, p.counter)
	}
}

// Grant implements [Ledger].
func (m *Memory) Grant(_ context.Context, group string, c Counter) error {
	if c.Kind != Periodic {
		return fmt.Errorf("store: counter %q has no period to grant units in", c.Name)
	}
	if err := c.validateAnyCost(); err != nil {
		return err
	}
	q := m.lockQuotas(group)
	defer q.unlock()
	p := q.find(&c)
	if err := q.open(&p, &c); err != nil {
		return err
	}
	p.span.Grant(c.Cost)
	return nil
}

// Renew implements [Ledger]. If one lease finds the store full, the others are still renewed.
func (m *Memory) Renew(_ context.Context, group string, leases []Lease) (fault error) {
	for i := range leases {
		if err := validateLease(&leases[i]); err != nil {
			return err
		}
	}
	q := m.lockQuotas(group)
	defer q.unlock()
	for i := range leases {
		if err := q.renew(&leases[i]); err != nil {
			fault = err
		}
	}
	return fault
}

func validateLease(l *Lease) error {
	c := l.Counter
	if c.Kind == Rolling || c.Lease == 0 {
		return fmt.Errorf("store: counter %q has no lease to renew", c.Name)
	}
	if l.Held < 0 || l.Held > MaxLimit || l.Spent < 0 {
		return fmt.Errorf("store: a lease of counter %q is out of bounds: held %d, spent %d", c.Name, l.Held, l.Spent)
	}
	c.Cost = 1
	return c.Validate()
}

func (q *lockedQuotas) renew(l *Lease) error {
	p, found := q.findLease(l)
	if !found || l.Ended && !p.isOpen {
		return nil
	}
	if err := q.open(&p, &l.Counter); err != nil {
		return err
	}
	if l.Ended {
		p.span.Release(l.Counter.Lease, l.Spent, q.now)
	} else {
		p.span.Renew(l.Counter.Lease, l.Held, l.Spent, q.now)
	}
	return nil
}

// findLease returns the place of the span that l was taken in. There is none if that span is over and forgotten.
func (q *lockedQuotas) findLease(l *Lease) (p place, found bool) {
	p = q.find(&l.Counter)
	if l.Span == nil || l.Counter.Kind == InFlight {
		return p, true
	}
	if p.counter != nil {
		if s := p.counter.Starting(l.Span.Start.UnixMicro()); s != nil {
			p.span = s
			p.isOpen = true
			return p, true
		}
	}
	return p, l.Span.Contains(q.date)
}
