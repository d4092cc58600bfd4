package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

func (h *Handler) getShadow(r *request) (*adminapi.Shadow, *failure) {
	list, rule := h.activity.Shadow(), r.query.Get("rule")
	if r.query.Has("rule") {
		if failed := h.checkShadowRule(rule, list.Entries()); failed != nil {
			return nil, failed
		}
	}
	return h.shadow(list, rule), nil
}

func (h *Handler) clearShadow(r *request) (*adminapi.Shadow, *failure) {
	fresh := h.activity.ClearShadow()
	faultlog.OrDefault(h.logger).Info("tenantlimit: shadow list cleared", "by", text.Label(r.who))
	return h.shadow(fresh, ""), nil
}

// shadow describes a list, with the most calls first. With a rule, it leaves out the other rules.
func (h *Handler) shadow(list *activity.ShadowList, rule string) *adminapi.Shadow {
	report := &adminapi.Shadow{
		Node:       h.node,
		Since:      list.Since.UTC().Truncate(time.Second),
		MaxEntries: activity.MaxShadowEntries,
		Entries:    []adminapi.ShadowEntry{},
	}
	for _, e := range list.Entries() {
		if rule == "" || e.IsUnder(rule) {
			entry := adminapi.ShadowEntry{Who: adminapi.WhoIs(e.Tenant), Rule: e.Rule, Count: e.Calls, Last: e.Last.UTC()}
			report.Entries = append(report.Entries, entry)
		}
	}
	slices.SortFunc(report.Entries, func(a, b adminapi.ShadowEntry) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.ID(), b.ID()), cmp.Compare(a.Rule, b.Rule))
	})
	report.Unlisted = list.Unlisted()
	report.Complete = report.Unlisted == 0
	return report
}
