package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/policy"
)

const nodeOnlyWarning = "This override is on this node only, and will not survive a restart."

func (h *Handler) setOverride(r *request) (change adminapi.Change, err error) {
	c, err := r.call()
	if err != nil {
		return change, err
	}
	var body adminapi.SetOverride
	if err := r.decode(&body); err != nil {
		return change, err
	}
	o := policy.Override{Tenant: c.Tenant, Reason: strings.TrimSpace(body.Reason), By: text.Label(r.who)}
	o.Budget, err = body.Decode()
	if err != nil {
		return change, badField("window", err.Error())
	}
	o.Until, err = endOf(body)
	if err != nil {
		return change, err
	}

	change = adminapi.Change{Who: adminapi.WhoIs(c.Tenant), Changed: true, Scope: adminapi.Fleet, Override: adminapi.OverrideOf(o)}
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
		return change, badField(field, mistake.Reason)
	}
	if err != nil {
		return change, unconfirmed(err)
	}
	change.Warning = strings.TrimSpace(change.Warning + h.overrideWarnings(r.Context(), c))
	return change, nil
}

// overrideWarnings says why an override that is in force may not do what was meant.
func (h *Handler) overrideWarnings(ctx context.Context, c tenantlimit.Call) (warnings string) {
	t := h.tenant(ctx, c, adminapi.Overrides{}, tenantlimit.CapacityStatus{})
	if t.Recent.Calls == 0 {
		warnings += " This node has had no call from that tenant in the last minute: check the id."
	}
	if t.Recent.RefusedForCapacity > 0 {
		warnings += " Some of its calls found the server full, and a higher limit does not change that."
	}
	for _, b := range t.Budgets {
		if b.Rule != adminapi.MainRule && b.Wait() != "" {
			warnings += fmt.Sprintf(" Rule %s is still refusing, and this override does not change it.", b.Rule)
		}
	}
	return warnings
}

func endOf(body adminapi.SetOverride) (time.Time, error) {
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

func (h *Handler) clearOverride(r *request) (change adminapi.Change, err error) {
	c, err := r.call()
	if err != nil {
		return change, err
	}
	change = adminapi.Change{Who: adminapi.WhoIs(c.Tenant), Scope: adminapi.ScopeOf(h.shared != nil)}
	if h.shared == nil {
		change.Changed = h.limiter.Policies().ClearOverride(c.Tenant, r.who)
	} else {
		change.Changed, err = h.shared.ClearOverride(r.Context(), c.Tenant, r.who)
	}
	if err != nil {
		return change, unconfirmed(err)
	}
	return change, nil
}

func (h *Handler) reset(r *request) (change adminapi.Change, err error) {
	c, err := r.call()
	if err != nil {
		return change, err
	}
	c.Plan = cmp.Or(c.Plan, h.activity.of(c.Tenant).lastPlan())
	change = adminapi.Change{Who: adminapi.WhoIs(c.Tenant), Changed: true, Scope: adminapi.ScopeOf(h.limiter.StoreStatus().Shared), Keys: r.keys}
	logger := faultlog.OrDefault(h.logger)
	if r.query.Has(keyParameter) {
		if err := r.checkKeys(h.tenant(r.Context(), c, adminapi.Overrides{}, tenantlimit.CapacityStatus{})); err != nil {
			return change, err
		}
		logger = logger.With("keys", strings.Join(change.Keys, ","))
	}
	if err := h.limiter.ResetUsage(r.Context(), c); err != nil {
		return change, unconfirmed(err)
	}
	logger.Info("tenantlimit: usage reset", "tenant", text.Label(c.Tenant), "by", text.Label(r.who))
	return change, nil
}

// unconfirmed wraps a store's error, after which the change may or may not stand.
func unconfirmed(err error) error { return fmt.Errorf("the change was not confirmed: %w", err) }
