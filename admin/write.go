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
	"github.com/tenantlimit/tenantlimit/internal/overrideaccess"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/policy"
)

const nodeOnlyWarning = "This override is on this node only, and will not survive a restart unless the node uses filestore."

// An overrideKeeper is where a request's change goes.
type overrideKeeper interface {
	SetOverride(ctx context.Context, o policy.Override) error
	ClearOverride(ctx context.Context, tenant, by string, targets ...policy.Target) (found bool, err error)
}

// nodeOverrides keeps overrides in this node's Set alone.
type nodeOverrides struct{ policies *policy.Set }

func (n nodeOverrides) SetOverride(_ context.Context, o policy.Override) error {
	return n.policies.SetOverride(o)
}

func (n nodeOverrides) ClearOverride(_ context.Context, tenant, by string, targets ...policy.Target) (bool, error) {
	return n.policies.ClearOverride(tenant, by, targets...), nil
}

// keeperOf returns where o belongs, and whom a change there covers.
func (h *Handler) keeperOf(o policy.Override) (overrideKeeper, adminapi.Scope) {
	if h.shared == nil || o.ThisNode {
		return nodeOverrides{h.limiter.Policies()}, adminapi.Node
	}
	return h.shared, adminapi.Fleet
}

// target returns the tenant, rule and key of the override that r is about.
func (h *Handler) target(r *request) (policy.Override, *failure) {
	o := policy.Override{Tenant: r.call.Tenant, Rule: r.query.Get("rule"), Key: r.query.Get(keyParameter)}
	// With no fleet, every override is this node's already.
	o.ThisNode = h.shared != nil && r.query.Get(thisNodeParameter) == "true"
	if o.Rule == adminapi.MainRule || o.Rule == adminapi.CapRule {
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
	target, failed := h.target(r)
	if failed != nil {
		return nil, failed
	}
	var body adminapi.SetOverride
	if failed := decode(r, &body, "limit, window, unlimited, concurrency, reason, and for or until"); failed != nil {
		return nil, failed
	}
	overrides, failed := overridesIn(r, body, target)
	if failed != nil {
		return nil, failed
	}
	// A mistake in one must not leave the other in force.
	for _, o := range overrides {
		if err := h.limiter.Policies().CheckOverride(o); err != nil {
			return nil, notSet(err, body)
		}
	}
	keeper, scope := h.keeperOf(target)
	var targets []policy.Target
	for _, o := range overrides {
		targets = append(targets, o.Target())
	}
	replaced, err := h.endedBy(r.Context(), target.Tenant, targets, func(ctx context.Context) error {
		for _, o := range overrides {
			if err := keeper.SetOverride(ctx, o); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, notSet(err, body)
	}

	change := &adminapi.Change{Who: adminapi.WhoIs(target.Tenant), Changed: true, Scope: scope, Override: adminapi.OverrideOf(overrides[0]), Replaced: replaced}
	if len(overrides) > 1 {
		change.Cap = adminapi.OverrideOf(overrides[1])
	}
	if scope == adminapi.Node {
		change.Warning = nodeOnlyWarning
	}
	if slices.ContainsFunc(replaced, func(o adminapi.Override) bool { return o.Until.After(overrides[0].Until) }) {
		change.Warning += " The override that was replaced would have lasted longer, and does not come back when this one ends."
	}
	change.Warning = strings.TrimSpace(change.Warning + h.warnings(r.Context(), overrides))
	return change, nil
}

// overridesIn returns the overrides of o's target that a body asks for: a budget, a cap, or both in that order.
func overridesIn(r *request, body adminapi.SetOverride, o policy.Override) ([]policy.Override, *failure) {
	budget, err := body.Decode()
	if err != nil {
		return nil, badField("window", err.Error())
	}
	until, failed := endOf(body)
	if failed != nil {
		return nil, failed
	}
	o.Until, o.Reason, o.By = until, strings.TrimSpace(body.Reason), text.Label(r.who)

	var overrides []policy.Override
	if budget != (policy.Budget{}) || body.Concurrency == nil {
		if r.query.Get("rule") == adminapi.CapRule {
			return nil, badField("rule", `"concurrency" is a cap, not a budget: give only a concurrency`)
		}
		ofBudget := o
		ofBudget.Budget = budget
		overrides = append(overrides, ofBudget)
	}
	if body.Concurrency != nil {
		if *body.Concurrency == 0 {
			return nil, badField("concurrency", "must be at least 1: to refuse every call, block the tenant")
		}
		o.Concurrency = *body.Concurrency
		overrides = append(overrides, o)
	}
	return overrides, nil
}

// notSet reports a mistake in an override, or else a fault in sharing it.
func notSet(err error, body adminapi.SetOverride) *failure {
	mistake, ok := errors.AsType[*policy.FieldError](err)
	if !ok {
		failed := unconfirmed(err)
		failed.Message += ". To act without the fleet, repeat it on each node with --this-node (this_node=true)"
		return failed
	}
	field := strings.Join(mistake.Path, ".")
	if field == "until" && body.For != "" {
		field = "for"
	}
	return badField(field, mistake.Reason)
}

// warnings says what may surprise whoever has just set these overrides, which are of one tenant and rule.
func (h *Handler) warnings(ctx context.Context, overrides []policy.Override) (warnings string) {
	first, last := overrides[0], overrides[len(overrides)-1]
	if h.engine.Activity(first.Tenant).Recent(h.engine.Now()).Calls == 0 {
		warnings += " This node has had no call from that tenant in the last minute: check the id."
	}
	// The rest of these come from the store, which a change to this node must not wait for.
	if !first.ThisNode {
		warnings += h.overrideWarnings(ctx, first)
	}
	if last.Target().Cap {
		warnings += " Calls already in flight go on, and count only if they began under a cap."
	}
	if slices.ContainsFunc(overrides, h.isHidden) {
		warnings += " An override set with --this-node takes precedence here until it ends or is cleared."
	}
	return warnings
}

// isHidden reports whether o is shared, and this node has its own in place of it.
func (h *Handler) isHidden(o policy.Override) bool {
	own := o.Target()
	own.ThisNode = true
	_, hasOwn := overrideaccess.Of(h.limiter.Policies()).Find(o.Tenant, own)
	return !o.ThisNode && hasOwn
}

// overrideWarnings says why an override that is in force may not do what was meant.
func (h *Handler) overrideWarnings(ctx context.Context, o policy.Override) (warnings string) {
	c := tenantlimit.Call{Tenant: o.Tenant}
	if name, value, found := strings.Cut(o.Key, "="); found {
		c.SetKey(name, value)
	}
	t := h.tenant(ctx, c, nil, tenantlimit.CapacityStatus{})
	isCap := o.Target().Cap
	if t.Recent.RefusedForCapacity > 0 && !isCap {
		warnings += " Some of its calls found the server full, and a higher limit does not change that."
	}
	for _, b := range t.Budgets {
		if b.Rule == o.Rule && b.Shadow {
			warnings += " That rule is in shadow, so this override is not enforced."
		}
		if isCap || b.Wait() == "" || b.Rule == adminapi.MainRule && o.Rule == "" {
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
	keeper, scope := h.keeperOf(o)
	change := &adminapi.Change{Who: adminapi.WhoIs(o.Tenant), Scope: scope}
	end := func(from overrideKeeper, targets []policy.Target) error {
		cleared, err := h.endedBy(r.Context(), o.Tenant, targets, func(ctx context.Context) error {
			found, err := from.ClearOverride(ctx, o.Tenant, r.who, targets...)
			change.Changed = change.Changed || found && err == nil
			return err
		})
		change.Cleared = append(change.Cleared, cleared...)
		return err
	}
	targets := targetsToClear(r, o)
	own := slices.Clone(targets)
	for i := range own {
		own[i].ThisNode = true
	}

	// This node's own go first, so that they end even if the fleet's cannot.
	err := end(nodeOverrides{h.limiter.Policies()}, own)
	if err == nil && !o.ThisNode {
		err = end(keeper, targets)
	}
	if err != nil {
		failed := unconfirmed(err)
		if change.Changed {
			failed.Message += ". The override set with --this-node is cleared, but any of the fleet's may remain"
		} else {
			failed.Message += ". To replace the fleet's override on one node, set another with --this-node (this_node=true)"
		}
		return nil, failed
	}
	// The names are checked last, because an override can outlive its rule, and must still be cleared.
	if !change.Changed {
		if failed := h.checkRuleAndKey(o); failed != nil {
			return nil, failed
		}
	}

	remaining := overrideaccess.Of(h.limiter.Policies())
	isInForce := func(target policy.Target) bool {
		_, found := remaining.Find(o.Tenant, target)
		return found
	}
	switch {
	case o.ThisNode && slices.ContainsFunc(targets, isInForce):
		change.Warning = "The fleet's override applies here: clear it without --this-node, or set another over it with --this-node."
	case remaining.HasAny(o.Tenant):
		change.Warning = "The tenant still has other overrides: each is cleared by its own rule and key."
	}
	return change, nil
}

// targetsToClear returns the shared targets that a request to clear o means. That is
// both the budget and the cap, unless it names a key, the main budget or the tenant's cap.
func targetsToClear(r *request, o policy.Override) []policy.Target {
	ofBudget := policy.Target{Rule: o.Rule, Key: o.Key}
	ofCap := policy.Target{Rule: o.Rule, Cap: true}
	switch rule := r.query.Get("rule"); {
	case rule == adminapi.CapRule:
		return []policy.Target{ofCap}
	case rule == adminapi.MainRule || o.Key != "":
		return []policy.Target{ofBudget}
	default:
		return []policy.Target{ofBudget, ofCap}
	}
}

// unconfirmed reports a store's error, after which the change may or may not stand.
func unconfirmed(err error) *failure {
	return fail(http.StatusServiceUnavailable, "the change was not confirmed: "+err.Error())
}
