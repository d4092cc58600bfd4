package redisstore

import (
	"crypto/sha256"
	"encoding/base64"
	"hash/maphash"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// A requestKey is a call's group, counters and limits, but not its costs. Calls
// with equal keys are batched. A change of policy makes a new key.
type requestKey struct {
	id       requestID
	group    string          // It has been through text.Bound.
	counters []store.Counter // So have their names and parts.

	// These have an entry for each counter.
	redisKeys []string
	hashes    []uint64

	// hold is how long a lease lasts: a hundredth of the shortest window, and at
	// most a second.
	hold time.Duration
}

// A requestID is the hashes of a call's group and of its whole requestKey.
type requestID struct{ group, key uint64 }

// The hashes have a random seed, so a tenant cannot choose names that collide.
var groupSeed, nameSeed, partSeed = maphash.MakeSeed(), maphash.MakeSeed(), maphash.MakeSeed()

func mix(hash, n uint64) uint64 { return (hash^hash>>32)*0x9e3779b97f4a7c15 + n }

func hashCounter(group uint64, c *store.Counter) uint64 {
	return group ^ maphash.String(nameSeed, c.Name) ^ maphash.String(partSeed, c.Part)
}

func identify(group string, counters []store.Counter) requestID {
	id := requestID{group: maphash.String(groupSeed, group)}
	for i := range counters {
		c := &counters[i]
		id.key = mix(mix(mix(id.key, hashCounter(id.group, c)), uint64(c.Limit)), uint64(c.Window))
	}
	return id
}

func newRequestKey(prefix string, id requestID, group string, counters []store.Counter) *requestKey {
	k := &requestKey{
		id: id, group: keep(group), counters: slices.Clone(counters), hold: time.Second,
		redisKeys: make([]string, len(counters)), hashes: make([]uint64, len(counters)),
	}
	tag := groupKey(prefix, group)
	for i := range k.counters {
		c := &k.counters[i]
		k.redisKeys[i], k.hashes[i] = tag+":"+segment(c.Name)+":"+segment(c.Part), hashCounter(id.group, c)
		*c = store.Counter{Name: keep(c.Name), Part: keep(c.Part), Limit: c.Limit, Window: c.Window, Algorithm: c.Algorithm, Shadow: c.Shadow}
		k.hold = min(k.hold, holdFor(c.Window))
	}
	return k
}

func holdFor(window time.Duration) time.Duration { return min(window/100, time.Second) }

func keep(s string) string { return strings.Clone(text.Bound(s)) }

func (k *requestKey) matches(group string, counters []store.Counter) bool {
	if k.group != text.Bound(group) || len(k.counters) != len(counters) {
		return false
	}
	for i := range counters {
		a, b := &k.counters[i], &counters[i]
		if a.Limit != b.Limit || a.Window != b.Window || a.Algorithm != b.Algorithm || a.Shadow != b.Shadow ||
			a.Name != text.Bound(b.Name) || a.Part != text.Bound(b.Part) {
			return false
		}
	}
	return true
}

func (k *requestKey) equal(other *requestKey) bool {
	return slices.Equal(k.redisKeys, other.redisKeys) && slices.Equal(k.counters, other.counters)
}

// probeKey returns the key of a counter that no call uses, in the same hash slot as key.
func probeKey(key string) *requestKey {
	return &requestKey{
		redisKeys: []string{key[:strings.IndexByte(key, '}')+1] + ":probe"},
		counters:  []store.Counter{{Limit: store.MaxLimit, Window: time.Second, Algorithm: store.Fixed}},
	}
}

// groupKey is how all of a group's keys start. The @ keeps the hash tag from
// being empty, which Cluster would ignore.
//
// A whole key is PREFIX:v1:{@GROUP}:RULE:PART, in at most 375 bytes, and v1 is the format's
// version. GROUP is the tenant, empty for anonymous calls, or the key given to Take. PART is
// the method, address or :NAME=VALUE of a split rule. A probe's key ends in :probe.
func groupKey(prefix, group string) string { return prefix + ":v1:{@" + segment(group) + "}" }

const maxSegment = 100

// segment has no colon or brace in it. Escaping leaves no #, so a digest cannot
// be mistaken for text.
func segment(s string) string {
	if len(s) <= maxSegment {
		if escaped := url.QueryEscape(s); len(escaped) <= maxSegment {
			return escaped
		}
	}
	sum := sha256.Sum256([]byte(s))
	return "#" + base64.RawURLEncoding.EncodeToString(sum[:])
}
