package admin

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/review"
)

const (
	defaultTop, maxTop = 20, 200
	// topPatience bounds the time spent asking a slow store about them all.
	topPatience = 2 * time.Second

	// byPlaces orders tenants by what they hold at this moment, not by their counts.
	byPlaces = "places"
)

func (h *Handler) getHealth(*request) (*adminapi.Health, *failure) { return h.health(), nil }

func (h *Handler) getOverrides(*request) (*adminapi.Overrides, *failure) { return h.overrides(), nil }

func (h *Handler) getTenant(r *request) (*adminapi.Tenant, *failure) {
	if failed := r.readKeys(); failed != nil {
		return nil, failed
	}
	if failed := h.checkPlan(r.call.Plan); failed != nil {
		return nil, failed
	}
	t := h.tenant(r.Context(), r.call, h.overrides().Overrides, h.limiter.CapacityStatus())
	t.Keys = r.keys
	t.Peaks = h.peaks(r.call.Tenant)
	return &t, r.checkKeys(t)
}

func (h *Handler) health() *adminapi.Health {
	policies, status := h.limiter.Policies(), h.limiter.StoreStatus()
	reloading := policies.Health()
	health := &adminapi.Health{Node: h.node, Recent: h.recentCalls(), Quotas: h.recentQuotas()}
	health.Capacity = h.capacity(h.limiter.CapacityStatus())
	health.Suspect = h.suspect()

	p, s, o := &health.Policy, &health.Store, &health.Overrides
	p.Check, p.Reloads, p.Failures, p.LastSuccess = check(reloading.Err), reloading.Reloads, reloading.Failures, reloading.LastSuccess.UTC()
	p.Fallbacks = reloading.Fallbacks
	s.Check, s.Scope, s.Keys = check(status.Err), adminapi.ScopeOf(status.Shared), status.Keys
	o.Check, o.Scope = check(nil), adminapi.ScopeOf(h.shared != nil)
	o.Count, o.ThisNode = h.overrides().Counts()
	if h.shared != nil {
		o.Check = check(h.shared.Err())
	}
	health.Healthy = p.Healthy && s.Healthy && o.Healthy
	return health
}

func check(err error) adminapi.Check {
	if err != nil {
		return adminapi.Check{Error: err.Error()}
	}
	return adminapi.Check{Healthy: true}
}

func (h *Handler) overrides() *adminapi.Overrides {
	all := &adminapi.Overrides{Scope: adminapi.ScopeOf(h.shared != nil), Overrides: []adminapi.Override{}}
	for _, o := range h.limiter.Policies().Overrides() {
		all.Overrides = append(all.Overrides, *adminapi.OverrideOf(o))
	}
	return all
}

func (h *Handler) getTop(r *request) (*adminapi.Top, *failure) {
	by := cmp.Or(r.query.Get("by"), "refused")
	n, err := strconv.Atoi(cmp.Or(r.query.Get("n"), strconv.Itoa(defaultTop)))
	switch {
	case rankings[by] == nil && by != byPlaces:
		return nil, badField("by", "must be refused, calls, time or places")
	case err != nil || n < 1 || n > maxTop:
		return nil, badField("n", fmt.Sprintf("must be a number from 1 to %d", maxTop))
	}

	ctx, cancel := context.WithTimeout(r.Context(), topPatience)
	defer cancel()
	capacity, overrides := h.limiter.CapacityStatus(), h.overrides().Overrides
	var first []ranked
	var active int
	if by == byPlaces {
		first = h.firstHolders(n, capacity)
		for range h.activeTenants() {
			active++
		}
	} else {
		first, active = h.firstTenants(n, rankings[by])
	}
	top := &adminapi.Top{Node: h.node, By: by, Active: active, Tenants: make([]adminapi.Tenant, len(first))}
	if by == "time" {
		top.Suspect = h.suspect()
	}
	if top.Suspect != nil {
		// The calls that wait for it can add up to more time than its own.
		first = h.putFirst(first, top.Suspect.ID())
	}
	top.Capacity = h.capacity(capacity)
	// Asked in turn, a distant store would cost a round trip for each tenant.
	var asking sync.WaitGroup
	for i, ranked := range first {
		asking.Go(func() {
			top.Tenants[i] = h.tenant(ctx, tenantlimit.Call{Tenant: ranked.name}, overrides, capacity)
			top.Tenants[i].Recent = new(recentOf(ranked.recent))
		})
	}
	asking.Wait()
	return top, nil
}

// tenant reports a store's fault beside the budgets, which are known without it.
func (h *Handler) tenant(ctx context.Context, c tenantlimit.Call, overrides []adminapi.Override, capacity tenantlimit.CapacityStatus) adminapi.Tenant {
	seen, now := h.engine.Activity(c.Tenant), h.engine.Now()
	c.Plan = cmp.Or(c.Plan, seen.Plan(now))
	usage, err := h.limiter.Usage(ctx, c)

	t := adminapi.TenantOf(c, usage)
	t.Zone, t.Anchor = review.CalendarOf(h.limiter.Policies(), c.Tenant, c.Plan)
	t.Places = adminapi.PlacesOf(capacity, c.Tenant)
	t.Recent = new(recentOf(seen.Recent(now)))
	t.Handlers = handlersOf(seen, now)
	t.StoreError = check(err).Error
	t.UsageScope = adminapi.ScopeOf(h.limiter.StoreStatus().Shared && !usage.Degraded)
	if t.Places != nil && t.Recent.RefusedForCapacity > 0 {
		t.Places.LastRefusedBy = adminapi.PoolName(seen.RefusedBy())
	}
	// Unless the policy or the request gives the plan, only a call can tell of it.
	t.PlanUnknown = usage.PlanFromCall && usage.Plan == "" && t.Recent.Calls == 0
	for _, o := range overrides {
		switch {
		case o.ID() != c.Tenant:
		case o.Rule == "" && t.Override == nil:
			t.Override = &o
		default:
			t.RuleOverrides = append(t.RuleOverrides, o)
		}
	}
	for i := range t.Budgets {
		// With no shared store to ask, each node holds a fleet's cap alone.
		t.Budgets[i].Fleet = t.Budgets[i].Fleet && t.UsageScope == adminapi.Fleet
	}
	return t
}
