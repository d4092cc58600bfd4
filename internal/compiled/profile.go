package compiled

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/tenantlimit/tenantlimit/store"
)

// Settings is all that governs one tenant, with nothing left to inherit. It is
// a plain value, so a copy has every field.
type Settings struct {
	Plan   string
	Weight int64

	Main  Rule
	Rules *Rules // It is nil if there are none.

	MaxInFlight       int64 // It is zero for no cap.
	MaxInFlightSource Source

	Messages       Budget
	RefuseMessages bool

	// Shadow is already in the counters of Main and Messages. It is not in those
	// of Rules, which profiles share.
	Shadow bool
}

// A Profile is a tenant's Settings, with what has been worked out from them.
type Profile struct {
	Settings

	// Entry is set for a tenant's entry that names no plan, and so goes on top
	// of whichever plan a call names.
	Entry *Layer

	// cache keeps the counters of the first few classes of method that are
	// called. It is small, since there can be a profile for every tenant.
	cache atomic.Pointer[[]atomic.Pointer[cachedCounters]]
}

type cachedCounters struct {
	class    int32
	counters []store.Counter // They are nil if they depend on more than the class.
}

// A profile caches this many classes of method. Each is a power of two.
const (
	ownClasses    = 4
	sharedClasses = 256
)

// Share prepares p for use by many tenants.
func (p *Profile) Share() { p.cache.Store(new(make([]atomic.Pointer[cachedCounters], sharedClasses))) }

// CachedCounters returns what AppendCounters gives for a call at its method's
// own cost and with no extras, or nil if that is not cached. The caller must not change them.
func (p *Profile) CachedCounters(m *Method) []store.Counter {
	if p.Rules == nil && m.Cost <= 1 {
		return p.Main.Counters
	}
	return p.cachedForClass(m)
}

func (p *Profile) cachedForClass(m *Method) []store.Counter {
	cache := p.cache.Load()
	if cache == nil {
		cache = new(make([]atomic.Pointer[cachedCounters], ownClasses))
		p.cache.Store(cache)
	}
	entry := &(*cache)[int(m.Class)&(len(*cache)-1)]
	cached := entry.Load()
	if cached == nil {
		cached = &cachedCounters{m.Class, p.AppendCounters(nil, &Call{Method: m, Name: "any", Cost: max(m.Cost, 1)})}
		if slices.ContainsFunc(cached.counters, func(c store.Counter) bool { return c.Part != "" }) {
			cached.counters = nil
		}
		entry.Store(cached)
	}
	if cached.class != m.Class {
		return nil
	}
	return cached.counters
}

// A Call is as much of a call as chooses its counters.
type Call struct {
	Method  *Method
	Name    string // This is the method's full name.
	Address netip.Addr
	Cost    int64
	Extras  *Extras
}

// Budgets returns the rules that a call to m is charged to, in the memory of
// scratch if they fit. The main budget comes last, unless a rule stands in for it.
func (p *Profile) Budgets(scratch []*Rule, m *Method) []*Rule {
	rules := p.Rules.AppendMatching(scratch[:0], m)
	if !m.Ambiguous && slices.ContainsFunc(rules, p.replacesMain) {
		return rules
	}
	return append(rules, &p.Main)
}

// replacesMain reports whether r stands in for the main budget. A rule on trial
// cannot, or it would lift a limit. Nor can one that was inherited from beneath
// a block.
func (p *Profile) replacesMain(r *Rule) bool {
	return r.Standalone && (!r.Shadow || p.Shadow) && (r.Source >= p.Main.Source || !p.Main.blocks())
}

// AppendCounters appends the counters of every budget that c is charged to.
func (p *Profile) AppendCounters(counters []store.Counter, c *Call) []store.Counter {
	for _, r := range p.Budgets(make([]*Rule, 0, 8), c.Method) {
		counters = p.AppendRuleCounters(counters, r, c)
	}
	return counters
}

// AppendRuleCounters appends the counters that c is charged to under one rule.
func (p *Profile) AppendRuleCounters(counters []store.Counter, r *Rule, c *Call) []store.Counter {
	part, cost := r.Part(c), c.Cost
	if r.Unit != "" {
		cost = c.Extras.Reserve(r)
	}
	shadow := p.Shadow && r.Source != FromOverride
	for i := range r.Counters {
		counters = append(counters, r.Counters[i])
		added := &counters[len(counters)-1]
		added.Part, added.Cost, added.Shadow = part, cost, added.Shadow || shadow
	}
	return counters
}
