package policy

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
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
	if _, replaces := s.overrides[o.Tenant]; !replaces && len(s.overrides) >= maxOverrides {
		return &FieldError{Path: []string{"tenant"}, Reason: "there are 10,000 overrides already: move some to the policy"}
	}
	base, _ := s.file.Profile(o.Tenant, "")
	return o.checkAgainst(base, time.Now())
}

// SetOverride puts o in force from the next call, in this process, in place of
// any other for its tenant. Up to 10,000 tenants can have one. For a fleet, see
// package redisoverrides.
func (s *Set) SetOverride(o Override) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkOverride(o); err != nil {
		return err
	}
	s.putLocked(o)
	// Publishing goes through every override, so it is left to the timer if that is soon enough.
	if inForce := compiled.Of(s).Load().Overrides; inForce != nil && o.Until.After(s.nextPublish) {
		inForce.Store(o.Tenant, &compiled.Layer{Apply: o.apply})
	} else {
		s.publishLocked()
	}
	return nil
}

// ClearOverride ends a tenant's override now, and reports whether it had one.
func (s *Set) ClearOverride(tenant, by string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, found := s.overrides[tenant]
	if found {
		s.removeLocked(tenant, "cleared", slog.String("by", text.Label(by)))
		compiled.Of(s).Load().Overrides.Delete(tenant)
	}
	if found && len(s.overrides) == 0 {
		s.publishLocked()
	}
	return found
}

// ReplaceOverrides makes these the only overrides. It is for code that keeps them
// elsewhere. If one does not pass [Override.Validate], nothing changes.
func (s *Set) ReplaceOverrides(overrides []Override) error {
	wanted := make(map[string]Override, len(overrides))
	for _, o := range overrides {
		if err := o.Validate(); err != nil {
			return err
		}
		wanted[o.Tenant] = o
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for tenant, o := range s.overrides {
		if replacement := wanted[tenant]; !replacement.Until.After(now) && o.Until.After(now) {
			s.removeLocked(tenant, "cleared")
		}
	}
	for _, o := range wanted {
		if o.Until.After(now) && !o.Equal(s.overrides[o.Tenant]) {
			s.putLocked(o)
		}
	}
	s.publishLocked()
	return nil
}

// Overrides returns those in force, by tenant.
func (s *Set) Overrides() []Override {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.overrides), func(a, b Override) int { return cmp.Compare(a.Tenant, b.Tenant) })
}

func (s *Set) putLocked(o Override) {
	// Other nodes know only the wall clock, so the monotonic reading is dropped.
	o.Until = o.Until.Round(0)
	s.overrides[o.Tenant] = o
	faultlog.OrDefault(s.logger).Info("tenantlimit: override set",
		"tenant", text.Label(o.Tenant), "budget", o.Budget.String(), "until", o.Until, "by", o.By, "reason", o.Reason)
}

func (s *Set) removeLocked(tenant, how string, attrs ...slog.Attr) {
	attrs = append([]slog.Attr{slog.String("tenant", text.Label(tenant))}, attrs...)
	attrs = append(attrs, slog.String("set_by", s.overrides[tenant].By))
	delete(s.overrides, tenant)
	faultlog.OrDefault(s.logger).LogAttrs(context.Background(), slog.LevelInfo, "tenantlimit: override "+how, attrs...)
}

// publishLocked gives calls the policy with the overrides on top, and arranges to do
// so again when the first of them ends.
func (s *Set) publishLocked() {
	table, now, next := *s.file, time.Now(), clockCheckInterval
	for tenant, o := range s.overrides {
		if !o.Until.After(now) {
			s.removeLocked(tenant, "ended")
			continue
		}
		if table.Overrides == nil {
			table.Overrides = xsync.NewMap[string, *compiled.Layer](xsync.WithPresize(len(s.overrides)))
		}
		table.Overrides.Store(tenant, &compiled.Layer{Apply: o.apply})
		next = min(next, o.Until.Sub(now))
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
