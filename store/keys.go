package store

import (
	"errors"
	"hash/maphash"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/shortcut"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store/internal/window"
)

// errCollision needs two keys to share a randomly seeded 64-bit hash. The
// second fails open, so that the two never share a budget.
var errCollision = errors.New("store: hash collision")

// A counterID is the identity of a counter, in bounded space.
type counterID struct{ group, name, part string }

func windowID(group string, c *Counter) counterID {
	return counterID{text.Bound(group), text.Bound(c.Name), text.Bound(c.Part)}
}

// clone holds all three strings in one copy, which keeps none of the caller's memory alive.
func (id counterID) clone() counterID {
	all := string(append(append(append(make([]byte, 0, 3*text.MaxBound), id.group...), id.name...), id.part...))
	nameAt, partAt := len(id.group), len(id.group)+len(id.name)
	return counterID{all[:nameAt], all[nameAt:partAt], all[partAt:]}
}

// A key is the identity and the current page of one counter.
type key struct {
	page atomic.Pointer[window.Page] // It is nil once the key is removed, and stays nil.
	counterID

	// A receipt is good only if it has the key's generation, and a stamp of since or
	// later. An earlier charge's slot may be gone or prorated, though the window covers it.
	since      atomic.Int64
	generation uint32

	saved     atomic.Bool // The journal has yet to hear of the next change.
	untrusted bool
}

// keyTable indexes keys by hash, so that no identity is built for a lookup.
// Lookups take no lock.
type keyTable struct {
	byHash *xsync.Map[uint64, *key]
	seed   maphash.Seed
	cache  shortcut.LargeTable[key] // BenchmarkKeyCache shows its gain.

	max              int64
	count, untrusted atomic.Int64
	generations      atomic.Uint32
}

func (t *keyTable) hash(id counterID) uint64 { return maphash.Comparable(t.seed, id) }

// placeOf returns a key's place in the cache. A name's length is enough to tell most of a group's names apart.
func (t *keyTable) placeOf(group, name, part string) *atomic.Pointer[key] {
	hash := shortcut.Hash(group) + uint64(len(name))
	if part != "" {
		hash += shortcut.Hash(part) << 1
	}
	return t.cache.Place(hash)
}

// find returns a counter's key and page, or a nil page if it does not exist.
func (t *keyTable) find(group string, c *Counter) (*key, *window.Page) {
	place := t.placeOf(group, c.Name, c.Part)
	// The comparison is written out, and skips empty strings, because every call makes it.
	k := place.Load()
	if k != nil && k.group == group &&
		(len(k.name)|len(c.Name) == 0 || k.name == c.Name) &&
		(len(k.part)|len(c.Part) == 0 || k.part == c.Part) {
		if p := k.page.Load(); p != nil {
			return k, p
		}
	}
	return t.findByHash(group, c, place)
}

// findByHash is find for a key that is not at its place in the cache.
func (t *keyTable) findByHash(group string, c *Counter, place *atomic.Pointer[key]) (*key, *window.Page) {
	id := counterID{group, c.Name, c.Part}
	long := max(len(group), len(c.Name), len(c.Part)) >= text.MaxBound
	if long {
		id = windowID(group, c)
	}
	k, _ := t.byHash.Load(t.hash(id))
	switch {
	case k == nil || k.counterID != id:
		return nil, nil
	case !long: // A shortened identity is never cached.
		// A live key keeps its place, so two keys that share one do not keep writing to it.
		if cached := place.Load(); cached == nil || cached.page.Load() == nil {
			place.Store(k)
		}
	}
	return k, k.page.Load()
}

// insert adds a key with the page that first builds. It returns nil if the key
// is already there. No other key can come or go under that hash while first runs.
func (t *keyTable) insert(group string, c *Counter, first func(*key) *window.Page) (added *key, err error) {
	id := windowID(group, c)
	t.byHash.Compute(t.hash(id), func(old *key, found bool) (*key, xsync.ComputeOp) {
		if found && old.page.Load() != nil {
			if old.counterID != id {
				err = errCollision
			}
			return old, xsync.CancelOp
		}
		if !t.reserve(c.Untrusted) {
			err = ErrFull
			return old, xsync.CancelOp
		}
		added = &key{counterID: id.clone(), generation: t.generations.Add(1), untrusted: c.Untrusted}
		added.page.Store(first(added))
		return added, xsync.UpdateOp
	})
	return added, err
}

// remove deletes k if p, which is frozen, is still its page.
func (t *keyTable) remove(k *key, p *window.Page) bool {
	if !k.page.CompareAndSwap(p, nil) {
		return false
	}
	t.placeOf(k.group, k.name, k.part).CompareAndSwap(k, nil)
	t.add(k.untrusted, -1)
	t.byHash.Compute(t.hash(k.counterID), func(current *key, _ bool) (*key, xsync.ComputeOp) {
		if current != k {
			return current, xsync.CancelOp
		}
		return nil, xsync.DeleteOp
	})
	return true
}

// reserve claims room for a key. Untrusted keys may fill half the table.
func (t *keyTable) reserve(untrusted bool) bool {
	if untrusted && !incrementBelow(&t.untrusted, t.max/2) {
		return false
	}
	if !incrementBelow(&t.count, t.max) {
		if untrusted {
			t.untrusted.Add(-1)
		}
		return false
	}
	return true
}

// add counts n more keys, whatever the cap.
func (t *keyTable) add(untrusted bool, n int64) {
	t.count.Add(n)
	if untrusted {
		t.untrusted.Add(n)
	}
}

func incrementBelow(n *atomic.Int64, limit int64) bool {
	for {
		old := n.Load()
		if old >= limit {
			return false
		}
		if n.CompareAndSwap(old, old+1) {
			return true
		}
	}
}

// nearlyFull reports whether the table, or its share for untrusted keys, is nine tenths full.
func (t *keyTable) nearlyFull() bool {
	return 10*t.count.Load() >= 9*t.max || 20*t.untrusted.Load() >= 9*t.max
}
