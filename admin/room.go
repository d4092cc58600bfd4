package admin

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// This file has the two routes that give a tenant room and leave its limit alone: reset and grant.

// maxReason is the same as an override's.
const maxReason = 1000

func (h *Handler) reset(r *request) (*adminapi.Change, *failure) {
	rule := r.query.Get("rule")
	c, failed := h.checkedCall(r, rule)
	if failed != nil {
		return nil, failed
	}
	var err error
	if rule == "" {
		err = h.limiter.ResetUsage(r.Context(), c)
	} else {
		err = h.limiter.ResetRule(r.Context(), c, rule)
	}
	switch {
	case errors.Is(err, tenantlimit.ErrNoSuchBudget):
		return nil, badField("rule", err.Error())
	case err != nil:
		return nil, unconfirmed(err)
	}
	h.changeLogger(r, rule).Info("tenantlimit: usage reset", "by", text.Label(r.who))
	return h.roomChange(r, rule), nil
}

func (h *Handler) grant(r *request) (*adminapi.Change, *failure) {
	body, failed := readGrant(r)
	if failed != nil {
		return nil, failed
	}
	rule := cmp.Or(r.query.Get("rule"), adminapi.MainRule)
	c, failed := h.checkedCall(r, rule)
	if failed != nil {
		return nil, failed
	}
	err := h.limiter.Grant(r.Context(), c, rule, body.Units)
	if errors.Is(err, tenantlimit.ErrNoSuchBudget) {
		return nil, badField("rule", err.Error())
	}
	logger := h.changeLogger(r, rule).With("units", body.Units, "by", text.Label(r.who), "reason", body.Reason)
	if err != nil {
		// The store may have the grant all the same, so its author is on record.
		logger.Warn("tenantlimit: grant not confirmed", "error", err)
		return nil, unconfirmed(fmt.Errorf("%w; grants add up, so look at the tenant before you repeat it", err))
	}
	logger.Info("tenantlimit: units granted")

	after := h.tenant(r.Context(), c, nil, tenantlimit.CapacityStatus{})
	change := h.roomChange(r, rule)
	change.Granted = body.Units
	change.Budget = after.Budget(rule)
	change.Warning = grantWarnings(after, change.Budget)
	return change, nil
}

func readGrant(r *request) (body adminapi.Grant, failed *failure) {
	if failed := decode(r, &body, "units and reason"); failed != nil {
		return body, failed
	}
	body.Reason = strings.TrimSpace(body.Reason)
	switch {
	case body.Units < 1 || body.Units > store.MaxLimit:
		return body, badField("units", "must be a whole number from 1 to 10^12")
	case body.Reason == "":
		return body, badField("reason", "is missing: say why, for whoever finds this grant in the log")
	case len(body.Reason) > maxReason:
		return body, badField("reason", "is over 1,000 bytes")
	}
	return body, nil
}

// checkedCall returns the call whose budgets r is about, where rule is "" for all of them. It refuses a
// request that would succeed on some other budget than the one that was meant.
func (h *Handler) checkedCall(r *request, rule string) (tenantlimit.Call, *failure) {
	t, failed := h.getTenant(r)
	if failed != nil {
		return r.call, failed
	}
	c := r.call
	budget := t.Budget(rule)
	switch {
	case r.query.Has("rule") && r.query.Get("rule") == "":
		return c, badField("rule", "is empty")
	case c.Plan != "" && t.Plan == "":
		return c, badField("plan", fmt.Sprintf("%.80q is not a plan that this tenant can have", c.Plan))
	case rule == "":
	case budget == nil:
		return c, badField("rule", noSuchRule(r, t, rule))
	case len(r.keys) > 0 && !slices.Contains(r.keys, budget.Key):
		return c, badField(keyParameter, fmt.Sprintf("rule %s has no budget for each %s", rule, strings.Join(r.keys, " or ")))
	}
	c.Plan = t.Plan
	return c, nil
}

func noSuchRule(r *request, t *adminapi.Tenant, rule string) string {
	var known []string
	for _, b := range t.Budgets {
		known = append(known, b.Rule)
	}
	return fmt.Sprintf("this tenant has no rule %.80q", rule) + r.advice(*t, known)
}

// changeLogger names what r changes. It leaves out the values of keys.
func (h *Handler) changeLogger(r *request, rule string) *slog.Logger {
	logger := faultlog.OrDefault(h.logger)
	if len(r.keys) > 0 {
		logger = logger.With("keys", strings.Join(r.keys, ","))
	}
	logger = logger.With("tenant", text.Label(r.call.Tenant))
	if rule != "" {
		logger = logger.With("rule", rule)
	}
	return logger
}

func (h *Handler) roomChange(r *request, rule string) *adminapi.Change {
	scope := adminapi.ScopeOf(h.limiter.StoreStatus().Shared)
	return &adminapi.Change{Who: adminapi.WhoIs(r.call.Tenant), Changed: true, Scope: scope, Rule: rule, Keys: r.keys}
}

// grantWarnings says why a grant that was made may not do what was meant.
func grantWarnings(t adminapi.Tenant, b *adminapi.Budget) string {
	if b == nil || b.Usage == nil {
		return "The grant was made, but the budget could not be read afterwards. Do not repeat it."
	}
	var warnings []string
	warn := func(applies bool, warning string) {
		if applies {
			warnings = append(warnings, warning)
		}
	}
	warn(t.Recent.Calls == 0 && b.Usage.Used == 0, "That budget is unused, and this node has had no call from that tenant in the last minute: check the id.")
	warn(t.PlanUnknown, "The tenant's plan is unknown here, so these figures are for a call that names none.")
	warn(b.Shadow || b.Unlimited, "That budget is not enforced, so the grant changes nothing until it is.")
	warn(b.Limit == 0 && !b.Unlimited, "That budget is blocked, and a grant does not change that.")
	warn(b.Wait() != "", "That budget still has no room.")
	return strings.Join(warnings, " ")
}
