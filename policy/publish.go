package policy

import (
	"sync"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// publishLocked gives calls a new table, which has the policy with the overrides on top.
func (s *Set) publishLocked() {
	table := *s.file
	if len(s.overrides) > 0 {
		table.Overrides = xsync.NewMap[string, *compiled.Layer](xsync.WithPresize(len(s.overrides)))
	}
	for tenant, own := range s.overrides {
		table.Overrides.Store(tenant, s.newLayer(tenant, own))
	}
	compiled.Of(s).Store(&table)
}

// publishTenantLocked must follow each change to a tenant's overrides or entry. It takes constant time.
func (s *Set) publishTenantLocked(tenant string) {
	table := compiled.Of(s).Load()
	switch hadAny, hasAny := table.Overrides != nil, len(s.overrides) > 0; {
	case hadAny != hasAny:
		// A table has no map while there are no overrides, which saves each call a look-up.
		s.publishLocked()
	case s.overrides[tenant] != nil:
		table.Overrides.Store(tenant, s.newLayer(tenant, s.overrides[tenant]))
	case hadAny:
		table.Overrides.Delete(tenant)
	}
	table.Changed()
}

// newLayer returns a layer that reads the tenant's overrides when a call first needs it, so
// a run of changes is worked out once. That call also schedules a check of the wall clock.
func (s *Set) newLayer(tenant string, own *tenantOverrides) *compiled.Layer {
	layer := new(compiled.Layer)
	var firstUse sync.Once
	layer.Apply = func(base *compiled.Profile) *compiled.Profile {
		firstUse.Do(func() {
			time.AfterFunc(clockCheckInterval, func() { s.checkClock(tenant, layer) })
		})
		return overlay(base, own)
	}
	return layer
}

// checkClock ends the overrides that the wall clock has passed. It replaces the used
// layer with a new one, so that the tenant's next call schedules the next check.
func (s *Set) checkClock(tenant string, used *compiled.Layer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireLocked()
	if s.overrides[tenant] == nil {
		return
	}
	if inForce, _ := compiled.Of(s).Load().Overrides.Load(tenant); inForce == used {
		s.publishTenantLocked(tenant)
	}
}
