package policy

import (
	"log/slog"
	"strings"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// SetTenant gives one tenant an entry, as in [Config.Tenants], from the next call.
// It is for limits that are kept in a database, and its cost does not grow with
// their number. A mistake in p is a [FieldError], and changes nothing. If a window gets longer, it starts
// with only the usage that the old window still counts at the tenant's next call.
//
// The entry survives [Set.Replace]. It has no effect while the Config lists the
// same tenant, and an override sits above either. If a later Config lacks its
// plan, the entry inherits from the default instead. If the entry is not valid that way, only its main budget
// is used. If that is not valid either, none of the entry is used. See [Health.Fallbacks].
func (s *Set) SetTenant(id string, p Policy) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	id, entry := strings.Clone(id), p.clone()
	profile, err := s.compiler.entry(id, entry)
	if err != nil {
		return err
	}
	needs := compiled.NeedsOf(s)
	needs.Add(entry.needs())
	if err := compiled.SetNeeds(s, needs); err != nil {
		return err
	}
	if s.file.Entries == nil {
		s.file.Entries = xsync.NewMap[string, *compiled.Profile]()
		s.publishLocked()
	}
	s.file.Entries.Store(id, profile)
	s.entries[id] = entry
	s.publishTenantLocked(id)
	s.clearFallbackLocked(id)
	return nil
}

// DeleteTenant removes the entry that [Set.SetTenant] made, if there is one.
func (s *Set) DeleteTenant(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries[id] != nil {
		s.file.Entries.Delete(id)
		delete(s.entries, id)
		s.publishTenantLocked(id)
		s.clearFallbackLocked(id)
	}
}

func (s *Set) clearFallbackLocked(id string) {
	if s.fallbacks[id] {
		delete(s.fallbacks, id)
		h := s.Health()
		h.Fallbacks = len(s.fallbacks)
		s.health.Store(&h)
	}
}

// carryEntriesLocked compiles the entries again, into a table that is not yet in force.
func (s *Set) carryEntriesLocked(c *compiler, table *compiled.Table) {
	s.fallbacks = map[string]bool{}
	if len(s.entries) == 0 {
		return
	}
	table.Entries = xsync.NewMap[string, *compiled.Profile](xsync.WithPresize(len(s.entries)))
	var example error
	for id, entry := range s.entries {
		profile, err := c.entry(id, entry)
		if err != nil {
			s.fallbacks[id], example = true, err
			profile = c.fallback(id, *entry)
		}
		table.Entries.Store(id, profile)
	}
	if example != nil {
		faultlog.OrDefault(s.logger).Warn("tenantlimit: tenants that were set from code do not fit the new policy, and fall back to default",
			slog.Int("tenants", len(s.fallbacks)), slog.String("example", text.Printable(example.Error())))
	}
}

// entry compiles a tenant's entry from code.
func (c *compiler) entry(id string, p *Policy) (*compiled.Profile, error) {
	var ps problems
	profile := c.tenant(&ps, id, *p, compiled.FromCode)
	return profile, ps.err()
}

// fallback compiles an entry that no longer fits as it is. It keeps as much as it
// can, so that a blocked tenant, above all, stays blocked.
func (c *compiler) fallback(id string, p Policy) *compiled.Profile {
	p.Plan = ""
	for _, rest := range []Policy{p, {Budget: p.Budget, Shadow: p.Shadow, Zone: p.Zone, Anchor: p.Anchor}} {
		if profile, err := c.entry(id, &rest); err == nil {
			// The entry named its own plan, so a call's does not apply.
			profile.Entry = nil
			return profile
		}
	}
	return c.defaults.profile
}
