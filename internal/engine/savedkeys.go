package engine

import (
	"math"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/memory"
)

// A quota's counters are in its keys' own records, and the bound on them is a tenant's.
// So that a restart does not lift the bound, a file store saves the tenant with each counter.

// nameTenant has c's counter saved with its tenant, if it is saved at all.
func (cs *claims) nameTenant(c *claim, tenant string) {
	if tenant == "" || !cs.engine.records.Saves(c.Spec) {
		return
	}
	spec := *c.Spec
	spec.Tenant = tenant
	c.Spec = &spec
}

// restoreQuotaKeys counts the quotas' keys that the store already has against their tenants' bounds.
func (e *Engine) restoreQuotaKeys() {
	now := e.Now()
	for saved := range e.records.SavedCounters() {
		part, isShared := strings.CutPrefix(saved.Part, sharedPart)
		// The part of a rule's key may begin in the same way, but has an equals sign.
		if !strings.HasPrefix(part, keyPart) || strings.Contains(part, "=") {
			continue
		}
		record := &saved.Tenant
		if isShared {
			record = &saved.Group
		}
		setHash := memory.CounterHash(&memory.Spec{Hash: saved.SpecHash}, []byte(part))
		keyHash := mix(setHash, saved.Group.Hash())
		expires := expiry(saved.EmptyAt, int64(time.Minute))

		t := e.lockTenant(record, now)
		set := t.keySets.Load(setHash)
		if set == nil {
			set = &keySet{firstExpiry: math.MaxInt64}
			t.keySets.StoreLocked(setHash, set)
		}
		if isShared {
			set.sharedAt, set.sharedUntil = now, expires
		} else if t.keys.Load(keyHash) == nil {
			t.addKeyLocked(set, keyHash, 0, expires)
		}
		e.unlockTenant(t, record, expires)
	}
}
