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

// A requestKey is a call's group, counters and limits. Calls with equal keys can
// share a request, a refusal or a lease. A change of policy makes a new key.
type requestKey struct {
	id       callID
	group    string          // through text.Bound
	counters []store.Counter // their names and parts likewise
	keys     []string

	// hold is how long an answer stays good: a hundredth of the shortest
	// window, and at most a second.
	hold time.Duration
}

// A callID is the hashes of a call's group and of its whole requestKey.
type callID struct{ group, request uint64 }

var seed = maphash.MakeSeed()

func identify(group string, counters []store.Counter) callID {
	const mix = 0x9e3779b97f4a7c15
	id := callID{group: maphash.String(seed, group)}
	id.request = id.group
	for i := range counters {
		c := &counters[i]
		id.request = (id.request^maphash.String(seed, c.Name))*mix + maphash.String(seed, c.Part)
		id.request = ((id.request*mix+uint64(c.Limit))*mix+uint64(c.Window))*mix + uint64(c.Cost)
	}
	return id
}

func newRequestKey(prefix string, id callID, group string, counters []store.Counter) *requestKey {
	s := &requestKey{id: id, group: keep(group), counters: slices.Clone(counters), keys: make([]string, len(counters)), hold: time.Second}
	tag := groupKey(prefix, group)
	for i, c := range counters {
		s.keys[i] = tag + ":" + segment(c.Name) + ":" + segment(c.Part)
		s.counters[i].Name, s.counters[i].Part = keep(c.Name), keep(c.Part)
		s.hold = min(s.hold, holdFor(c.Window))
	}
	return s
}

func holdFor(window time.Duration) time.Duration { return min(window/100, time.Second) }

func keep(s string) string { return strings.Clone(text.Bound(s)) }

func (s *requestKey) is(group string, counters []store.Counter) bool {
	if s.group != text.Bound(group) || len(s.counters) != len(counters) {
		return false
	}
	for i := range counters {
		a, b := &s.counters[i], &counters[i]
		if a.Limit != b.Limit || a.Window != b.Window || a.Cost != b.Cost || a.Algorithm != b.Algorithm || a.Shadow != b.Shadow ||
			a.Name != text.Bound(b.Name) || a.Part != text.Bound(b.Part) {
			return false
		}
	}
	return true
}

func (s *requestKey) equal(other *requestKey) bool {
	return s.group == other.group && slices.Equal(s.counters, other.counters)
}

// groupKey is how all of a group's keys start. The @ keeps the hash tag from
// being empty, which Cluster would ignore.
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
