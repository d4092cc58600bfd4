package store

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store/internal/quota"
)

// quotaShards is enough that tenants seldom wait for each other, or long for a sweep.
const quotaShards = 1024

// A quotaShard holds the memory store's Periodic and InFlight counters, for some
// groups. All of a call's are in one shard, whose mutex makes the call atomic.
type quotaShard struct {
	mu       sync.Mutex
	counters map[quotaID]*quotaCounter
}

type quotaID struct {
	counterID
	period Period // It is zero for an InFlight counter.
}

// A quotaSpan's label is the span as callers see it, or nil in an InFlight counter.
type quotaSpan = quota.Span[*Span]

type quotaCounter struct {
	quota.Counter[*Span]
	untrusted bool
	saved     bool // The journal has yet to hear of the next change.
}

func quotaIDOf(group string, c *Counter) quotaID { return quotaID{windowID(group, c), c.Period} }

// shardOf takes a group as a counterID has it.
func (m *Memory) shardOf(group string) *quotaShard {
	return &m.quotas[maphash.String(m.keys.seed, group)%quotaShards]
}

// lockedQuotas is one group's shard, locked, at one instant.
type lockedQuotas struct {
	m     *Memory
	shard *quotaShard
	group string
	date  time.Time
	now   quota.Now
}

func (m *Memory) lockQuotas(group string) lockedQuotas {
	shard := m.shardOf(text.Bound(group))
	shard.mu.Lock()
	date := m.Now()
	return lockedQuotas{m: m, shard: shard, group: group, date: date, now: m.quotaNow(date)}
}

func (q *lockedQuotas) unlock() { q.shard.mu.Unlock() }

func (m *Memory) quotaNow(date time.Time) quota.Now {
	return quota.Now{Date: date.UnixMicro(), Steady: date.Sub(m.epoch).Microseconds()}
}

// uptime returns the microseconds for which the store has run, by the system's monotonic clock.
func (m *Memory) uptime() int64 { return m.earlierUptime.Load() + time.Since(m.started).Microseconds() }

// A place is a counter and its span under way. Either may not exist yet.
type place struct {
	id      quotaID
	counter *quotaCounter // It is nil if the counter does not exist.
	span    *quotaSpan    // It is in the counter only if isOpen.
	isOpen  bool
}

// find returns c's place, and adds nothing to the store.
func (q *lockedQuotas) find(c *Counter) place {
	p := place{id: quotaIDOf(q.group, c)}
	p.counter = q.shard.counters[p.id]
	var latest *Span
	if p.counter != nil {
		p.span = p.counter.At(q.now.Date)
		if p.span != nil {
			p.counter.Touch(p.span)
			p.isOpen = true
			return p
		}
		if before := p.counter.Before(q.now.Date); before != nil {
			latest = before.Label
		}
	}
	if c.Kind == InFlight {
		p.span = new(quota.Endless[*Span]())
	} else {
		p.span = newQuotaSpan(c.Calendar.Span(c.Period, q.date, latest))
	}
	return p
}

func newQuotaSpan(s *Span) *quotaSpan {
	return &quotaSpan{Start: s.Start.UnixMicro(), End: s.End.UnixMicro(), Label: s}
}

// open makes p's counter and span exist, for a change that the caller is about to make.
func (q *lockedQuotas) open(p *place, c *Counter) error {
	m := q.m
	if p.counter == nil {
		if !m.keys.reserve(c.Untrusted) {
			m.sweeper.hurry()
			return ErrFull
		}
		p.counter = &quotaCounter{untrusted: c.Untrusted}
		m.addQuotaLocked(q.shard, p.id, p.counter)
	}
	if !p.isOpen {
		uptime := m.uptime()
		p.span.Generation = m.keys.generations.Add(1)
		p.span = p.counter.Open(*p.span, uptime)
		p.isOpen = true
		m.expectQuota(max(p.counter.NeededFor(q.now, uptime), quota.LeaseTime))
	}
	m.journal.noteQuotaLocked(p.id, p.counter)
	return nil
}

func (m *Memory) addQuotaLocked(s *quotaShard, id quotaID, counter *quotaCounter) {
	if s.counters == nil {
		s.counters = map[quotaID]*quotaCounter{}
	}
	counter.saved = m.journal != nil && id.period != 0
	s.counters[quotaID{id.clone(), id.period}] = counter
}

// expectQuota tells the sweeper of a counter that may go after so many microseconds.
func (m *Memory) expectQuota(after int64) {
	m.sweeper.expect(m.now()+after*int64(time.Microsecond), 0)
}

// sweepQuotas removes the counters that have nothing left to read.
func (m *Memory) sweepQuotas() {
	for i := range m.quotas {
		m.sweepShard(&m.quotas[i])
	}
}

func (m *Memory) sweepShard(s *quotaShard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.counters) == 0 {
		return
	}
	now, uptime := m.quotaNow(m.Now()), m.uptime()
	for id, counter := range s.counters {
		if needed := counter.NeededFor(now, uptime); needed > 0 {
			m.expectQuota(needed)
			continue
		}
		delete(s.counters, id)
		m.keys.add(counter.untrusted, -1)
	}
}
