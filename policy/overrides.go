package policy

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// clockCheckInterval bounds how late an override ends if the wall clock is stepped.
const clockCheckInterval = 10 * time.Second

// CheckOverride reports whether [Set.SetOverride] would take o.
func (s *Set) CheckOverride(o Override) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.checkOverride(o)
}

func (s *Set) checkOverride(o Override) error {
	if _, replaces := s.overrides[o.Tenant][o.Target()]; !replaces && s.overrideCount >= maxOverrides {
		return &FieldError{Path: []string{"tenant"}, Reason: "there are 10,000 overrides already: move some to the policy"}
	}
	return o.checkAgainst(s.file, time.Now())
}

// SetOverride puts o in force from the next call, in this process, in place of
// any other for the same tenant, rule and key. There can be 10,000. For a fleet,
// see package redisoverrides.
func (s *Set) SetOverride(o Override) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkOverride(o); err != nil {
		return err
	}
	s.putLocked(o)
	// Publishing goes through every override, so it is left to the timer if that is soon enough.
	if inForce := compiled.Of(s).Load().Overrides; inForce != nil && o.Until.After(s.nextPublish) {
		inForce.Store(o.Tenant, overlay(s.overrides[o.Tenant]))
	} else {
		s.publishLocked()
	}
	return nil
}

// ClearOverride ends a tenant's overrides of these targets now, or that of its main
// budget if there is no target. It reports whether the tenant had any of them.
func (s *Set) ClearOverride(tenant, by string, targets ...Target) (found bool) {
	if len(targets) == 0 {
		targets = []Target{{}}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range targets {
		found = s.clearLocked(tenant, t, by) || found
	}
	return found
}

func (s *Set) clearLocked(tenant string, t Target, by string) bool {
	o, found := s.overrides[tenant][t]
	if !found {
		return false
	}
	s.removeLocked(o, "cleared", slog.String("by", text.Label(by)))
	switch inForce := compiled.Of(s).Load().Overrides; {
	case len(s.overrides) == 0:
		s.publishLocked()
	case s.overrides[tenant] == nil:
		inForce.Delete(tenant)
	default:
		inForce.Store(tenant, overlay(s.overrides[tenant]))
	}
	return true
}

// ReplaceOverrides makes these the only overrides. It is for code that keeps them
// elsewhere. If one does not pass [Override.Validate], nothing changes.
func (s *Set) ReplaceOverrides(overrides []Override) error {
	now, wanted := time.Now(), make(map[[3]string]Override, len(overrides))
	for _, o := range overrides {
		if err := o.Validate(); err != nil {
			return err
		}
		wanted[[3]string{o.Tenant, o.Rule, o.Key}] = o
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for o := range s.eachLocked {
		if replacement := wanted[[3]string{o.Tenant, o.Rule, o.Key}]; !replacement.Until.After(now) && o.Until.After(now) {
			s.removeLocked(o, "cleared")
		}
	}
	for _, o := range wanted {
		if o.Until.After(now) && !o.Equal(s.overrides[o.Tenant][o.Target()]) {
			s.putLocked(o)
		}
	}
	s.publishLocked()
	return nil
}

// Overrides returns those in force, by tenant, rule and key.
func (s *Set) Overrides() []Override {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(s.eachLocked, compareOverrides)
}

func (s *Set) eachLocked(yield func(Override) bool) {
	for _, overrides := range s.overrides {
		for _, o := range overrides {
			if !yield(o) {
				return
			}
		}
	}
}

func (s *Set) putLocked(o Override) {
	// Other nodes know only the wall clock, so the monotonic reading is dropped.
	o.Until = o.Until.Round(0)
	if s.overrides[o.Tenant] == nil {
		s.overrides[o.Tenant] = map[Target]Override{}
	}
	if _, replaces := s.overrides[o.Tenant][o.Target()]; !replaces {
		s.overrideCount++
	}
	s.overrides[o.Tenant][o.Target()] = o
	compiled.OverridesChanged(s)
	s.loggerFor(o).Info("tenantlimit: override set", "budget", o.Budget.String(), "until", o.Until, "by", o.By, "reason", o.Reason)
}

func (s *Set) removeLocked(o Override, how string, attrs ...slog.Attr) {
	compiled.OverridesChanged(s)
	s.overrideCount--
	delete(s.overrides[o.Tenant], o.Target())
	if len(s.overrides[o.Tenant]) == 0 {
		delete(s.overrides, o.Tenant)
	}
	s.loggerFor(o).LogAttrs(context.Background(), slog.LevelInfo, "tenantlimit: override "+how, append(attrs, slog.String("set_by", o.By))...)
}

func (s *Set) loggerFor(o Override) *slog.Logger {
	logger := faultlog.OrDefault(s.logger).With("tenant", text.Label(o.Tenant))
	if o.Rule != "" {
		logger = logger.With("rule", o.Rule, "key", text.Label(o.keyName()))
	}
	return logger
}

// publishLocked gives calls the policy with the overrides on top, and arranges to do
// so again when the first of them ends.
func (s *Set) publishLocked() {
	table, now, next := *s.file, time.Now(), clockCheckInterval
	for o := range s.eachLocked {
		if o.Until.After(now) {
			next = min(next, o.Until.Sub(now))
		} else {
			s.removeLocked(o, "ended")
		}
	}
	if len(s.overrides) > 0 {
		table.Overrides = xsync.NewMap[string, *compiled.Layer](xsync.WithPresize(len(s.overrides)))
	}
	for tenant, overrides := range s.overrides {
		table.Overrides.Store(tenant, overlay(overrides))
	}
	s.nextPublish = now.Add(next)
	compiled.Of(s).Store(&table)

	if s.expiry != nil {
		s.expiry.Stop()
	}
	if len(s.overrides) > 0 {
		s.expiry = time.AfterFunc(next, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.publishLocked()
		})
	}
}
