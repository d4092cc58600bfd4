package memory

import (
	"cmp"
	"hash/maphash"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/calendar"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/internal/window"
)

// A Kind says what a counter counts. The values are those of store.Kind.
type Kind uint8

// The kinds. A counter that is not Rolling is called a quota here.
const (
	Rolling Kind = iota
	Periodic
	InFlight
)

// A Spec is what a budget says. Its fields are those of store.Counter. A table never keeps a *Spec after a call.
type Spec struct {
	Name              string
	Kind              Kind
	Limit, Window     int64
	Algorithm         window.Algorithm
	Period            calendar.Period
	Calendar          *calendar.Calendar
	Shadow, Untrusted bool

	// StoredAs, if set, names the counter in a store. Name is then only what users are told.
	StoredAs string
	// Tenant says whose bound on keys a new counter falls under, if that is not its group's. It is only saved.
	Tenant string

	// Hash is set by Seal.
	Hash uint64
}

// StoredName returns the counter's name in a store.
func (s *Spec) StoredName() string { return cmp.Or(s.StoredAs, s.Name) }

// Names and parts have different seeds, so that swapping the two gives another hash.
var nameSeed, partSeed = maphash.MakeSeed(), maphash.MakeSeed()

// hashMark is set in the hash of every counter and group, which is therefore never zero.
const hashMark = 1 << 63

// Seal sets s.Hash from the name, the kind and the period.
func (s *Spec) Seal() { s.Hash = nameHash(text.Bound(s.StoredName()), s.Kind, s.Period) }

func nameHash(boundedName string, kind Kind, period calendar.Period) uint64 {
	return (maphash.String(nameSeed, boundedName) + uint64(kind)<<3 + uint64(period)) | hashMark
}

// CounterHash returns the hash that stands for a counter within its group. s must be sealed.
func CounterHash(s *Spec, part []byte) uint64 {
	if len(part) == 0 {
		return s.Hash
	}
	return withPart(s.Hash, part)
}

// withPart hashes a long part in its bounded form, which is all that the file store keeps of it.
func withPart(hash uint64, part []byte) uint64 {
	if len(part) >= text.MaxBound {
		return withBoundedPart(hash, text.Bound(string(part)))
	}
	return (hash + maphash.Bytes(partSeed, part)) | hashMark
}

func withBoundedPart(hash uint64, part string) uint64 {
	if part == "" {
		return hash
	}
	return (hash + maphash.String(partSeed, part)) | hashMark
}

// A Claim is one counter's share of a call. It may be reused: the caller sets the first five fields, and clears nothing.
type Claim struct {
	Spec  *Spec
	Part  []byte
	Hash  uint64 // It is the CounterHash of the two above.
	Cost  int64
	Lease uint64

	Result

	// These last from a claim's check to its charge.
	counter *counter    // It is nil if the counter does not exist.
	view    window.View // It is a window, as it was checked.
	since   int64       // It is what the window's since must be raised to before the view is saved.
	span    *quotaSpan  // It is a quota's span under way.
	isOpen  bool        // The span is in the counter, and no stand-in for one that has yet to be opened.
}

// A Result is one counter's answer. Its fields are those of store.Result.
type Result struct {
	Allowed                       bool
	Remaining, Overdraft, Granted int64
	RetryAfter, ResetAfter        time.Duration
	Span                          *calendar.Span
	Receipt                       Receipt
}

// A Receipt says where Take put a charge. It is zero if nothing was charged, or the cost is held under a lease.
type Receipt struct{ Generation, Stamp int64 }

// newReceipt returns a receipt that is not zero.
func newReceipt(generation uint32, stamp int64) Receipt {
	return Receipt{Generation: int64(generation) + 1, Stamp: stamp}
}

func (c *Claim) label() label {
	s := c.Spec
	return label{name: text.Bound(s.StoredName()), tenant: text.Bound(s.Tenant), kind: s.Kind, period: s.Period, untrusted: s.Untrusted}
}
