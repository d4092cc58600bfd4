package memory

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/calendar"
	"github.com/tenantlimit/tenantlimit/internal/quota"
)

// A span's label is the span as callers see it, or nil in an InFlight counter.
type (
	quotaCounter = quota.Counter[*calendar.Span]
	quotaSpan    = quota.Span[*calendar.Span]
)

func newQuotaSpan(s *calendar.Span) quotaSpan {
	return quotaSpan{Start: s.Start.UnixMicro(), End: s.End.UnixMicro(), Label: s}
}

// A usualSpan is a calendar's own span, which no earlier one has bent.
type usualSpan struct {
	calendar *calendar.Calendar
	span     *calendar.Span
}

// Span is c.Span(period, date, known). For those who know of no span, the table
// remembers one for each period, so that most tenants share it and it is worked out once.
func (t *Table) Span(c *calendar.Calendar, period calendar.Period, date time.Time, known *calendar.Span) *calendar.Span {
	if known != nil || period > calendar.Year {
		return c.Span(period, date, known)
	}
	usual := t.usualSpans[period].Load()
	isCurrent := usual != nil && usual.span.Contains(date)
	if isCurrent && usual.calendar == c {
		return usual.span
	}
	span := c.Span(period, date, nil)
	if !isCurrent { // Two calendars must not take turns writing.
		t.usualSpans[period].Store(&usualSpan{calendar: c, span: span})
	}
	return span
}

func (c *Claim) quotaRequest() quota.Request {
	return quota.Request{Limit: c.Spec.Limit, Cost: c.Cost, Lease: c.Lease}
}

// lockQuota locks the record and returns one of its quotas, or nil. It sets c.quotaNow.
func (c *call) lockQuota(hash uint64) *counter {
	locked := c.lock()
	c.quotaNow = c.table.quotaTime(c.now)
	if !locked {
		return nil
	}
	return c.find(hash)
}

// findSpan locks the record, and finds a claim's counter and its span under way. It adds neither.
func (c *call) findSpan(claim *Claim) {
	claim.counter = c.lockQuota(claim.Hash)
	date := c.quotaNow.Date
	var latest *calendar.Span
	if claim.counter != nil {
		q := &claim.counter.extra.quota
		if s := q.At(date); s != nil {
			q.Touch(s)
			claim.span, claim.isOpen = s, true
			return
		}
		if before := q.Before(date); before != nil {
			latest = before.Label
		}
	}
	claim.isOpen = false
	if spec := claim.Spec; spec.Kind == InFlight {
		claim.span = new(quota.Endless[*calendar.Span]())
	} else {
		claim.span = new(newQuotaSpan(c.table.Span(spec.Calendar, spec.Period, time.UnixMicro(date), latest)))
	}
}

// openSpan makes the counter and the span that findSpan found exist, for a change that the caller is about to make.
func (c *call) openSpan(claim *Claim) error {
	t := c.table
	if claim.counter == nil {
		if err := c.reserve(claim.Spec.Untrusted); err != nil {
			return err
		}
		claim.counter = c.newCounterForLocked(claim)
		claim.counter.saved.Store(t.journal != nil && claim.Spec.Kind == Periodic)
		c.addLocked(claim.Hash, claim.counter)
	}
	if !claim.isOpen {
		q, uptime := &claim.counter.extra.quota, t.uptime()
		claim.span.Generation = t.generations.Add(1)
		claim.span, claim.isOpen = q.Open(*claim.span, uptime), true
		c.expectQuota(max(q.NeededFor(c.quotaNow, uptime), quota.LeaseTime))
	}
	c.noteChange(claim.counter)
	return nil
}

// expectQuota tells the sweeper of a quota that may go after so many microseconds.
func (c *call) expectQuota(after int64) {
	c.table.sweeper.expect(c.now+after*int64(time.Microsecond), 0)
}

func (c *call) checkQuota(claim *Claim, request quota.Request) {
	c.findSpan(claim)
	c.judgeSpan(claim, request)
}

// judgeSpan sets a claim's result to whether its span has room for a request.
func (c *call) judgeSpan(claim *Claim, request quota.Request) {
	s := claim.span
	verdict := s.Judge(request, c.quotaNow)
	claim.Allowed = verdict.Allowed
	claim.Remaining, claim.Overdraft = max(verdict.Free, 0), max(-verdict.Free, 0)
	claim.RetryAfter = time.Duration(verdict.RetryAfter) * time.Microsecond
	claim.ResetAfter = time.Duration(verdict.ResetAfter) * time.Microsecond
	claim.Granted, claim.Span, claim.Receipt = s.Granted, s.Label, Receipt{}
}

