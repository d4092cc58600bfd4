package engine

import (
	"cmp"
	"log/slog"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// A key is something that a caller can choose, such as a method, an address or a user, and each costs
// the store a counter. This file bounds a tenant's keys under each rule. Those past the bound share one counter.

const (
	defaultMaxKeys = 100_000
	// minKeys is how many keys a rule may have, however little room the store has left.
	minKeys = 64
	// sharedPart names the counter of the keys that are past their bound. It is neither a method nor an address.
	sharedPart = ":shared"
)

// A keyBound says how many keys there may be.
type keyBound struct {
	perRule int
	// storeKeys is the store's cap on counters, or zero if it has none.
	storeKeys int
	total     atomic.Int64 // This counts the keys of all tenants.
}

func (b *keyBound) set(perRule, storeKeys int) {
	if perRule == 0 && storeKeys > 0 {
		perRule = max(min(storeKeys/10, defaultMaxKeys), minKeys)
	}
	b.perRule = cmp.Or(perRule, defaultMaxKeys)
	b.storeKeys = storeKeys
}

// within lowers a rule's bound to the room that is left in a store with a cap, half of which is for
// keys. So however many rules are flooded, there is some room left for the next.
func (b *keyBound) within(bound int) int {
	if b.storeKeys == 0 {
		return bound
	}
	return min(bound, max(b.storeKeys/2-int(b.total.Load()), minKeys))
}

// lifetime returns how long a key counts after a call, at least. A period's counter is kept through
// the next period, and must not outlast its key in a store that it could help to fill.
func (b *keyBound) lifetime(spec *memory.Spec) int64 {
	if spec.Kind == memory.Periodic && b.storeKeys > 0 {
		return 2 * spec.Window
	}
	return spec.Window
}

// A keySet counts one tenant's keys under one rule. The tenant's mutex guards it.
type keySet struct {
	count int
	// firstExpiry is the earliest that one of its keys can expire.
	firstExpiry int64
	// sharedAt is when a key last had to use the shared counter, or zero. That matters until sharedUntil.
	sharedAt, sharedUntil int64
}

// A key is one that has a counter of its own.
type key struct {
	set     *keySet
	expires atomic.Int64
	// sharedAt is its set's as the key joined. Which keys used the shared counter is not known, so it may have.
	sharedAt int64
}

// expiry is between one and two lifetimes from now. It is rounded, so that keys expire
// together and one pass over them frees many, and so that most calls need not write it.
func expiry(now, lifetime int64) int64 { return (now/lifetime + 2) * lifetime }

// keyState is what the bound has made of one claim.
type keyState struct {
	// hash and set name the key and its keySet in the tenant.
	hash, set uint64
	// isNew says that the key joins its set if the call is charged.
	isNew bool
	// isShared says that the key is past the bound, so the claim is on the shared counter.
	isShared bool
	// isTwin marks a second claim, on the shared counter, for a key that has its own but may still have usage there.
	isTwin bool
}

// boundKeys applies the bound to a call's claims.
func (cs *claims) boundKeys() {
	before := len(cs.list)
	for i := range before {
		if cs.list[i].hasBoundedKey() {
			cs.boundRuleKey(i)
		}
	}
	if mayShare := cs.hasNewKeys || len(cs.list) > before; mayShare {
		cs.dropRepeatedShares()
	}
}

// dropRepeatedShares leaves only the first claim on each shared counter. A call with
// aliases has several keys under one rule, and it must not be charged there twice.
func (cs *claims) dropRepeatedShares() {
	for i := len(cs.list) - 1; i > 0; i-- {
		c := &cs.list[i]
		isShare := c.key.isShared || c.key.isTwin
		if !isShare || !slices.ContainsFunc(cs.list[:i], func(earlier claim) bool { return earlier.Hash == c.Hash }) {
			continue
		}
		cs.list = slices.Delete(cs.list, i, i+1)
		if i < cs.firstCap {
			cs.firstCap--
		}
	}
}

// hasBoundedKey reports whether the bound applies to c. It does not to a blocked window, which is never charged.
func (c *claim) hasBoundedKey() bool {
	return c.Spec.Untrusted && (c.step.Kind != compiled.Block || c.Spec.Kind == memory.Periodic)
}

func (cs *claims) boundRuleKey(i int) {
	c := &cs.list[i]
	c.key.hash, c.key.set = c.Hash, c.Spec.Hash
	cs.boundKey(i, &cs.record, cs.engine.keyBound.perRule, sharedPart)
}

// boundKey moves claim i to the shared counter if its key is past the bound of the tenant that has this record.
func (cs *claims) boundKey(i int, record *memory.Ref, bound int, shared string) {
	c := &cs.list[i]
	var sharedAt int64
	if k := cs.knownKey(c, record); k != nil {
		sharedAt = k.sharedAt
	} else {
		sharedAt = cs.admitKey(c, record, bound)
		cs.hasNewKeys = true
	}
	switch {
	case c.key.isShared:
		c.share(shared)
	case sharedAt != 0 && cs.now-sharedAt < cs.lookback(c.Spec):
		// Its own counter alone would give the key a fresh limit.
		twin := cs.add(c.step, c.Cost)
		twin.key.isTwin = true
		twin.share(shared)
	}
}

// knownKey returns c's key if it has a counter of its own, and keeps it for another lifetime. Even
// a refused call does that, since it makes its counter last for a window that has grown.
func (cs *claims) knownKey(c *claim, record *memory.Ref) *key {
	t := cs.engine.tenantOf(record)
	if t == nil {
		return nil
	}
	k := t.keys.Load(c.key.hash)
	if k == nil {
		return nil
	}
	if lifetime := cs.engine.keyBound.lifetime(c.Spec); k.expires.Load() < cs.now+lifetime {
		k.expires.Store(expiry(cs.now, lifetime))
	}
	return k
}

// admitKey marks a key that is not known as new, or else as shared. It returns when the shared counter was last needed.
func (cs *claims) admitKey(c *claim, record *memory.Ref, bound int) (sharedAt int64) {
	t, set := cs.lockKeySet(c, record)
	defer t.mu.Unlock()
	if k := t.keys.Load(c.key.hash); k != nil {
		return k.sharedAt
	}
	isFull := func() bool { return set.count >= cs.engine.keyBound.within(bound) }
	if isFull() && cs.now >= set.firstExpiry {
		t.expireKeysLocked(cs.now)
	}
	c.key.isShared = isFull()
	c.key.isNew = !c.key.isShared
	return set.sharedAt
}

// lockKeySet returns c's set, and its tenant, locked. A new set starts with the keys
// that have counters in the record already, as they do when a file store has been opened.
func (cs *claims) lockKeySet(c *claim, record *memory.Ref) (*tenant, *keySet) {
	counters := cs.countersWithoutSet(c, record)
	t := cs.engine.lockTenant(record, cs.now)
	if set := t.keySets.Load(c.key.set); set != nil {
		return t, set
	}
	set := &keySet{firstExpiry: math.MaxInt64}
	t.keySets.StoreLocked(c.key.set, set)
	for hash, emptyAt := range counters {
		if hash == memory.CounterHash(c.Spec, []byte(sharedPart)) {
			set.sharedAt, set.sharedUntil = cs.now, emptyAt
		} else {
			t.addKeyLocked(set, hash, 0, expiry(emptyAt-c.Spec.Window, c.Spec.Window))
		}
	}
	return t, set
}

// countersWithoutSet returns when each counter under c's rule will be empty, by its hash, unless the rule has a keySet.
// It may lock the record, which must never be done under the tenant's mutex.
func (cs *claims) countersWithoutSet(c *claim, record *memory.Ref) (counters map[uint64]int64) {
	if t := cs.engine.tenantOf(record); t != nil && t.keySets.Load(c.key.set) != nil {
		return nil
	}
	if isRule := c.key.set == c.Spec.Hash; !isRule {
		return nil // A quota's counters are in its keys' own records.
	}
	for hash, emptyAt := range cs.engine.records.Counters(record, c.Spec) {
		if counters == nil {
			counters = map[uint64]int64{}
		}
		counters[hash] = emptyAt
	}
	return counters
}

// share moves c to the counter that keys share.
func (c *claim) share(part string) {
	spec := *c.Spec
	spec.Untrusted = false
	c.Spec = &spec
	c.setPart(append(c.Part[:0], part...))
}

// lookback returns the age of the oldest charge that can still count under spec.
func (cs *claims) lookback(spec *memory.Spec) int64 {
	if spec.Kind != memory.Periodic {
		return spec.Window
	}
	date := time.Unix(0, cs.engine.records.UnixNano(cs.now))
	start, _ := spec.Calendar.Bounds(spec.Period, date)
	return int64(date.Sub(start)) + 1
}

// addKeys notes the new and shared keys of a call that has been charged.
func (cs *claims) addKeys() {
	for i := range cs.list {
		cs.addKey(&cs.list[i], cs.group, &cs.record)
	}
}

func (cs *claims) addKey(c *claim, tenant string, record *memory.Ref) {
	if !c.key.isNew && !c.key.isShared {
		return
	}
	e := cs.engine
	expires := expiry(cs.now, e.keyBound.lifetime(c.Spec))
	t, set := cs.lockKeySet(c, record)
	if c.key.isShared {
		set.sharedAt, set.sharedUntil = cs.now, expires
	} else if t.keys.Load(c.key.hash) == nil {
		t.addKeyLocked(set, c.key.hash, set.sharedAt, expires)
	}
	e.unlockTenant(t, record, min(expires, set.firstExpiry))
	c.key.isNew = false

	if c.key.isShared {
		e.Events.SharedKeys.Warn(e.config.Logger, "tenantlimit: a tenant has too many keys; new ones share a counter", func() []slog.Attr {
			return []slog.Attr{slog.String("tenant", text.Label(tenant)), slog.String("rule", text.Label(c.Spec.Name))}
		})
	}
}

func (t *tenant) addKeyLocked(set *keySet, hash uint64, sharedAt, expires int64) {
	k := &key{set: set, sharedAt: sharedAt}
	k.expires.Store(expires)
	t.keys.StoreLocked(hash, k)
	t.engine.keyBound.total.Add(1)
	set.count++
	set.firstExpiry = min(set.firstExpiry, expires)
}

// expireKeysLocked drops the keys whose time is up. A call that renews one just then adds it again next time.
func (t *tenant) expireKeysLocked(now int64) {
	for _, set := range t.keySets.All() {
		set.firstExpiry = math.MaxInt64
	}
	for hash, k := range t.keys.All() {
		if expires := k.expires.Load(); expires > now {
			k.set.firstExpiry = min(k.set.firstExpiry, expires)
			continue
		}
		t.keys.DeleteLocked(hash)
		t.engine.keyBound.total.Add(-1)
		k.set.count--
	}
}

// sweepKeysLocked drops expired keys and empty sets. It returns when to look again, or math.MaxInt64.
func (t *tenant) sweepKeysLocked(now int64) (again int64) {
	for _, set := range t.keySets.All() {
		if now >= set.firstExpiry {
			t.expireKeysLocked(now)
		}
	}
	again = math.MaxInt64
	for hash, set := range t.keySets.All() {
		switch {
		case set.count > 0:
			again = min(again, set.firstExpiry)
		case now < set.sharedUntil:
			again = min(again, set.sharedUntil)
		default:
			t.keySets.DeleteLocked(hash)
		}
	}
	return again
}
