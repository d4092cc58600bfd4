package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/decision"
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
	report := h.shadow(list, rule)
	if len(report.Entries) == 0 {
		report.Warning = h.doubtAboutEmptyList(rule)
	}
	return report, nil
}

// doubtAboutEmptyList says why an empty list is no sign that a limit would refuse nobody, or returns "".
func (h *Handler) doubtAboutEmptyList(rule string) string {
	table := h.engine.Policy()
	coversCapacity := rule == "" || rule == decision.CapacityRule
	switch {
	case table.MayShadow(rule), coversCapacity && table.Pools.AnyInShadow():
		return ""
	case rule == "":
		return "Nothing is in shadow in this node's policy, so this says nothing of whom a limit would refuse."
	}
	return fmt.Sprintf("%s is not in shadow in this node's policy, so this says nothing of whom it refuses.", rule)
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