// chargeQuota takes a checked claim's cost from a span that has room for it.
func (c *call) chargeQuota(claim *Claim) error {
	if err := c.openSpan(claim); err != nil {
		return err
	}
	s := claim.span
	if claim.Lease == 0 {
		s.Add(claim.Cost)
		claim.Remaining -= claim.Cost
		claim.Receipt = newReceipt(s.Generation, s.Start)
		return nil
	}
	s.Take(claim.quotaRequest(), c.quotaNow)
	c.judgeSpan(claim, quota.Request{Limit: claim.Spec.Limit, Lease: claim.Lease})
	return nil
}

func (c *call) overdrawQuota(claim *Claim) (err error) {
	c.findSpan(claim)
	if claim.Spec.Kind == Periodic {
		if err = c.openSpan(claim); err == nil {
			claim.span.Add(claim.Cost)
		}
	}
	c.judgeSpan(claim, quota.Request{Limit: claim.Spec.Limit, Cost: 1})
	if claim.Overdraft == 0 {
		claim.Allowed, claim.RetryAfter = true, 0
	}
	return err
}

func (c *call) refundQuota(claim *Claim, units int64) {
	k := c.lockQuota(claim.Hash)
	if k == nil {
		return
	}
	s := k.extra.quota.Starting(claim.Receipt.Stamp)
	if s != nil && claim.Receipt == newReceipt(s.Generation, s.Start) {
		s.Add(-units)
		c.noteChange(k)
	}
}

func (c *call) resetQuota(claim *Claim) {
	if c.findSpan(claim); claim.isOpen {
		claim.span.Reset(c.table.generations.Add(1))
		c.noteChange(claim.counter)
	}
}

// quotaEmptyAt returns when k's span under way will hold nothing, or zero if it holds nothing now.
func (c *call) quotaEmptyAt(k *counter) int64 {
	if c.lockQuota(k.hash.Load()) != k {
		return 0
	}
	s := k.extra.quota.At(c.quotaNow.Date)
	if s == nil || s.Used == 0 && s.Held(c.quotaNow) == 0 {
		return 0
	}
	return c.now + s.Judge(quota.Request{}, c.quotaNow).ResetAfter*int64(time.Microsecond)
}

// Usage is a quota's usage in the span under way, and in the one before if that is known.
type Usage struct{ Current, Last SpanUsage }

// SpanUsage is a quota's usage in one span.
type SpanUsage struct {
	Span                    *calendar.Span // It is nil if nothing is known.
	Used, Reserved, Granted int64
}

// usageOf is for a Periodic claim that has just been checked.
func (c *call) usageOf(claim *Claim) Usage {
	of := func(s *quotaSpan) SpanUsage {
		return SpanUsage{Span: s.Label, Used: s.Used, Reserved: s.Held(c.quotaNow), Granted: s.Granted}
	}
	usage := Usage{Current: of(claim.span)}
	if claim.counter == nil {
		return usage
	}
	start := claim.span.Start
	if last := claim.counter.extra.quota.Before(start); last != nil && last.End == start {
		usage.Last = of(last)
	}
	return usage
}

// Grant adds claim.Cost units of room to the span under way of a Periodic counter.
func (t *Table) Grant(r *Ref, claim *Claim, now int64) error {
	var c call
	c.begin(t, r, now)
	defer c.endFor(r)
	c.findSpan(claim)
	if err := c.openSpan(claim); err != nil {
		return err
	}
	claim.span.Grant(claim.Cost)
	return nil
}

// A Renewal is the news of a lease. Its fields are those of store.Lease.
type Renewal struct {
	Span        *calendar.Span
	Held, Spent int64
	Ended       bool
}

// Renew gives each claim's lease the renewal at the same index. If one finds the table full, the others are still renewed.
func (t *Table) Renew(r *Ref, claims []*Claim, renewals []Renewal, now int64) (fault error) {
	var c call
	c.begin(t, r, now)
	defer c.endFor(r)
	for i, claim := range claims {
		if err := c.renew(claim, &renewals[i]); err != nil {
			fault = err
		}
	}
	return fault
}

func (c *call) renew(claim *Claim, renewal *Renewal) error {
	if !c.findLeaseSpan(claim, renewal.Span) || renewal.Ended && !claim.isOpen {
		return nil
	}
	if err := c.openSpan(claim); err != nil {
		return err
	}
	if renewal.Ended {
		claim.span.Release(claim.Lease, renewal.Spent, c.quotaNow)
	} else {
		claim.span.Renew(claim.Lease, renewal.Held, renewal.Spent, c.quotaNow)
	}
	return nil
}

// findLeaseSpan is findSpan for the span that a lease was taken in. It reports false if that is over and forgotten.
func (c *call) findLeaseSpan(claim *Claim, takenIn *calendar.Span) bool {
	c.findSpan(claim)
	if takenIn == nil || claim.Spec.Kind == InFlight {
		return true
	}
	if claim.counter != nil {
		if s := claim.counter.extra.quota.Starting(takenIn.Start.UnixMicro()); s != nil {
			claim.span, claim.isOpen = s, true
			return true
		}
	}
	return takenIn.Contains(time.UnixMicro(c.quotaNow.Date))
}
