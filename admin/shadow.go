package admin

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// maxShadowEntries bounds the pairs of a tenant and a rule that a shadowList holds.
const maxShadowEntries = 100_000

// A shadowList counts the calls that a shadow budget would have refused, by tenant
// and rule. It evicts nothing, so it is complete unless unlisted is above zero. It
// is safe for concurrent use.
type shadowList struct {
	since    time.Time
	entries  *xsync.Map[shadowKey, *shadowCount]
	size     atomic.Int64
	unlisted atomic.Int64
}

type shadowKey struct{ tenant, rule string }

type shadowCount struct {
	calls atomic.Int64
	last  atomic.Int64 // This is in Unix seconds.
}

func newShadowList() *shadowList {
	return &shadowList{since: time.Now(), entries: xsync.NewMap[shadowKey, *shadowCount]()}
}

func (s *shadowList) record(tenant, rule string) {
	count, ok := s.entries.Load(shadowKey{tenant, rule})
	if !ok && len(tenant) <= maxTrackedID {
		count, _ = s.entries.LoadOrCompute(shadowKey{strings.Clone(tenant), rule}, s.newCount)
	}
	if count == nil {
		s.unlisted.Add(1)
		return
	}
	// The time goes first, so that a reader who sees a call sees a time too.
	count.last.Store(time.Now().Unix())
	count.calls.Add(1)
}

func (s *shadowList) newCount() (count *shadowCount, full bool) {
	if s.size.Add(1) > maxShadowEntries {
		return nil, true
	}
	return new(shadowCount), false
}

// report puts the most calls first. With a rule, it leaves out the other rules.
func (s *shadowList) report(node, rule string) *adminapi.Shadow {
	report := &adminapi.Shadow{Node: node, Since: s.since.UTC().Truncate(time.Second), MaxEntries: maxShadowEntries, Entries: []adminapi.ShadowEntry{}}
	for key, count := range s.entries.All() {
		if calls := count.calls.Load(); calls > 0 && (rule == "" || rule == key.rule) {
			last := time.Unix(count.last.Load(), 0).UTC()
			report.Entries = append(report.Entries, adminapi.ShadowEntry{Who: adminapi.WhoIs(key.tenant), Rule: key.rule, Count: calls, Last: last})
		}
	}
	slices.SortFunc(report.Entries, func(a, b adminapi.ShadowEntry) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.ID(), b.ID()), cmp.Compare(a.Rule, b.Rule))
	})
	report.Unlisted = s.unlisted.Load()
	report.Complete = report.Unlisted == 0
	return report
}

func (h *Handler) getShadow(r *request) (*adminapi.Shadow, *failure) {
	return h.activity.shadow.Load().report(h.node, r.query.Get("rule")), nil
}

func (h *Handler) clearShadow(r *request) (*adminapi.Shadow, *failure) {
	fresh := newShadowList()
	h.activity.shadow.Store(fresh)
	faultlog.OrDefault(h.logger).Info("tenantlimit: shadow list cleared", "by", text.Label(r.who))
	return fresh.report(h.node, ""), nil
}
