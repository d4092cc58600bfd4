package redisstore

import (
	"crypto/sha256"
	"encoding/base64"
	"hash/maphash"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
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

	hasQuota bool
	// scriptKeys is the script's KEYS, in the form that the client takes: redisKeys,
	// and then each Periodic counter's key in the first format.
	scriptKeys []any

	// hold is how long an advance lasts: a hundredth of the shortest window, and at
	// most a second.
	hold time.Duration
}

// A requestID is the hashes of a call's group and of its whole requestKey.
type requestID struct{ group, key uint64 }

// The hashes have a random seed, so a tenant cannot choose names that collide. With 64 bits, equal hashes are
// taken to mean equal inputs, so the inputs need not be kept or compared.
var seed = maphash.MakeSeed()

func mix(hash, n uint64) uint64 { return maphash.Comparable(seed, [2]uint64{hash, n}) }

func hashCounter(group uint64, c *store.Counter) uint64 {
	return mix(group+uint64(c.Kind)<<8+uint64(c.Period), maphash.Comparable(seed, [2]string{c.Name, c.Part}))
}

func identify(group string, counters []store.Counter) requestID {
	id := requestID{group: maphash.String(seed, group)}
	id.key = id.group
	for _, c := range counters {
		// These may differ among the calls of one job.
		c.Cost, c.Lease = 0, 0
		c.Refundable, c.Untrusted, c.Reserve = false, false, false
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
	k.scriptKeys = make([]any, len(counters))
	for i := range k.counters {
		c := &k.counters[i]
		k.redisKeys[i], k.hashes[i] = tag+":"+segment(c.Name)+":"+segment(c.Part), hashCounter(id.group, c)
		if c.Kind == store.Periodic {
			k.scriptKeys = append(k.scriptKeys, k.redisKeys[i]+format1Suffix)
		}
		if isQuota(*c) {
			k.redisKeys[i] += quotaSuffix(c)
			k.hasQuota = true
		}
		k.scriptKeys[i] = k.redisKeys[i]
		c.Name, c.Part = "", ""
		k.hold = min(k.hold, holdFor(c.Window))
	}
	return k
}

// A keyCache holds the requestKeys of recent calls, which never change once they are made. A key's hash chooses
// its entry, and it replaces whichever key was there.
type keyCache [4096]atomic.Pointer[requestKey]

func (s *Store) keyOf(c *call) *requestKey {
	place := &s.keys[c.id.key%uint64(len(s.keys))]
	key := place.Load()
	if key == nil || key.id != c.id {
		key = newRequestKey(s.prefix, c.id, c.group, c.counters)
		place.Store(key)
	}
	return key
}

func holdFor(window time.Duration) time.Duration { return min(window/100, time.Second) }

// probeKey returns the key of a counter that no call uses, in the same hash slot as key.
func probeKey(key string) *requestKey {
	probe := key[:strings.IndexByte(key, '}')+1] + ":probe"
	return &requestKey{
		redisKeys:  []string{probe},
		scriptKeys: []any{probe},
		counters:   []store.Counter{{Limit: store.MaxLimit, Window: time.Second, Algorithm: store.Fixed}},
	}
}

// groupKey is how all of a group's keys start. The @ keeps the hash tag from
// being empty, which Cluster would ignore.
//
// A whole key is PREFIX:v1:{@GROUP}:RULE:PART, in at most 384 bytes, and v1 is the format's
// version. GROUP is the tenant, empty for anonymous calls, or the key given to Take. PART is
// the method, address or :NAME=VALUE of a split rule. A probe's key ends in :probe, and
// a quota's has a suffix such as :month or :inflight.
func groupKey(prefix, group string) string { return prefix + ":v1:{@" + segment(group) + "}" }

const maxSegment = 100

// segment returns s in a form that has no colon or brace: either escaped or as a digest. Only a digest contains
// a #, so the two forms cannot collide.
func segment(s string) string {
	if len(s) <= maxSegment {
		if escaped := url.QueryEscape(s); len(escaped) <= maxSegment {
			return escaped
		}
	}
	sum := sha256.Sum256([]byte(s))
	return "#" + base64.RawURLEncoding.EncodeToString(sum[:])
}
