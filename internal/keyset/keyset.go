// Package keyset remembers which keys each tenant has in use, so that their
// number can be bounded. A key is something that a caller can choose, such as a
// method's name or an address, and each costs the store a counter.
package keyset

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

const (
	sweepInterval = 10 * time.Second
	// MinKeys is how many keys a budget may have however little room is left.
	MinKeys = 64
)

// Sets holds a set of keys for each of a tenant's budgets. It is safe for
// concurrent use.
type Sets struct {
	byBudget *xsync.Map[uint64, *set]
	seed     maphash.Seed
	epoch    time.Time
	room     int
	total    atomic.Int64
}

// A set holds hashes in two generations, each a window long. So a key stays for
// between one and two windows after its last use, and expiry needs no scan.
//
// Which keys have used the shared counter is not known, only when the last did. Any key
// that joins may be one of them, so the time of that overflow is kept with it.
type set struct {
	mu                          sync.Mutex
	current, previous           map[uint64]time.Duration
	started, window, overflowed time.Duration
	dropped                     bool
}

// A Placement says which counters a key is charged to.
type Placement uint8

const (
	// Own is the key's own counter.
	Own Placement = iota
	// Shared is the counter of all keys that are past the bound.
	Shared
	// Both is for a key that may still have usage in the shared counter. Its own would give it a fresh limit.
	Both
)

// New returns empty Sets that have room for so many keys in all, or with zero for
// any number.
func New(room int) *Sets {
	return &Sets{room: room, byBudget: xsync.NewMap[uint64, *set](), seed: maphash.MakeSeed(), epoch: time.Now()}
}

func (ss *Sets) hash(tenant, budget string) uint64 {
	return maphash.Comparable(ss.seed, [2]string{tenant, budget})
}

// Find places a key under a budget with this window. A new key has a counter of its own if fewer
// than limit are in use. A budget also gets no more keys than it leaves free of the
// room, so that however many are flooded, there is some left for the next.
func (ss *Sets) Find(tenant, budget, key string, limit int, window time.Duration) Placement {
	s, ok := ss.byBudget.Load(ss.hash(tenant, budget))
	if !ok {
		return Own
	}
	if ss.room > 0 {
		limit = min(limit, max(ss.room-int(ss.total.Load()), MinKeys))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window = max(s.window, window) // Even a refused call makes its counter last for the longer window.
	if s.sizeLocked() < limit && s.overflowed == 0 {
		return Own
	}
	now := ss.ageLocked(s)
	switch overflowed, known := s.lookupLocked(maphash.String(ss.seed, key)); {
	case !known && s.sizeLocked() >= limit:
		return Shared
	case overflowed > 0 && now-overflowed < window:
		return Both
	default:
		return Own
	}
}

// Add records that key's own counter has been charged.
func (ss *Sets) Add(tenant, budget, key string, window time.Duration) {
	hash := maphash.String(ss.seed, key)
	ss.update(tenant, budget, window, func(s *set, _ time.Duration) {
		overflowed, known := s.lookupLocked(hash)
		if !known {
			ss.total.Add(1)
		}
		if s.current == nil {
			s.current = map[uint64]time.Duration{}
		}
		s.current[hash] = overflowed
		delete(s.previous, hash)
	})
}

// Overflow records that a key has been charged to the shared counter alone.
func (ss *Sets) Overflow(tenant, budget string, window time.Duration) {
	ss.update(tenant, budget, window, func(s *set, now time.Duration) { s.overflowed = now })
}

func (ss *Sets) update(tenant, budget string, window time.Duration, change func(s *set, now time.Duration)) {
	s, _ := ss.byBudget.LoadOrCompute(ss.hash(tenant, budget), func() (*set, bool) { return new(set), false })
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dropped {
		return // A sweep took the set just now, which costs the bound one key.
	}
	now := ss.ageLocked(s)
	// Under a shorter window, a generation that is already older would take this change with it.
	s.window, s.started = window, max(s.started, now-window+1)
	change(s, now)
}

// lookupLocked returns the time of the last overflow before a key joined s, or before now if it has not.
func (s *set) lookupLocked(hash uint64) (overflowed time.Duration, known bool) {
	if at, ok := s.current[hash]; ok {
		return at, true
	}
	if at, ok := s.previous[hash]; ok {
		return at, true
	}
	return s.overflowed, false
}

func (s *set) sizeLocked() int { return len(s.current) + len(s.previous) }

// ageLocked starts a new generation in s, whose mutex is held, if one is due. It returns the time, which is never zero.
func (ss *Sets) ageLocked(s *set) time.Duration {
	now := time.Since(ss.epoch) + 1
	switch age := now - s.started; {
	case age >= 2*s.window:
		ss.total.Add(-int64(s.sizeLocked()))
		s.current, s.previous, s.started = nil, nil, now
	case age >= s.window:
		ss.total.Add(-int64(len(s.previous)))
		s.current, s.previous, s.started = nil, s.current, s.started+s.window
	}
	return now
}

// SweepUntil drops the empty sets from time to time, until ctx ends.
func (ss *Sets) SweepUntil(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(sweepInterval):
			ss.sweep()
		}
	}
}

func (ss *Sets) sweep() {
	for hash, s := range ss.byBudget.AllRelaxed() {
		s.mu.Lock()
		if now := ss.ageLocked(s); s.sizeLocked() == 0 && (s.overflowed == 0 || now-s.overflowed >= s.window) {
			s.dropped = true
			ss.byBudget.Delete(hash)
		}
		s.mu.Unlock()
	}
}
