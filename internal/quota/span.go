package quota

import "math"

const (
	// LeaseTime is how long a lease lasts after it was taken or last renewed.
	LeaseTime = 12_000_000
	// LeaseWait is the wait for a cost that would fit but for leases.
	LeaseWait = 1_000_000

	// These are where a span's usage and its grants stop, so that they are exact in any store's arithmetic.
	maxUnits   = 1_000_000_000_000_000
	maxGranted = 1_000_000_000_000
)

// Now is the time by two clocks.
type Now struct {
	Date   int64 // Unix time, which chooses spans
	Steady int64 // from any origin, and not moved when the date is set; leases lapse by it
}

// A Span is one period of a counter.
type Span[T any] struct {
	Start, End int64 // its first instant, and that of the next
	Label      T

	Used    int64
	Granted int64 // room beyond the limit

	// Generation is the owner's way to tell charges from before a reset.
	Generation uint32
	// Staleness is how many of the counter's spans have been used since this one was.
	Staleness uint8

	leases *leases // nil until the first
}

// A Request asks for Cost units out of Limit. If Lease is not zero, they are to be held under that id, and not used.
type Request struct {
	Limit, Cost int64
	Lease       uint64
}

// A Verdict is the answer to a request.
type Verdict struct {
	Allowed    bool
	Free       int64 // units neither used nor held, which is negative in debt
	RetryAfter int64 // zero if Allowed
	ResetAfter int64
}

func (s *Span[T]) endless() bool { return s.End == math.MaxInt64 }

// lifetime is how long after its start s is of use: to the end of the next span, which may be a little longer.
func (s *Span[T]) lifetime() int64 {
	length := s.End - s.Start
	return 2*length + length/8
}

// Held returns the units of the leases that have not lapsed.
func (s *Span[T]) Held(now Now) int64 {
	if s.leases == nil {
		return 0
	}
	s.leases.lapse(now.Steady)
	return s.leases.held
}

// Judge says whether there is room for r, and charges nothing. A lease that s has already is allowed.
func (s *Span[T]) Judge(r Request, now Now) Verdict {
	held := s.Held(now)
	unused := r.Limit + s.Granted - s.Used
	v := Verdict{Free: unused - held}
	switch {
	case !s.endless():
		v.ResetAfter = s.End - now.Date
	case held > 0:
		v.ResetAfter = LeaseTime
	}
	switch {
	case r.Cost <= v.Free || s.leases.find(r.Lease) != nil:
		v.Allowed = true
	case r.Cost <= unused:
		v.RetryAfter = min(LeaseWait, v.ResetAfter)
	default:
		v.RetryAfter = v.ResetAfter
	}
	return v
}

// Take charges r's cost or opens its lease, whether or not there is room. It is for after [Span.Judge].
func (s *Span[T]) Take(r Request, now Now) {
	switch {
	case r.Lease == 0:
		s.Add(r.Cost)
	case s.leases.find(r.Lease) == nil:
		s.Renew(r.Lease, r.Cost, 0, now)
	}
}

// Add adds units to the usage, or takes them back if they are negative.
func (s *Span[T]) Add(units int64) { s.Used = min(max(s.Used+units, 0), maxUnits) }

// Grant adds room.
func (s *Span[T]) Grant(units int64) { s.Granted = min(s.Granted+units, maxGranted) }

// Reset forgets the usage and the leases, and keeps the grants.
func (s *Span[T]) Reset(generation uint32) {
	s.Used = 0
	s.leases = nil
	s.Generation = generation
}

// Renew sets what a lease holds, and counts as used whatever part of spent is news.
// If s does not have the lease, Renew opens it, and counts none of spent.
func (s *Span[T]) Renew(id uint64, held, spent int64, now Now) {
	if s.leases == nil {
		s.leases = newLeases()
	}
	l := s.settle(id, spent, now)
	if l == nil {
		l = s.leases.open(id, spent)
	}
	s.leases.renew(l, held, now.Steady)
}

// Release ends a lease, if s has it, and counts as used whatever part of spent is news.
func (s *Span[T]) Release(id uint64, spent int64, now Now) {
	if l := s.settle(id, spent, now); l != nil {
		s.leases.remove(l)
	}
}

// settle brings a lease's spending up to date. It returns nil if there is no such lease, or it has lapsed.
func (s *Span[T]) settle(id uint64, spent int64, now Now) *lease {
	if s.leases == nil {
		return nil
	}
	s.leases.lapse(now.Steady)
	l := s.leases.find(id)
	if l != nil && spent > l.spent {
		s.Add(min(spent-l.spent, maxUnits))
		l.spent = spent
	}
	return l
}
