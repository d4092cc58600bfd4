package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/policy"
)

const nodeOnlyWarning = "This override is on this node only, and will not survive a restart unless the node uses filestore."

// target returns the tenant, rule and key of the override that r is about.
func (h *Handler) target(r *request) (policy.Override, *failure) {
	o := policy.Override{Tenant: r.call.Tenant, Rule: r.query.Get("rule"), Key: r.query.Get(keyParameter)}
	if o.Rule == adminapi.MainRule {
		o.Rule = ""
	}
	switch {
	case r.query.Has("rule") && r.query.Get("rule") == "":
		return o, badField("rule", "is empty")
	case !r.query.Has(keyParameter):
		return o, nil
	case o.Rule == "" || len(r.query[keyParameter]) > 1:
		return o, badField(keyParameter, "must be given once, with the rule that it belongs to")
	case strings.Contains(o.Key, "="):
		return o, r.readKeys()
	}
	for _, listed := range h.limiter.Policies().Overrides() {
		if listed.Tenant == o.Tenant && listed.Rule == o.Rule && listed.Key != "" && adminapi.HideKey(o.Tenant, listed.Key) == o.Key {
			o.Key = listed.Key
			return o, nil
		}
	}
	return o, badField(keyParameter, "must be a name and a value, such as user=ann, or the key of an override in force as it is listed")
}

func (h *Handler) setOverride(r *request) (*adminapi.Change, *failure) {
	o, failed := h.target(r)
	if failed != nil {
		return nil, failed
	}
	var body adminapi.SetOverride
	if failed := decode(r, &body, "limit, window, unlimited, reason, and for or until"); failed != nil {
		return nil, failed
	}
	budget, err := body.Decode()
	if err != nil {
		return nil, badField("window", err.Error())
	}
	until, failed := endOf(body)
	if failed != nil {
		return nil, failed
	}

	o.Budget, o.Until, o.Reason, o.By = budget, until, strings.TrimSpace(body.Reason), text.Label(r.who)
	change := &adminapi.Change{Who: adminapi.WhoIs(o.Tenant), Changed: true, Scope: adminapi.Fleet, Override: adminapi.OverrideOf(o)}
	if h.shared != nil {
		err = h.shared.SetOverride(r.Context(), o)
	} else {
		err = h.limiter.Policies().SetOverride(o)
		change.Scope, change.Warning = adminapi.Node, nodeOnlyWarning
	}
	if mistake, ok := errors.AsType[*policy.FieldError](err); ok {
		field := strings.Join(mistake.Path, ".")
		if field == "until" && body.For != "" {
			field = "for"
		}
		return nil, badField(field, mistake.Reason)
	}
	if err != nil {
		return nil, unconfirmed(err)
	}
	change.Warning = strings.TrimSpace(change.Warning + h.overrideWarnings(r.Context(), o))
	return change, nil
}

// overrideWarnings says why an override that is in force may not do what was meant.
func (h *Handler) overrideWarnings(ctx context.Context, o policy.Override) (warnings string) {
	c := tenantlimit.Call{Tenant: o.Tenant}
	if name, value, found := strings.Cut(o.Key, "="); found {
		c.SetKey(name, value)
	}
	t := h.tenant(ctx, c, nil, tenantlimit.CapacityStatus{})
	if t.Recent.Calls == 0 {
		warnings += " This node has had no call from that tenant in the last minute: check the id."
	}
	if t.Recent.RefusedForCapacity > 0 {
		warnings += " Some of its calls found the server full, and a higher limit does not change that."
	}
	for _, b := range t.Budgets {
		if b.Rule == o.Rule && b.Shadow {
			warnings += " That rule is in shadow, so this override is not enforced."
		}
		if b.Wait() == "" || b.Rule == adminapi.MainRule && o.Rule == "" {
			continue
		}
		state := "is still refusing"
		switch {
		case t.PlanUnknown:
			state = "would refuse a call that names no plan"
		case t.Recent.Calls == 0:
			state = "has no room now"
		}
		cause := "and this override does not change it"
		if b.Rule == o.Rule {
			cause = "with " + b.Used() + " used"
		}
		warnings += fmt.Sprintf(" Rule %s %s, %s.", b.Rule, state, cause)
	}
	return warnings
}

func endOf(body adminapi.SetOverride) (time.Time, *failure) {
	if (body.For == "") == (body.Until == "") {
		return time.Time{}, badField("for", "give either for, such as 2h, or until: every override ends")
	}
	if body.For != "" {
		length, err := duration.Parse(body.For)
		if err != nil {
			return time.Time{}, badField("for", err.Error())
		}
		return time.Now().Add(length).Truncate(time.Millisecond), nil
	}
	until, err := time.Parse(time.RFC3339, body.Until)
	if err != nil {
		return time.Time{}, badField("until", "must be a time with its zone, such as 2030-01-02T15:04:05Z")
	}
	return until, nil
}

func (h *Handler) clearOverride(r *request) (*adminapi.Change, *failure) {
	o, failed := h.target(r)
	if failed != nil {
		return nil, failed
	}
	change := &adminapi.Change{Who: adminapi.WhoIs(o.Tenant), Scope: adminapi.ScopeOf(h.shared != nil)}
	var err error
	if h.shared != nil {
		change.Changed, err = h.shared.ClearOverride(r.Context(), o.Tenant, r.who, o.Target())
	} else {
		change.Changed = h.limiter.Policies().ClearOverride(o.Tenant, r.who, o.Target())
	}
	if err != nil {
		return nil, unconfirmed(err)
	}
	if slices.ContainsFunc(h.limiter.Policies().Overrides(), func(other policy.Override) bool { return other.Tenant == o.Tenant }) {
		change.Warning = "The tenant still has other overrides: each is cleared by its own rule and key."
	}
	return change, nil
}

// unconfirmed reports a store's error, after which the change may or may not stand.
func unconfirmed(err error) *failure {
	return fail(http.StatusServiceUnavailable, "the change was not confirmed: "+err.Error())
}
