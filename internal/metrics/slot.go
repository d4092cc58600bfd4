package metrics

import "sync/atomic"

// A Slot caches a tenant's row. It belongs in the caller's state for that
// tenant, and may be dropped at any time. The zero value is ready.
// A nil Slot acts as one that is new for each call.
type Slot struct {
	row atomic.Pointer[row]

	// The rest is for a tenant that has no row. Calls that race may lose a few of
	// these refusals, which only delays the row.
	round    atomic.Uint32 // This is the registry's round when the tenant last looked for a row.
	refusals atomic.Uint32 // These are its refusals in that round.
}

func (s *Slot) load() *row {
	if s == nil {
		return nil
	}
	return s.row.Load()
}

func (s *Slot) store(r *row) {
	if s != nil {
		s.row.Store(r)
	}
}

// drop forgets r, unless another call has already replaced it.
func (s *Slot) drop(r *row) {
	if s != nil {
		s.row.CompareAndSwap(r, nil)
	}
}

func (s *Slot) inRound(round uint32) bool { return s != nil && s.round.Load() == round }

func (s *Slot) startRound(round uint32) {
	if s != nil {
		s.refusals.Store(0)
		s.round.Store(round)
	}
}

// addRefusals adds n to this round's refusals, and returns the sum.
func (s *Slot) addRefusals(n uint32) uint32 {
	switch {
	case s == nil:
		return n
	case n == 0:
		return s.refusals.Load()
	default:
		return s.refusals.Add(n)
	}
}
