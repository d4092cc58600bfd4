package redisstore

import (
	"crypto/sha256"
	"encoding/base64"
	"hash/maphash"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

// A requestKey is a call's group, counters and limits, but not its costs. Calls
// with equal keys are batched. A change of policy makes a new key.
type requestKey struct {
	id       requestID
	counters []store.Counter // They have no names or parts, which may be large.

	// These have an entry for each counter.
	redisKeys []string
	hashes    []uint64
	labels    []string // It is nil unless a counter has a Period.

	// hold is how long a lease lasts: a hundredth of the shortest window, and at
	// most a second.
	hold time.Duration
}

// A requestID is the hashes of a call's group and of its whole requestKey.
type requestID struct{ group, key uint64 }

// The hashes have a random seed, so a tenant cannot choose names that collide.
// At 64 bits they stand for what was hashed, which need not be kept or compared.
var seed = maphash.MakeSeed()

func mix(hash, n uint64) uint64 { return maphash.Comparable(seed, [2]uint64{hash, n}) }

func hashCounter(group uint64, c *store.Counter) uint64 {
	return mix(group+uint64(oneIf(c.Period != 0)), maphash.Comparable(seed, [2]string{c.Name, c.Part}))
}

func identify(group string, counters []store.Counter) requestID {
	id := requestID{group: maphash.String(seed, group)}
	id.key = id.group
	for _, c := range counters {
		c.Cost, c.Spent, c.Refundable, c.Untrusted = 0, 0, false, false
		c.Reserve = c.Reserve && c.Period != 0
		id.key = mix(id.key, maphash.Comparable(seed, c))
	}
	return id
}

func newRequestKey(prefix string, id requestID, group string, counters []store.Counter) *requestKey {
	k := &requestKey{
		id: id, counters: slices.Clone(counters), hold: time.Second,
		redisKeys: make([]string, len(counters)), hashes: make([]uint64, len(counters)),
	}
	tag := groupKey(prefix, group)
	for i := range k.counters {
		c := &k.counters[i]
		k.redisKeys[i], k.hashes[i] = tag+":"+segment(c.Name)+":"+segment(c.Part), hashCounter(id.group, c)
		if c.Period != 0 {
			k.labels = append(k.labels, make([]string, len(counters)-len(k.labels))...)
			k.redisKeys[i], k.labels[i] = k.redisKeys[i]+periodSuffix, labelOf(group, c)
		}
		c.Name, c.Part = "", ""
		k.hold = min(k.hold, holdFor(c.Window))
	}
	return k
}

// only returns the key of a request that nobody joins, for one counter that has a Period.
func (k *requestKey) only(i int) *requestKey {
	return &requestKey{id: requestID{group: k.id.group}, counters: k.counters[i:][:1], redisKeys: k.redisKeys[i:][:1], hashes: k.hashes[i:][:1], labels: k.labels[i:][:1]}
}

func hasPeriod(c store.Counter) bool { return c.Period != 0 }

func holdFor(window time.Duration) time.Duration { return min(window/100, time.Second) }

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
// the method, address or :NAME=VALUE of a split rule. A probe's key ends in :probe, and
// :period follows the key of a counter that has one.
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
