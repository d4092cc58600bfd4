package store

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

// periodShards is enough that tenants seldom wait for each other, or long for a sweep.
const periodShards = 1024

// A periodShard holds the memory store's counters that have a Period, for some
// groups. All of a call's are in one shard, whose mutex makes the call atomic.
type periodShard struct {
	mu       sync.Mutex
	counters map[counterID]*periodCounter
}

func periodID(group string, c *Counter) counterID {
	return counterID{text.Keep(group), text.Keep(c.Name), text.Keep(c.Part)}
}

// shardOf gives the same shard for a group and for its shortened form.
func (m *Memory) shardOf(group string) *periodShard {
	return &m.periods[maphash.String(m.keys.seed, group[:min(len(group), text.MaxKept)])%periodShards]
}

// lockPeriods returns a group's shard, locked, and the time in Unix microseconds.
func (m *Memory) lockPeriods(group string) (*periodShard, int64) {
	shard := m.shardOf(group)
	shard.mu.Lock()
	return shard, m.wallClock().UnixMicro()
}

func (m *Memory) wallClock() time.Time {
	if m.clock != nil {
		return m.clock()
	}
	return time.Now()
}

// findLocked returns a counter as of now, or nil if it does not exist.
func (m *Memory) findLocked(s *periodShard, id counterID, c *Counter, now int64) *periodCounter {
	p := s.counters[id]
	if p != nil && p.advance(c, now) {
		m.journal.notePeriodLocked(id, p)
		m.expectPeriod(p, now)
	}
	return p
}

// keepLocked returns a counter to charge, which it makes if need be.
func (m *Memory) keepLocked(s *periodShard, group string, c *Counter, now int64) (*periodCounter, error) {
	id := periodID(group, c)
	p := m.findLocked(s, id, c, now)
	if p == nil {
		if !m.keys.reserve(c.Untrusted) {
			m.sweeper.hurry()
			return nil, ErrFull
		}
		p = &periodCounter{untrusted: c.Untrusted}
		p.advance(c, now)
		m.addLocked(s, id, p, now)
	}
	m.journal.notePeriodLocked(id, p)
	return p, nil
}

func (m *Memory) addLocked(s *periodShard, id counterID, p *periodCounter, now int64) {
	if s.counters == nil {
		s.counters = map[counterID]*periodCounter{}
	}
	s.counters[id.clone()] = p
	p.current.generation, p.saved = m.keys.generations.Add(1), m.journal != nil
	m.expectPeriod(p, now)
}

// takeWithPeriods is Take for a call that has a counter with a Period.
func (m *Memory) takeWithPeriods(group string, counters []Counter, results []Result) (fault error) {
	shard, now := m.lockPeriods(group)
	defer shard.mu.Unlock()
	hasRoom := true
	for i := range counters {
		if c := &counters[i]; c.Period != 0 && c.valid() {
			p := m.findLocked(shard, periodID(group, c), c, now)
			if p == nil {
				p = new(periodCounter)
				p.advance(c, now)
			}
			p.judge(c, c.Cost, now, &results[i])
			hasRoom = hasRoom && (results[i].Allowed || c.Shadow)
		}
	}
	admitted, fault := m.takeWindows(group, counters, results, hasRoom)
	for i := range counters {
		c, r := &counters[i], &results[i]
		if !admitted || c.Period == 0 || !r.Allowed {
			continue
		}
		p, err := m.keepLocked(shard, group, c, now)
		if err != nil {
			fault = err
			continue
		}
		p.current.add(c.Cost, c.Reserve)
		r.Remaining -= c.Cost
		if c.Refundable {
			r.Receipt = p.receipt(now)
		}
	}
	return fault
}

func (m *Memory) peekPeriod(group string, c *Counter, r *Result) {
	shard, now := m.lockPeriods(group)
	defer shard.mu.Unlock()
	var p periodCounter
	if kept := shard.counters[periodID(group, c)]; kept != nil {
		p = *kept
	}
	p.advance(c, now)
	p.judge(c, c.Cost, now, r)
	r.Periods = new(p.periods(now))
}

func (m *Memory) overdrawPeriod(group string, c *Counter, r *Result) error {
	shard, now := m.lockPeriods(group)
	defer shard.mu.Unlock()
	p, err := m.keepLocked(shard, group, c, now)
	if err == nil {
		p.current.add(c.Cost, false)
		p.judge(c, 0, now, r)
	}
	return err
}

func (m *Memory) refundPeriod(group string, c *Counter, receipt Receipt) {
	shard, _ := m.lockPeriods(group)
	defer shard.mu.Unlock()
	id := periodID(group, c)
	if p := shard.counters[id]; p != nil {
		p.refund(c, receipt)
		m.journal.notePeriodLocked(id, p)
	}
}

// resetPeriod forgets the period under way. The last one's total stays, since it may not have been billed yet.
func (m *Memory) resetPeriod(group string, c *Counter) {
	shard, now := m.lockPeriods(group)
	defer shard.mu.Unlock()
	id := periodID(group, c)
	if p := shard.counters[id]; p != nil && now < p.current.end {
		p.current = span{start: p.current.start, end: p.current.end, generation: m.keys.generations.Add(1)}
		m.journal.notePeriodLocked(id, p)
	}
}

// all yields a copy of each counter. It lets go of the mutex after each, since one group may have very many.
func (s *periodShard) all(yield func(counterID, periodCounter) bool) {
	s.mu.Lock()
	for id, p := range s.counters {
		counter := *p
		s.mu.Unlock()
		if !yield(id, counter) {
			return
		}
		s.mu.Lock()
	}
	s.mu.Unlock()
}

// expectPeriod tells the sweeper when p can go.
func (m *Memory) expectPeriod(p *periodCounter, now int64) {
	m.sweeper.expect(m.now()+(p.nextEnd-now)*int64(time.Microsecond), 0)
}

// sweepPeriods removes the counters that have nothing left to read.
func (m *Memory) sweepPeriods(s *periodShard) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := m.wallClock().UnixMicro()
	for id, p := range s.counters {
		if now < p.nextEnd {
			m.expectPeriod(p, now)
		} else {
			delete(s.counters, id)
			m.keys.add(p.untrusted, -1)
		}
	}
}
