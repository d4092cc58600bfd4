// Package keyset remembers which keys each tenant has in use, so that their
// number can be bounded. A key is something that a caller can choose, such as a
// method's name or an address, and each costs the store a counter.
package keyset

import (
	"hash/maphash"
	"sync"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

const sweepInterval = 10 * time.Second

// Sets holds a set of keys for each of a tenant's budgets. It is safe for
// concurrent use.
type Sets struct {
	byBudget *xsync.Map[uint64, *set]
	seeds    [3]maphash.Seed
	epoch    time.Time

	mu      sync.Mutex
	sweeper *time.Timer // It is nil while no sweep is due.
	closed  bool
}

// A set holds hashes in two generations, each a window long. So a key stays for
// between one and two windows after its last use, and expiry needs no scan.
type set struct {
	mu                sync.Mutex
	current, previous map[uint64]struct{}
	started, window   time.Duration
}

// New returns empty Sets. Call Close when done.
func New() *Sets {
	return &Sets{
		byBudget: xsync.NewMap[uint64, *set](),
		seeds:    [...]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed(), maphash.MakeSeed()},
		epoch:    time.Now(),
	}
}

func (ss *Sets) hash(tenant, budget string) uint64 {
	return maphash.String(ss.seeds[0], tenant) ^ maphash.String(ss.seeds[1], budget)
}

// Fits reports whether key is in use already, or the budget has fewer than limit that are.
func (ss *Sets) Fits(tenant, budget, key string, limit int) bool {
	s, ok := ss.byBudget.Load(ss.hash(tenant, budget))
	if !ok {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sizeLocked() < limit {
		return true
	}
	s.ageLocked(time.Since(ss.epoch))
	hash := maphash.String(ss.seeds[2], key)
	_, current := s.current[hash]
	_, previous := s.previous[hash]
	return current || previous || s.sizeLocked() < limit
}

// Add records that key has been charged under a budget with this window.
func (ss *Sets) Add(tenant, budget, key string, window time.Duration) {
	s, loaded := ss.byBudget.LoadOrCompute(ss.hash(tenant, budget), func() (*set, bool) { return new(set), false })
	if !loaded {
		ss.scheduleSweep()
	}
	hash := maphash.String(ss.seeds[2], key)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ageLocked(time.Since(ss.epoch))
	s.window = window
	if s.current == nil {
		s.current = map[uint64]struct{}{}
	}
	s.current[hash] = struct{}{}
	delete(s.previous, hash)
}

func (s *set) sizeLocked() int { return len(s.current) + len(s.previous) }

func (s *set) ageLocked(now time.Duration) {
	switch age := now - s.started; {
	case age >= 2*s.window:
		s.current, s.previous, s.started = nil, nil, now
	case age >= s.window:
		s.current, s.previous, s.started = nil, s.current, s.started+s.window
	}
}

func (ss *Sets) scheduleSweep() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if ss.sweeper == nil && !ss.closed {
		ss.sweeper = time.AfterFunc(sweepInterval, ss.sweep)
	}
}

// sweep drops the empty sets. A key that is added to one just then is forgotten,
// which costs the bound one key.
func (ss *Sets) sweep() {
	ss.mu.Lock()
	ss.sweeper = nil
	ss.mu.Unlock()
	for hash, s := range ss.byBudget.AllRelaxed() {
		s.mu.Lock()
		s.ageLocked(time.Since(ss.epoch))
		if s.sizeLocked() == 0 {
			ss.byBudget.Delete(hash)
		}
		s.mu.Unlock()
	}
	if ss.byBudget.Size() > 0 {
		ss.scheduleSweep()
	}
}

// Close stops the sweeps, so that Sets that are dropped can be freed.
func (ss *Sets) Close() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.closed = true
	if ss.sweeper != nil {
		ss.sweeper.Stop()
	}
}
