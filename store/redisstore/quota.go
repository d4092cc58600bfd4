package redisstore

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/format1"
	"github.com/tenantlimit/tenantlimit/store"
)

// A quota is a counter of the kind Periodic or InFlight. quota.lua keeps both in the same way.
func isQuota(c store.Counter) bool { return c.Kind != store.Rolling }

// quotaAlgorithm is how the script knows a quota.
const quotaAlgorithm = store.Fixed + 1

// format1Suffix ends the key under which the first format kept a period of any kind. It is only read.
const format1Suffix = ":period"

// quotaSuffix ends a quota's key.
func quotaSuffix(c *store.Counter) string {
	switch c.Period {
	case store.Hour:
		return ":hour"
	case store.Day:
		return ":day"
	case store.Week:
		return ":week"
	case store.Month:
		return ":month"
	case store.Year:
		return ":year"
	default:
		return ":inflight"
	}
}

// appendQuota writes the arguments that open_quota reads before the refunds. format1Index is the position in
// KEYS, counting from 1, of the key that the counter had in the first format.
func appendQuota(b []byte, c *store.Counter, format1Index int, now time.Time, updates []leaseUpdate) []byte {
	b = append(b, byte(c.Period))
	b = wire.AppendUint32(b, uint32(format1Index))
	b = appendCalendar(b, c, now)
	b = wire.AppendUint32(b, uint32(len(updates)))
	for _, u := range updates {
		b = wire.AppendUint64(b, u.id)
		b = append(b, oneIf(u.ended))
		b = appendDoubles(b, u.held, u.spent)
		if u.span == nil {
			b = appendDoubles(b, 0, 0)
		} else {
			b = appendDoubles(b, u.span.Start.UnixMicro(), u.span.End.UnixMicro())
		}
	}
	return b
}

// appendCalendar writes the node's time, the boundaries of the period that it is in and of
// those on either side, and the months of that period and the next.
func appendCalendar(b []byte, c *store.Counter, now time.Time) []byte {
	if c.Kind == store.InFlight {
		// An InFlight counter has one span, from 0 to 1, and its time is always 0.
		return appendDoubles(b, 0, -1, 0, 1, 2, 0, 0)
	}
	current := c.Calendar.Span(c.Period, now, nil)
	next := c.Calendar.Span(c.Period, current.End, nil)
	previousStart, _ := c.Calendar.Bounds(c.Period, current.Start.Add(-1))
	b = appendDoubles(b, now.UnixMicro(), previousStart.UnixMicro(), current.Start.UnixMicro(), current.End.UnixMicro(), next.End.UnixMicro())
	return appendDoubles(b, encodeMonth(current.Month), encodeMonth(next.Month))
}

// encodeMonth writes January 2027 as 202701. Zero stands for a span from the first format, which had no month.
func encodeMonth(m store.YearMonth) int64 { return int64(100*m.Year + int(m.Month)) }

func decodeSpan(usage store.PeriodUsage, month int64) *store.Span {
	span := &store.Span{Start: usage.Start, End: usage.End}
	if month == 0 {
		span.Month = store.MonthOf(format1.LastDay(span.Start, span.End))
	} else {
		span.Month = store.YearMonth{Year: int(month / 100), Month: time.Month(month % 100)}
	}
	return span
}

// A quotaState is a quota as a request left it.
type quotaState struct {
	span    *store.Span // It is nil for an InFlight counter.
	periods store.Periods
}

// decodeQuota reads what close_quota wrote, and returns the rest of b.
func decodeQuota(b []byte, counter *store.Counter, now time.Time) (c count, rest []byte, err error) {
	const size = 117
	if len(b) < size || len(b) < size+int(wire.Uint32(b[113:])) {
		return count{}, nil, errMalformed
	}
	repeats := b[size:][:wire.Uint32(b[113:])]
	q := &quotaState{periods: store.Periods{Current: decodePeriodUsage(b[32:]), Last: decodePeriodUsage(b[72:])}}
	if counter.Kind == store.Periodic {
		q.span = decodeSpan(q.periods.Current, double(b[24:]))
	}
	c = count{
		free: double(b), held: double(b[8:]), resetAfter: q.resetAfter(now),
		receipt: store.Receipt{Generation: double(b[16:]), Stamp: double(b[32:])},
		quota:   q, repeats: repeats,
	}
	if forSnapshot := b[112] != 0; forSnapshot {
		// A snapshot treats a span as one slot. Leases are left out, since they may end at any time.
		current := &q.periods.Current
		c.slots = &slots{free: counter.Limit + current.Granted - current.Used, queue: []slot{{c.resetAfter, current.Used}}}
	}
	return c, b[size+len(repeats):], nil
}

func decodePeriodUsage(b []byte) store.PeriodUsage {
	start, end := double(b), double(b[8:])
	if start == end {
		return store.PeriodUsage{}
	}
	return store.PeriodUsage{
		Start: time.UnixMicro(start).UTC(), End: time.UnixMicro(end).UTC(),
		Used: double(b[16:]), Reserved: double(b[24:]), Granted: double(b[32:]),
	}
}

func (q *quotaState) resetAfter(now time.Time) time.Duration {
	switch {
	case q.span != nil:
		return q.span.End.Sub(now)
	case q.periods.Current.Reserved > 0:
		return store.LeaseTime
	default:
		return 0
	}
}

// describe fills in the fields that only a Periodic counter has.
func (q *quotaState) describe(r *store.Result, op op) {
	if q.span == nil {
		return
	}
	r.Span, r.Granted = q.span, q.periods.Current.Granted
	if op == opPeek {
		r.Periods = new(q.periods)
	}
}

// amend completes a result that was made from a snapshot. free is what the snapshot had free, not counting
// leases.
func (q *quotaState) amend(r *store.Result, free int64, now time.Time) {
	q.describe(r, opSnapshot)
	free -= q.periods.Current.Reserved
	r.Remaining, r.Overdraft = max(free, 0), max(-free, 0)
	r.ResetAfter = q.resetAfter(now)
	if !r.Allowed {
		r.RetryAfter = r.ResetAfter
	}
}
