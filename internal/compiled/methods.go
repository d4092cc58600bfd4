package compiled

import (
	"cmp"
	"encoding/binary"
	"hash/maphash"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"unique"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/spelling"
)

// A Method is what the policy says about an RPC or a path, whoever calls it.
type Method struct {
	// id tells this class of method from the others, whose routes differ. It is zero for an ambiguous one.
	id uint64

	Exempt bool
	// Ambiguous is set for a path that a router might read in another way.
	Ambiguous bool

	Cost int64 // It is zero if the policy gives none.
	// Patterns are those by which rules name the method, the narrowest first.
	Patterns []PatternID

	// Pools has the method's pool, if it has one. An ambiguous path has the pool of each reading.
	Pools []*Pool
	// These are the lists under streams, and under except, that name the method.
	InStreams, InExcept []ListID
}

// TakesPlace reports whether a call to m needs a place in pool, which is one of m.Pools.
func (m *Method) TakesPlace(pool *Pool, stream bool) bool {
	if slices.Contains(m.InExcept, pool.Except) {
		return false
	}
	return !stream || slices.Contains(m.InStreams, pool.Streams)
}

// Inherit adds to m what the policy says of a wildcard that covers it.
func (m *Method) Inherit(wider *Method) {
	m.Exempt = m.Exempt || wider.Exempt
	if m.Pools == nil {
		m.Pools = wider.Pools
	}
	m.InStreams = slices.Concat(m.InStreams, wider.InStreams)
	m.InExcept = slices.Concat(m.InExcept, wider.InExcept)
	m.Cost = cmp.Or(m.Cost, wider.Cost)
	m.Patterns = slices.Concat(m.Patterns, wider.Patterns)
}

// A PatternID stands for a pattern that some rule names. It is quicker to look up than the text.
type PatternID = unique.Handle[string]

// Roots returns the roots of the wildcards that would cover a name, the narrowest
// first. A wildcard's root is the pattern less its "/*", and it covers that root
// too. For "/v1/files" they are "/v1/files", "/v1" and "".
func Roots(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for end := len(name); end >= 0 && name != ""; end = strings.LastIndexByte(name[:end], '/') {
			if !yield(name[:end]) {
				return
			}
		}
	}
}

// Methods finds the Method for a name. Any number of calls may read it while one stores.
type Methods struct {
	// Unlisted is a method that no pattern covers. It must not change once calls read it.
	Unlisted Method

	byName, byRoot *xsync.Map[string, *Method]
	longestRoot    atomic.Int64

	// seen remembers names, which saves a look-up for each of their segments. An entry is good only if it was
	// looked up under the current version. A name has two places: one by a quick hash, and one by a thorough one.
	seen    [1 << seenBits]atomic.Pointer[seenMethod]
	version atomic.Uint64

	// sharedSteps counts the steps of the routes that are kept, beyond each profile's own.
	sharedSteps atomic.Int64
}

var nameSeed = maphash.MakeSeed()

type seenMethod struct {
	name    string
	version uint64
	*Method
}

const (
	seenBits    = 12
	maxSeenName = 256
)

// NewMethods returns an empty index.
func NewMethods() *Methods {
	ms := &Methods{byName: xsync.NewMap[string, *Method](), byRoot: xsync.NewMap[string, *Method]()}
	ms.Unlisted.id = ms.version.Add(1)
	return ms
}

// Store sets a pattern's Method, which must already include what the wildcards that cover it say.
func (ms *Methods) Store(pattern string, m *Method) {
	m.id = ms.version.Load() + 1
	if root, ok := strings.CutSuffix(pattern, "/*"); ok {
		ms.longestRoot.Store(max(ms.longestRoot.Load(), int64(len(root))))
		ms.byRoot.Store(root, m)
	} else {
		ms.byName.Store(pattern, m)
	}
	ms.version.Add(1)
}

// Find returns what the policy says about the RPC or path with this full name.
func (ms *Methods) Find(name string) *Method {
	version := ms.version.Load()
	place := &ms.seen[hashOfEnd(name)]
	seen := place.Load()
	if seen.isCurrent(version) && seen.name != name {
		place = &ms.seen[maphash.String(nameSeed, name)%uint64(len(ms.seen))]
		seen = place.Load()
	}
	if seen.isCurrent(version) && seen.name == name {
		return seen.Method
	}
	m := ms.lookUp(name)
	if !seen.isCurrent(version) && len(name) <= maxSeenName {
		// The name is not copied: generated code passes one constant, which compares by address.
		place.Store(&seenMethod{name, version, m})
	}
	return m
}

func (s *seenMethod) isCurrent(version uint64) bool { return s != nil && s.version == version }

// hashOfEnd gives an index of seen from a name's length and its last eight bytes, which tell most methods apart.
func hashOfEnd(name string) uint64 {
	const scatter = 0x9e3779b97f4a7c15
	var end uint64
	if len(name) >= 8 {
		end = binary.LittleEndian.Uint64([]byte(name[len(name)-8:]))
	}
	return (end + uint64(len(name))) * scatter >> (64 - seenBits)
}

func (ms *Methods) lookUp(name string) *Method {
	if m, ok := ms.byName.Load(name); ok {
		return m
	}
	// The rest of a long name cannot matter, and a caller may have made it very long.
	for root := range Roots(name[:min(len(name), int(ms.longestRoot.Load())+1)]) {
		if m, ok := ms.byRoot.Load(root); ok {
			return m
		}
	}
	return &ms.Unlisted
}

// WithReading returns m, changed by another reading of a path that was named as named. A router may go by either,
// so the call meets the rules and the pools of both, at the higher cost, and is excused from nothing.
// A clean reading that the policy cannot tell from the name, such as an escape beneath a wildcard, changes nothing.
func (ms *Methods) WithReading(m, named *Method, reading string) *Method {
	other := ms.lookUp(reading)
	if other == named && reading == spelling.Clean(reading) {
		return m
	}
	return &Method{
		Ambiguous: true,
		Cost:      max(m.Cost, other.Cost),
		Patterns:  slices.Concat(m.Patterns, other.Patterns),
		Pools:     unionOfPools(m.Pools, other.Pools),
		InStreams: slices.Concat(m.InStreams, other.InStreams),
	}
}

// StaysExempt reports whether an exempt path is so under each of its other readings too.
func (ms *Methods) StaysExempt(named *Method, readings []string) bool {
	for _, reading := range readings {
		if !ms.WithReading(named, named, reading).Exempt {
			return false
		}
	}
	return true
}
