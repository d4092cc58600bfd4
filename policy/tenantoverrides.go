package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// tenantOverrides holds one tenant's overrides. A change holds both the Set's lock and
// this one, so either is enough for reading. Calls take only this one, which is never held for long.
type tenantOverrides struct {
	mu       sync.RWMutex
	byTarget map[Target]*activeOverride

	// Each override is also in one of these. keyed is by rule, and then by the part that names the key's counter.
	keyless map[Target]*activeOverride
	keyed   map[string]map[string]keyOverrides
}

// keyOverrides are those of one key. Either may be nil.
type keyOverrides struct{ thisNode, shared *activeOverride }

func newTenantOverrides() *tenantOverrides {
	return &tenantOverrides{
		byTarget: map[Target]*activeOverride{},
		keyless:  map[Target]*activeOverride{},
		keyed:    map[string]map[string]keyOverrides{},
	}
}

func (t *tenantOverrides) put(active *activeOverride) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byTarget[active.Target()] = active
	if active.Key == "" {
		t.keyless[active.Target()] = active
	} else {
		t.setKeyLocked(active.Target(), active)
	}
}

func (t *tenantOverrides) remove(target Target) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byTarget, target)
	if target.Key == "" {
		delete(t.keyless, target)
	} else {
		t.setKeyLocked(target, nil)
	}
}

// setKeyLocked sets the override of a target that has a key. With nil, it removes it.
func (t *tenantOverrides) setKeyLocked(target Target, active *activeOverride) {
	name, value, _ := strings.Cut(target.Key, "=")
	part := compiled.KeyPart(name, value)
	byPart := t.keyed[target.Rule]
	if byPart == nil {
		byPart = map[string]keyOverrides{}
		t.keyed[target.Rule] = byPart
	}
	both := byPart[part]
	if target.ThisNode {
		both.thisNode = active
	} else {
		both.shared = active
	}
	byPart[part] = both
	if both == (keyOverrides{}) {
		delete(byPart, part)
	}
	if len(byPart) == 0 {
		delete(t.keyed, target.Rule)
	}
}

// ofKey returns the override that applies to one key of a rule, or nil.
func (t *tenantOverrides) ofKey(rule string, part []byte) *activeOverride {
	t.mu.RLock()
	defer t.mu.RUnlock()
	both := t.keyed[rule][string(part)]
	return cmp.Or(both.thisNode, both.shared)
}

// snapshot returns the overrides that name no key, sorted, and the rules in which some key has one.
func (t *tenantOverrides) snapshot() (keyless []Override, rulesWithKeys []string) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, active := range t.keyless {
		keyless = append(keyless, active.Override)
	}
	slices.SortFunc(keyless, compareOverrides)
	return keyless, slices.Collect(maps.Keys(t.keyed))
}
