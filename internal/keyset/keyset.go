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
type set struct {
	mu                sync.Mutex
	current, previous map[uint64]struct{}
	started, window   time.Duration
	dropped           bool
}

// New returns empty Sets that have room for so many keys in all, or with zero for
// any number.
func New(room int) *Sets {
	return &Sets{room: room, byBudget: xsync.NewMap[uint64, *set](), seed: maphash.MakeSeed(), epoch: time.Now()}
}

func (ss *Sets) hash(tenant, budget string) uint64 {
	return maphash.Comparable(ss.seed, [2]string{tenant, budget})
}

// Fits reports whether key is in use already, or the budget has fewer than limit
// that are. A budget also gets no more keys than it leaves free of the room, so
// that however many are flooded, there is some left for the next.
func (ss *Sets) Fits(tenant, budget, key string, limit int) bool {
	s, ok := ss.byBudget.Load(ss.hash(tenant, budget))
	if !ok {
		return true
	}
	if ss.room > 0 {
		limit = min(limit, max(ss.room-int(ss.total.Load()), MinKeys))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sizeLocked() < limit {
		return true
	}
	ss.ageLocked(s)
	hash := maphash.String(ss.seed, key)
	_, current := s.current[hash]
	_, previous := s.previous[hash]
	return current || previous || s.sizeLocked() < limit
}

// Add records that key has been charged under a budget with this window.
func (ss *Sets) Add(tenant, budget, key string, window time.Duration) {
	s, _ := ss.byBudget.LoadOrCompute(ss.hash(tenant, budget), func() (*set, bool) { return new(set), false })
	hash := maphash.String(ss.seed, key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dropped {
		return // A sweep took the set just now, which costs the bound one key.
	}
	ss.ageLocked(s)
	s.window = window
	if s.current == nil {
		s.current = map[uint64]struct{}{}
	}
	before := s.sizeLocked()
	s.current[hash] = struct{}{}
	delete(s.previous, hash)
	if s.sizeLocked() > before {
		ss.total.Add(1)
	}
}

func (s *set) sizeLocked() int { return len(s.current) + len(s.previous) }

// ageLocked starts a new generation in s, whose mutex is held, if one is due.
func (ss *Sets) ageLocked(s *set) {
	now := time.Since(ss.epoch)
	switch age := now - s.started; {
	case age >= 2*s.window:
		ss.total.Add(-int64(s.sizeLocked()))
		s.current, s.previous, s.started = nil, nil, now
	case age >= s.window:
		ss.total.Add(-int64(len(s.previous)))
		s.current, s.previous, s.started = nil, s.current, s.started+s.window
	}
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
		ss.ageLocked(s)
		if s.sizeLocked() == 0 {
			s.dropped = true
			ss.byBudget.Delete(hash)
		}
		s.mu.Unlock()
	}
}
