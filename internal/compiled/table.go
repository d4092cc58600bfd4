package compiled

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

// A Table is one version of the policy.
type Table struct {
	Default, Anonymous *Profile
	Plans, Tenants     map[string]*Profile
	// Entries are the tenants that were set from code, or nil. Unlike the rest of a
	// Table, they, Units, Keys, Methods and Overrides change while it is in force.
	Entries   *xsync.Map[string, *Profile]
	Units     *xsync.Map[string, bool] // These are the units that any rule has.
	Keys      *xsync.Map[string, bool] // These are the names of the keys that any rule has.
	Methods   *Methods
	Pools     *Pools
	Overrides *xsync.Map[string, *Layer] // They are by tenant, and nil if there are none.
	Refusals  Refusals
}

// changes counts the changes that have been made in place, to any Table. One count serves them all,
// since it only tells a stream when to look at its policy again.
var changes atomic.Int64

// Changed must follow each change that is made to t while it is in force.
func (t *Table) Changed() { changes.Add(1) }

// A Version stands for a Table as it was at one moment. Two are equal only if nothing changed between them.
type Version struct {
	table   *Table
	changes int64
}

// Version returns t's version now.
func (t *Table) Version() Version { return Version{t, changes.Load()} }

// Refusals says how refused calls are answered.
type Refusals struct {
	Hold   time.Duration // This is the longest that a refusal is delayed.
	Shared int           // So many may be held on connections that tenants share.
}

// Profile returns what governs a tenant whose call names plan. If that plan was
// wanted and does not exist, known is false.
func (t *Table) Profile(tenant, plan string) (p *Profile, known bool) {
	p, known = t.Default, true
	if tenant == "" {
		p = t.Anonymous
	} else if entry := t.entry(tenant); plan != "" && (entry == nil || entry.Entry != nil) {
		p, known = t.onPlan(entry, plan)
	} else if entry != nil {
		p = entry
	}
	if t.Overrides != nil {
		if override, found := t.Overrides.Load(tenant); found {
			p = override.Over(p)
		}
	}
	return p, known
}

// FindRule returns a tenant's budget of this name, or nil. It may be that of any plan that the tenant's calls can name.
func (t *Table) FindRule(tenant, name string) *Rule {
	profile, _ := t.Profile(tenant, "")
	switch name {
	case Main:
		return &profile.Main
	case Messages:
		return &profile.Messages
	}
	if rule := profile.Rules.Find(name); rule != nil {
		return rule
	}
	for _, plan := range slices.Sorted(maps.Keys(t.Plans)) {
		profile, _ = t.Profile(tenant, plan)
		if rule := profile.Rules.Find(name); rule != nil {
			return rule
		}
	}
	return nil
}

// HasUnit reports whether any rule has this unit.
func (t *Table) HasUnit(unit string) bool {
	_, found := t.Units.Load(unit)
	return found
}

// HasKey reports whether any rule has a key of this name.
func (t *Table) HasKey(name string) bool {
	_, found := t.Keys.Load(name)
	return found
}

// entry returns a tenant's own profile, or nil.
func (t *Table) entry(tenant string) *Profile {
	p := t.Tenants[tenant]
	if p == nil && t.Entries != nil {
		p, _ = t.Entries.Load(tenant)
	}
	return p
}

// TakesCallPlan reports whether the plan that a call names could apply to tenant.
func (t *Table) TakesCallPlan(tenant string) bool {
	entry := t.entry(tenant)
	return tenant != "" && len(t.Plans) > 0 && (entry == nil || entry.Entry != nil)
}

// onPlan is for a tenant that has no entry, or one that names no plan.
func (t *Table) onPlan(entry *Profile, plan string) (p *Profile, known bool) {
	switch base := t.Plans[plan]; {
	case base == nil:
		return cmp.Or(entry, t.Default), false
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
	made  sync.Map // It holds the result for each base.
}

// Over returns base with the layer applied.
func (l *Layer) Over(base *Profile) *Profile {
	result, found := l.made.Load(base)
	if !found {
		result, _ = l.made.LoadOrStore(base, l.Apply(base))
	}
	return result.(*Profile)
}
