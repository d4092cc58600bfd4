package compiled

import (
	"cmp"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/shortcut"
)

// A Method is what the policy says about an RPC, whoever calls it.
type Method struct {
	Exempt bool
	// These say whether the capacity lists the method under streams, and under except.
	QueuedStream, Unqueued bool

	Class int32 // This small number is the same only for Methods that are equal.
	Cost  int64 // It is zero if the policy gives none.
	// Exact and Service are the patterns by which rules may name the method.
	Exact, Service PatternID
}

// TakesPlace reports whether a call to m needs a place in the server's capacity.
func (m *Method) TakesPlace(stream bool) bool { return !m.Unqueued && (!stream || m.QueuedStream) }

// A PatternID stands for a pattern that some rule names. Zero is none.
type PatternID int32

// Methods finds the Method for an RPC's name.
type Methods struct {
	byPattern map[string]*Method

	seen shortcut.Table[seenMethod]
}

type seenMethod struct {
	name string
	*Method
}

const maxSeenName = 256

// NewMethods indexes methods by pattern. The entry for an exact name must
// already include what its service's wildcard says.
func NewMethods(byPattern map[string]Method) *Methods {
	ms := &Methods{byPattern: make(map[string]*Method, len(byPattern))}
	for key, m := range byPattern {
		ms.byPattern[key] = &m
	}
	return ms
}

// unlisted is a method that the policy says nothing about.
var unlisted Method

// Find returns what the policy says about the RPC with this full name.
func (ms *Methods) Find(name string) *Method {
	place := ms.seen.Place(shortcut.Hash(name))
	seen := place.Load()
	if seen != nil && seen.name == name {
		return seen.Method
	}
	m := ms.byPattern[name]
	if m == nil {
		m = cmp.Or(ms.byPattern[Service(name)], &unlisted)
	}
	if seen == nil && len(name) <= maxSeenName {
		// The name is not copied: generated code passes one constant, which compares by address.
		place.Store(&seenMethod{name, m})
	}
	return m
}

// Service returns the key for all methods of a method's or pattern's service:
// "/shop.v1.Search/" for both "/shop.v1.Search/Query" and "/shop.v1.Search/*".
func Service(name string) string { return name[:strings.LastIndexByte(name, '/')+1] }

// Key returns the key that a pattern is indexed by.
func Key(pattern string) string { return strings.TrimSuffix(pattern, "*") }
