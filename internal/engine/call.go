package engine

import (
	"cmp"
	"fmt"
	"net/netip"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Call is a request for admission. The root package's Call documents its fields.
type Call struct {
	Tenant, Method, Plan string
	Cost                 int64
	Address              netip.Addr
	Stream               bool
	Extras               Extras
}

// Extras is a call's keys, its reserves, and any other readings of its method. A copy is independent of the original.
type Extras struct {
	// Most calls have one key at most, so the first needs no allocation.
	keyName, keyValue string
	more              *extra
}

// An extra is an entry in a list that has the latest first. It never changes, so copies of a call can share it.
type extra struct {
	next    *extra
	kind    extraKind
	name    string
	value   string
	reserve int64
}

type extraKind uint8

const (
	keyExtra extraKind = iota
	reserveExtra
	readingExtra
	aliasExtra
)

// SetKey gives the call a key.
func (x *Extras) SetKey(name, value string) {
	if name != "" && (x.keyName == "" || x.keyName == name) {
		x.keyName, x.keyValue = name, value
		return
	}
	x.more = &extra{next: x.more, kind: keyExtra, name: name, value: value}
}

// Key returns the value of a key, or "" if the call lacks it.
func (x *Extras) Key(name string) string {
	if name == x.keyName && name != "" {
		return x.keyValue
	}
	if found := x.find(keyExtra, name); found != nil {
		return found.value
	}
	return ""
}

// HasKey reports whether the call was given any key.
func (x *Extras) HasKey() bool { return x.keyName != "" || x.find(keyExtra, "") != nil }

// unknownKey returns the name of one of the call's keys that no rule of the policy has.
func (x *Extras) unknownKey(table *compiled.Table) (name string, found bool) {
	if x.keyName != "" && !table.HasKey(x.keyName) {
		return x.keyName, true
	}
	for at := x.more; at != nil; at = at.next {
		if at.kind == keyExtra && !table.HasKey(at.name) {
			return at.name, true
		}
	}
	return "", false
}

// lacksKey reports whether SetKey was never called with this name, not even with an empty value.
func (x *Extras) lacksKey(name string) bool {
	return name != x.keyName && x.find(keyExtra, name) == nil
}

// SetReserve replaces the reserve of the rules with this unit.
func (x *Extras) SetReserve(unit string, n int64) {
	x.more = &extra{next: x.more, kind: reserveExtra, name: unit, reserve: n}
}

// AddReading gives another name that a router might take the call's method for.
func (x *Extras) AddReading(method string) {
	x.more = &extra{next: x.more, kind: readingExtra, value: method}
}

// AddAlias gives another method whose handler the call might run, as a POST may run that of a GET.
// A rule that is split by method then counts the call under both. Give it to AddReading too.
func (x *Extras) AddAlias(method string) {
	x.more = &extra{next: x.more, kind: aliasExtra, value: method}
}

func (x *Extras) find(kind extraKind, name string) *extra {
	for at := x.more; at != nil; at = at.next {
		if at.kind == kind && at.name == name {
			return at
		}
	}
	return nil
}

// check returns an error if a reserve is out of range.
func (x *Extras) check() error {
	for at := x.more; at != nil; at = at.next {
		outOfRange := at.reserve < 0 || at.reserve > store.MaxLimit
		if outOfRange && x.find(reserveExtra, at.name) == at {
			return fmt.Errorf("tenantlimit: a reserve runs from 0 to 10^12, and this one is %d of %.80q", at.reserve, at.name)
		}
	}
	return nil
}

// HiddenExtras is embedded in the root package's Call, where it exports nothing.
type HiddenExtras struct{ extras Extras }

// Hide wraps x.
func Hide(x Extras) HiddenExtras { return HiddenExtras{x} }

// Reveal returns what h wraps.
func Reveal(h *HiddenExtras) *Extras { return &h.extras }

func (h HiddenExtras) unwrap() Extras { return h.extras }

// ExtrasOf returns the Extras of a tenantlimit.Call. Given a pointer, it would move that Call to the heap.
func ExtrasOf[C interface{ unwrap() Extras }](call C) Extras { return call.unwrap() }

// route returns what the policy says of c. known is false if c named a plan that does not exist.
func (c *Call) route(table *compiled.Table) (route *compiled.Route, known bool) {
	route, known = table.Route(c.Tenant, c.Plan, c.method(table))
	if c.Extras.more != nil && route.HasKeys {
		route = c.withAliases(table, route)
	}
	return route, known
}

// method returns the class of c's method, allowing for its other readings.
func (c *Call) method(table *compiled.Table) *compiled.Method {
	named := table.Methods.Find(c.Method)
	method := named
	for at := c.Extras.more; at != nil; at = at.next {
		if at.kind == readingExtra {
			method = table.Methods.WithReading(method, named, at.value)
		}
	}
	return method
}

// cost returns what c costs under a rule that counts calls.
func (c *Call) cost(m *compiled.Method) int64 {
	if c.Cost >= 1 {
		return c.Cost
	}
	return max(m.Cost, 1)
}

// reserve returns what c reserves under a rule that has a unit.
func (c *Call) reserve(r *compiled.Rule) int64 {
	if given := c.Extras.find(reserveExtra, r.Unit); given != nil {
		return max(given.reserve, 1)
	}
	return r.Reserve
}

// appendPart appends which of a split rule's counters c is charged to.
//
// A key's part is as in [compiled.KeyPart]. It cannot collide with the engine's own parts, which have no
// equals sign, nor with an address, nor with a method, which is given a second colon if it starts with one.
func (c *Call) appendPart(part []byte, step *compiled.Step) []byte {
	switch r := step.Rule; r.Split {
	case compiled.ByMethod:
		method := cmp.Or(step.Method, c.Method)
		if strings.HasPrefix(method, ":") {
			part = append(part, ':')
		}
		return append(part, method...)
	case compiled.ByAddress:
		return appendNetwork(part, c.Address)
	case compiled.ByKey:
		return compiled.AppendKeyPart(part, r.Key, c.Extras.Key(r.Key))
	default:
		return part
	}
}

// givesPart reports whether c has what a rule is split by.
func (c *Call) givesPart(r *compiled.Rule) bool {
	switch r.Split {
	case compiled.ByMethod:
		return c.Method != ""
	case compiled.ByAddress:
		return c.Address.IsValid()
	case compiled.ByKey:
		return c.Extras.Key(r.Key) != ""
	default:
		return true
	}
}

// translated is RFC 6052's well-known prefix, under which a NAT64 translator puts IPv4 clients.
var translated = netip.MustParsePrefix("64:ff9b::/96")

// appendNetwork groups IPv6 addresses by /64, since one subscriber has all of those.
func appendNetwork(part []byte, a netip.Addr) []byte {
	a = a.Unmap().WithZone("")
	if translated.Contains(a) {
		all := a.As16()
		a = netip.AddrFrom4([4]byte(all[12:]))
	}
	switch {
	case a.Is4():
		return a.AppendTo(part)
	case a.Is6():
		return netip.PrefixFrom(a, 64).Masked().AppendTo(part)
	default:
		return append(part, "unknown"...)
	}
}
