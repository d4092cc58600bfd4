package compiled

import "github.com/tenantlimit/tenantlimit/internal/spelling"

// Extras is a call's keys, reserves and spellings, the latest first. It is never changed, so
// copies of a call can share it. Nil is none.
type Extras struct {
	next *Extras
	kind extraKind
	name string

	value   string
	reserve int64
}

type extraKind uint8

const (
	keyExtra extraKind = iota
	reserveExtra
	spellingExtra
)

// WithKey returns e with one more key, or one more reading of the call's method.
func (e *Extras) WithKey(name, value string) *Extras {
	if name == spelling.Key {
		return &Extras{next: e, kind: spellingExtra, value: value}
	}
	return &Extras{next: e, name: name, value: value}
}

// WithReserve returns e with one more reserve.
func (e *Extras) WithReserve(unit string, n int64) *Extras {
	return &Extras{next: e, name: unit, kind: reserveExtra, reserve: n}
}

func (e *Extras) find(name string, kind extraKind) *Extras {
	for e != nil && (e.name != name || e.kind != kind) {
		e = e.next
	}
	return e
}

// Key returns the value of a key, or "" if the call lacks it.
func (e *Extras) Key(name string) string {
	if found := e.find(name, keyExtra); found != nil {
		return found.value
	}
	return ""
}

// Reserve returns what the call reserves under r, which has a unit.
func (e *Extras) Reserve(r *Rule) int64 {
	if reserve, given := e.GivenReserve(r.Unit); given {
		return max(reserve, 1)
	}
	return r.Reserve
}

// GivenReserve returns the reserve that the caller gave for a unit, if it gave one.
func (e *Extras) GivenReserve(unit string) (reserve int64, given bool) {
	if found := e.find(unit, reserveExtra); found != nil {
		return found.reserve, true
	}
	return 0, false
}

// OutOfRange returns a reserve that is below zero or above most, if there is one.
func (e *Extras) OutOfRange(most int64) (unit string, n int64, found bool) {
	for at := e; at != nil; at = at.next {
		if at.kind == reserveExtra && (at.reserve < 0 || at.reserve > most) && e.find(at.name, reserveExtra) == at {
			return at.name, at.reserve, true
		}
	}
	return "", 0, false
}

// HasKey reports whether the call was given any key.
func (e *Extras) HasKey() bool {
	for e != nil && e.kind != keyExtra {
		e = e.next
	}
	return e != nil
}
