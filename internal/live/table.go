package live

import (
	"slices"
	"sync/atomic"
)

// A Table is one version of the policy.
type Table struct {
	Default, Anonymous *Profile
	Plans, Tenants     map[string]*Profile
	Methods            *Methods
	Overrides          map[string]*Layer // by tenant; nil if there are none
}

// Profile returns what governs a tenant whose call names plan. If that plan was
// wanted and does not exist, known is false.
func (t *Table) Profile(tenant, plan string) (p *Profile, known bool) {
	p, known = t.beneathOverrides(tenant, plan)
	if t.Overrides != nil {
		if override := t.Overrides[tenant]; override != nil {
			p = override.Over(p)
		}
	}
	return p, known
}

func (t *Table) beneathOverrides(tenant, plan string) (p *Profile, known bool) {
	if tenant == "" {
		return t.Anonymous, true
	}
	entry := t.Tenants[tenant]
	if entry != nil && (plan == "" || entry.Entry == nil) {
		return entry, true
	}
	if plan == "" {
		return t.Default, true
	}
	switch base := t.Plans[plan]; {
	case base == nil && entry == nil:
		return t.Default, false
	case base == nil:
		return entry, false
	case entry == nil:
		return base, true
	default:
		return entry.Entry.Over(base), true
	}
}

// A Layer changes whichever profile turns out to lie beneath it. Working out
// every pairing in advance would take tenants times plans, so each is made when
// a call first needs it, and kept.
type Layer struct {
	Apply func(base *Profile) *Profile
	made  atomic.Pointer[[]pairing]
}

type pairing struct{ base, result *Profile }

// Over returns base with the layer applied.
func (l *Layer) Over(base *Profile) *Profile {
	var made []pairing
	old := l.made.Load()
	if old != nil {
		made = *old
	}
	for _, p := range made {
		if p.base == base {
			return p.result
		}
	}
	result := l.Apply(base)
	l.made.CompareAndSwap(old, new(append(slices.Clip(made), pairing{base, result}))) // a loser is made again later
	return result
}
