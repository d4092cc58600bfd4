package policy

import "github.com/tenantlimit/tenantlimit/internal/overrideaccess"

// overridesHandle is embedded in a Set by this name, which keeps it private.
type overridesHandle = overrideaccess.Handle[Override, Target]

// setOverrides is a Set as [overrideaccess.Overrides], which documents the methods.
type setOverrides struct{ set *Set }

func (a setOverrides) Find(tenant string, target Target) (o Override, found bool) {
	s := a.set
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireLocked()
	if active := s.findLocked(tenant, target); active != nil {
		return active.Override, true
	}
	return Override{}, false
}

func (a setOverrides) HasAny(tenant string) bool {
	s := a.set
	s.mu.Lock()
	defer s.mu.Unlock()
	s.expireLocked()
	return s.overrides[tenant] != nil
}

func (a setOverrides) Merge(overrides []Override) error {
	wanted, err := indexOverrides(overrides)
	if err != nil {
		return err
	}
	s := a.set
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mergeLocked(wanted)
	s.expireLocked()
	return nil
}
