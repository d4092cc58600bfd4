package activity

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
)

// MaxShadowEntries bounds the pairs of a tenant and a rule that a ShadowList holds.
const MaxShadowEntries = 100_000

// A ShadowList counts the calls, messages and charges that limits in shadow would have refused,
// by tenant and rule. It evicts nothing, so it is complete unless Unlisted is above zero.
type ShadowList struct {
	Since time.Time

	entries  *xsync.Map[shadowKey, *shadowCount]
	size     atomic.Int64
	unlisted atomic.Int64
}

// A ShadowEntry is the calls of one tenant that one rule would have refused.
type ShadowEntry struct {
	Tenant, Rule string
	Calls        int64
	Last         time.Time // It is in whole seconds.
}

// IsUnder reports whether e is for a rule, its burst or its cap.
func (e ShadowEntry) IsUnder(rule string) bool { return compiled.IsPartOf(e.Rule, rule) }

type shadowKey struct{ tenant, rule string }

type shadowCount struct {
	calls atomic.Int64
	last  atomic.Int64 // This is in Unix seconds.
}

// Shadow returns the list that is being added to.
func (l *Log) Shadow() *ShadowList { return l.shadow.Load() }

// ClearShadow starts a new list, and returns it.
func (l *Log) ClearShadow() *ShadowList {
	list := &ShadowList{Since: time.Now(), entries: xsync.NewMap[shadowKey, *shadowCount]()}
	l.shadow.Store(list)
	return list
}

// Count lists a call, a message or a charge under every rule that would have refused it.
func (s *ShadowList) Count(tenant string, d *decision.Decision) {
	now := time.Now().Unix()
	listed := s.add(tenant, d.Rule, now)
	more := d.MoreCauses()
	for i, cause := range more {
		// Two limits can have one name, such as a rule's budget and its cap. The call still counts once.
		sameRule := func(c decision.Cause) bool { return c.Rule == cause.Rule }
		if cause.Rule != d.Rule && !slices.ContainsFunc(more[:i], sameRule) {
			listed = s.add(tenant, cause.Rule, now) && listed
		}
	}
	if !listed {
		s.unlisted.Add(1)
	}
}

// add counts a call under one rule, and reports whether there was room.
func (s *ShadowList) add(tenant, rule string, now int64) bool {
	count, found := s.entries.Load(shadowKey{tenant, rule})
	if !found && len(tenant) <= maxID && s.size.Load() < MaxShadowEntries {
		count, _ = s.entries.LoadOrCompute(shadowKey{strings.Clone(tenant), rule}, s.newCount)
	}
	if count == nil {
		return false
	}
	// The time goes first, so that a reader who sees a call sees a time too.
	count.last.Store(now)
	count.calls.Add(1)
	return true
}

func (s *ShadowList) newCount() (count *shadowCount, full bool) {
	if s.size.Add(1) > MaxShadowEntries {
		return nil, true
	}
	return new(shadowCount), false
}

// Entries returns the entries, in no order.
func (s *ShadowList) Entries() (entries []ShadowEntry) {
	for key, count := range s.entries.All() {
		if calls := count.calls.Load(); calls > 0 {
			entries = append(entries, ShadowEntry{key.tenant, key.rule, calls, time.Unix(count.last.Load(), 0)})
		}
	}
	return entries
}

// Unlisted returns how many calls are missing from an entry, for want of room.
func (s *ShadowList) Unlisted() int64 { return s.unlisted.Load() }
