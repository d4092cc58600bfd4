package store

import "time"

// maxPeriodUnits is where a period's usage stops, so that it is exact in any store's arithmetic.
const maxPeriodUnits = 1000 * MaxLimit

// A periodCounter is the state of a counter that has a Period. Its times are Unix microseconds.
type periodCounter struct {
	current, last span
	nextEnd       int64 // After this, nothing in the counter can be read any more.
	period        Period
	untrusted     bool
	saved         bool // The journal has yet to hear of the next change.
}

// A span is one period's usage.
type span struct {
	start, end, used, reserved int64
	generation                 uint32 // A reset changes it, which voids the period's receipts.
}

// advance brings p up to now, under the calendar that c has. It reports whether that changed p.
func (p *periodCounter) advance(c *Counter, now int64) bool {
	if now < p.current.end && c.Period == p.period {
		return false
	}
	bounds := func(t int64) (start, end int64) {
		from, to := c.Calendar.Bounds(c.Period, time.UnixMicro(t))
		return from.UnixMicro(), to.UnixMicro()
	}
	start, end := bounds(now)
	switch old := p.current; {
	case now < old.end:
		p.current.end = end
	case now < p.nextEnd:
		if 2*(end-old.end) < end-start {
			_, end = bounds(end)
		}
		p.current, p.last = span{start: max(start, old.end), end: end, generation: old.generation}, old
	default:
		p.current, p.last = span{start: start, end: end, generation: old.generation}, span{}
	}
	_, p.nextEnd = bounds(p.current.end)
	p.period = c.Period
	return true
}

// judge sets r to whether p has room for so many more units.
func (p *periodCounter) judge(c *Counter, units, now int64, r *Result) {
	free := c.Limit - p.current.used - p.current.reserved
	*r = Result{Allowed: free >= units, Remaining: max(free, 0), Overdraft: max(-free, 0)}
	r.ResetAfter = time.Duration(p.current.end-now) * time.Microsecond
	if !r.Allowed {
		r.RetryAfter = r.ResetAfter
	}
}

func (s *span) add(units int64, reserved bool) {
	total := &s.used
	if reserved {
		total = &s.reserved
	}
	*total = min(max(*total+units, 0), maxPeriodUnits)
}

// receipt names the current period, even if the clock has gone back to before it.
func (p *periodCounter) receipt(now int64) Receipt {
	return Receipt{Generation: int64(p.current.generation) + 1, Stamp: max(now, p.current.start)}
}

// refund takes c's cost back from the period that a receipt names, and turns what was spent of a reserve into use.
func (p *periodCounter) refund(c *Counter, receipt Receipt) {
	for _, s := range []*span{&p.current, &p.last} {
		if receipt.Stamp < s.start || receipt.Stamp >= s.end {
			continue
		}
		if receipt.Generation == int64(s.generation)+1 {
			s.add(-c.Cost, false)
		}
	}
}

// periods describes p as of now, which must be before p.nextEnd. It needs no calendar.
func (p *periodCounter) periods(now int64) Periods {
	if now >= p.current.end {
		return Periods{Current: span{start: p.current.end, end: p.nextEnd}.public(), Last: p.current.public()}
	}
	return Periods{Current: p.current.public(), Last: p.last.public()}
}

func (s span) public() PeriodUsage {
	if s == (span{}) {
		return PeriodUsage{}
	}
	return PeriodUsage{Start: time.UnixMicro(s.start).UTC(), End: time.UnixMicro(s.end).UTC(), Used: s.used, Reserved: s.reserved}
}
