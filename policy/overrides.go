package policy

import (
	"container/heap"
	"context"
	"log/slog"
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// CheckOverride reports whether [Set.SetOverride] would take o.
func (s *Set) CheckOverride(o Override) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkOverrideLocked(o)
}

func (s *Set) checkOverrideLocked(o Override) error {
	s.expireLocked()
	replaces := s.findLocked(o.Tenant, o.Target()) != nil
	if !replaces && len(s.byEnd) >= maxOverrides {
		return &FieldError{Path: []string{"tenant"}, Reason: "there are 10,000 overrides already: move some to the policy"}
	}
	return o.checkAgainst(s.file, s.now())
}

// SetOverride puts o in force from the next call, in this process, in place of
// any other for the same tenant and [Target]. There can be 10,000. For a fleet,
// see package redisoverrides.
func (s *Set) SetOverride(o Override) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkOverrideLocked(o); err != nil {
		return err
	}
	s.putLocked(o)
	s.expireLocked()
	return nil
}

// ClearOverride ends a tenant's overrides of these targets now. With no target, it ends those that
// name no rule, with or without ThisNode. It reports whether the tenant had any of them.
func (s *Set) ClearOverride(tenant, by string, targets ...Target) (found bool) {
	if len(targets) == 0 {
		targets = []Target{{}, {Cap: true}, {ThisNode: true}, {Cap: true, ThisNode: true}}
	}
	var attrs []slog.Attr
	if by != "" {
		attrs = append(attrs, slog.String("by", text.Label(by)))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, target := range targets {
		if active := s.findLocked(tenant, target); active != nil {
			s.removeLocked(active, "cleared", attrs...)
			found = true
		}
	}
	s.expireLocked()
	return found
}

// ReplaceOverrides makes these the only overrides, apart from any that have [Override.ThisNode]. It is for
// code that stores overrides outside the Set. If one does not pass [Override.Validate], nothing changes.
func (s *Set) ReplaceOverrides(overrides []Override) error {
	wanted, err := indexOverrides(overrides)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mergeLocked(wanted)
	for _, active := range slices.Clone(s.byEnd) {
		if _, kept := wanted[active.id()]; !kept && !active.ThisNode {
			s.removeLocked(active, "cleared")
		}
	}
	s.expireLocked()
	return nil
}

// An overrideID is shared by the overrides that replace each other.
type overrideID struct {
	tenant string
	target Target
}

func (o Override) id() overrideID { return overrideID{o.Tenant, o.Target()} }

// indexOverrides validates overrides. Of two with the same id, it keeps the later.
func indexOverrides(overrides []Override) (map[overrideID]Override, error) {
	byID := make(map[overrideID]Override, len(overrides))
	for _, o := range overrides {
		if err := o.Validate(); err != nil {
			return nil, err
		}
		byID[o.id()] = o
	}
	return byID, nil
}

// mergeLocked puts each override in force. One that is over only ends the one that it replaces.
func (s *Set) mergeLocked(overrides map[overrideID]Override) {
	// What has run out is logged as ended, and not as cleared.
	s.expireLocked()
	now := s.now()
	for id, o := range overrides {
		active := s.findLocked(id.tenant, id.target)
		switch {
		case active != nil && active.Equal(o):
		case o.Until.After(now):
			s.putLocked(o)
		case active != nil:
			s.removeLocked(active, "cleared")
		}
	}
}

// Overrides returns the overrides in force, sorted by tenant, rule and key. The override of a rule's cap
// comes after those of its budgets. One with [Override.ThisNode] comes just before any that it takes
// precedence over.
func (s *Set) Overrides() []Override {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireLocked()
	var overrides []Override
	for _, active := range s.byEnd {
		overrides = append(overrides, active.Override)
	}
	slices.SortFunc(overrides, compareOverrides)
	return overrides
}

// findLocked returns the tenant's override of a target, or nil.
func (s *Set) findLocked(tenant string, target Target) *activeOverride {
	if own := s.overrides[tenant]; own != nil {
		return own.byTarget[target]
	}
	return nil
}

// putLocked puts o in force. The caller must then call expireLocked, which sets the timer.
func (s *Set) putLocked(o Override) {
	// Other nodes know only the wall clock, so the monotonic reading is dropped.
	o.Until = o.Until.Round(0)
	attrs := o.logAttrs()
	if replaced := s.findLocked(o.Tenant, o.Target()); replaced != nil {
		attrs = append(attrs, slog.GroupAttrs("replaced", replaced.logAttrs()...))
		heap.Remove(&s.byEnd, replaced.index)
	}
	if s.overrides[o.Tenant] == nil {
		s.overrides[o.Tenant] = newTenantOverrides()
	}
	active := &activeOverride{Override: o}
	heap.Push(&s.byEnd, active)
	s.overrides[o.Tenant].put(active)

	s.publishTenantLocked(o.Tenant)
	compiled.OverridesChanged(s)
	s.loggerFor(o).LogAttrs(context.Background(), slog.LevelInfo, "tenantlimit: override set", attrs...)
}

func (o Override) logAttrs() []slog.Attr {
	return []slog.Attr{o.describe(), slog.Time("until", o.Until), slog.String("by", o.By), slog.String("reason", o.Reason)}
}

func (s *Set) removeLocked(active *activeOverride, how string, attrs ...slog.Attr) {
	o := active.Override
	heap.Remove(&s.byEnd, active.index)
	own := s.overrides[o.Tenant]
	own.remove(o.Target())
	if len(own.byTarget) == 0 {
		delete(s.overrides, o.Tenant)
	}

	s.publishTenantLocked(o.Tenant)
	compiled.OverridesChanged(s)
	attrs = append(slices.Clip(attrs), slog.String("set_by", o.By), o.describe(), slog.Time("until", o.Until), slog.String("reason", o.Reason))
	s.loggerFor(o).LogAttrs(context.Background(), slog.LevelInfo, "tenantlimit: override "+how, attrs...)
}

func (s *Set) loggerFor(o Override) *slog.Logger {
	logger := faultlog.OrDefault(s.logger).With("tenant", text.Label(o.Tenant))
	if o.Rule != "" {
		logger = logger.With("rule", o.Rule, "key", text.Label(o.keyName()))
	}
	if o.ThisNode {
		logger = logger.With("this_node", true)
	}
	return logger
}
