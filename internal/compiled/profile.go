package compiled

import (
	"net/netip"
	"slices"
	"sync/atomic"

	"github.com/tenantlimit/tenantlimit/store"
)

// A Profile is all that governs one tenant, with nothing left to inherit.
type Profile struct {
	Main  Budget
	Rules *Rules // nil if there are none

	MaxInFlight       int64 // zero for no cap
	MaxInFlightSource Source

	Messages       Budget
	RefuseMessages bool

	// Shadow is already in the counters of Main and Messages. It is not in those
	// of Rules, which profiles share.
	Shadow bool

	Plan string
	// Entry is set for a tenant's entry that names no plan, and so goes on top
	// of whichever plan a call names.
	Entry *Layer

	// ready keeps the counters of the first few classes of method that are
	// called. It is small, since there can be a profile for every tenant.
	ready atomic.Pointer[[]atomic.Pointer[readyCounters]]
}

type readyCounters struct {
	class    int32
	counters []store.Counter // nil if they depend on more than the class
}

// How many classes a profile keeps ready. Each is a power of two.
const (
	ownClasses    = 4
	sharedClasses = 256
)

// WithMain returns a profile like p, with another main budget.
func (p *Profile) WithMain(main Budget) *Profile {
	return &Profile{
		Main: main, Rules: p.Rules, MaxInFlight: p.MaxInFlight, MaxInFlightSource: p.MaxInFlightSource,
		Messages: p.Messages, RefuseMessages: p.RefuseMessages, Shadow: p.Shadow, Plan: p.Plan,
	}
}

// Share prepares p for use by many tenants.
func (p *Profile) Share() { p.ready.Store(new(make([]atomic.Pointer[readyCounters], sharedClasses))) }

// Ready returns the counters for a call at its method's own cost, which the
// caller must not change. If it returns nil, use AppendCounters.
func (p *Profile) Ready(m *Method) []store.Counter {
	if p.Rules == nil && m.Cost <= 1 {
		return p.Main.Counters
	}
	return p.readyFor(m)
}

func (p *Profile) readyFor(m *Method) []store.Counter {
	places := p.ready.Load()
	if places == nil {
		places = new(make([]atomic.Pointer[readyCounters], ownClasses))
		p.ready.Store(places)
	}
	place := &(*places)[int(m.Class)&(len(*places)-1)]
	r := place.Load()
	if r == nil {
		r = &readyCounters{m.Class, p.AppendCounters(nil, &Call{Method: m, Name: "any", Cost: max(m.Cost, 1)})}
		if slices.ContainsFunc(r.counters, func(c store.Counter) bool { return c.Part != "" }) {
			r.counters = nil
		}
		place.Store(r)
	}
	if r.class != m.Class {
		return nil
	}
	return r.counters
}

// A Call is as much of a call as chooses its counters.
type Call struct {
	*Method
	Name    string // of the method
	Address netip.Addr
	Cost    int64
}

// AppendCounters appends the counters that a call is charged to, main last.
func (p *Profile) AppendCounters(counters []store.Counter, c *Call) []store.Counter {
	rules := p.Rules.AppendMatching(make([]*Rule, 0, 8), c.Method)
	for _, r := range rules {
		part := r.Part(c.Name, c.Address)
		for i := range r.Counters {
			counters = append(counters, r.Counters[i])
			added := &counters[len(counters)-1]
			added.Part, added.Cost, added.Shadow = part, c.Cost, added.Shadow || p.Shadow
		}
	}
	if !p.SkipsMain(rules) {
		for i := range p.Main.Counters {
			counters = append(counters, p.Main.Counters[i])
			counters[len(counters)-1].Cost = c.Cost
		}
	}
	return counters
}

// SkipsMain reports whether one of rules stands in for the main budget. A rule
// on trial cannot, or it would lift a limit. Nor can one that was inherited from
// beneath a block.
func (p *Profile) SkipsMain(rules []*Rule) bool {
	for _, r := range rules {
		if r.Standalone && (!r.Shadow || p.Shadow) && (r.Source >= p.Main.Source || !p.Main.blocks()) {
			return true
		}
	}
	return false
}

func (b Budget) blocks() bool { return len(b.Counters) > 0 && b.Counters[0].Limit == 0 }
