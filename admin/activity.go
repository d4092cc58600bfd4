package admin

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

const (
	// Six whole buckets and the current one cover the last 60 to 70 seconds.
	buckets      = 7
	bucketLength = 10 * time.Second

	// Past maxTracked tenants, only those that are refused are added, up to maxRefused.
	maxTracked, maxRefused = 250_000, 300_000
	maxTrackedID           = 512

	// stride is how many tenants a walk visits before it lets calls run.
	stride = 1024
)

// activity counts each tenant's recent decisions. The metrics cannot say who is
// busiest, since they name only the first thousand or so tenants.
type activity struct {
	byTenant  *xsync.Map[string, *counts]
	tracked   atomic.Int64
	untracked counts
	quotas    quotaActivity
	shadow    atomic.Pointer[shadowList]
	bucket    atomic.Uint32
	stop      func()
}

// Each decision is counted once, under one of these kinds.
const (
	kindAllowed = iota
	kindRefused
	kindRefusedForCapacity
	kindShadowDenied
	kindShadowDeniedForCapacity
	kindFailedOpen
	kinds
)

// kindOf goes by the Reason, since a policy may have a rule named capacity.
func kindOf(d *tenantlimit.Decision) int {
	full := d.Reason == tenantlimit.ReasonCapacity
	switch {
	case d.Outcome == tenantlimit.OutcomeAllowed:
		return kindAllowed
	case d.Outcome == tenantlimit.OutcomeFailedOpen:
		return kindFailedOpen
	case d.Allowed && full:
		return kindShadowDeniedForCapacity
	case d.Allowed:
		return kindShadowDenied
	case full:
		return kindRefusedForCapacity
	default:
		return kindRefused
	}
}

type counts struct {
	byKind [buckets][kinds]atomic.Uint32
	// plan is the plan that the latest call named.
	plan atomic.Pointer[string]
}

func watch(limiter *tenantlimit.Limiter) *activity {
	a := &activity{byTenant: xsync.NewMap[string, *counts](), quotas: quotaActivity{byName: map[string]*counts{}}}
	a.shadow.Store(newShadowList())
	stopObserving := limiter.Observe(a.record)
	stopObservingQuotas := limiter.ObserveQuotas(func(d tenantlimit.Decision) { a.quotas.record(a.bucket.Load(), d) })
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for ticker := time.NewTicker(bucketLength); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				a.rotate()
			}
		}
	})
	a.stop = func() {
		stopObserving()
		stopObservingQuotas()
		cancel()
		running.Wait()
	}
	return a
}

func (a *activity) record(call tenantlimit.Call, d tenantlimit.Decision) {
	c, ok := a.byTenant.Load(call.Tenant)
	if !ok {
		c = a.add(call.Tenant, d.Allowed)
	}
	c.add(a.bucket.Load(), &d)
	if d.Outcome == tenantlimit.OutcomeShadowDenied {
		a.shadow.Load().record(call.Tenant, d.Rule)
	}
	if c.lastPlan() != call.Plan && len(call.Plan) <= maxTrackedID {
		c.plan.Store(new(strings.Clone(call.Plan)))
	}
}

func (a *activity) add(tenant string, allowed bool) *counts {
	if n := a.tracked.Load(); n >= maxRefused || allowed && n >= maxTracked || len(tenant) > maxTrackedID {
		return &a.untracked
	}
	c, loaded := a.byTenant.LoadOrStore(strings.Clone(tenant), new(counts))
	if !loaded {
		a.tracked.Add(1)
	}
	return c
}

// rotate empties the oldest bucket, makes it the current one, and forgets idle
// tenants. A call that races with the forgetting may go uncounted.
func (a *activity) rotate() {
	next := (a.bucket.Load() + 1) % buckets
	a.untracked.empty(next)
	a.quotas.empty(next)
	a.walk(func(tenant string, c *counts) {
		c.empty(next)
		if c.sum().Calls == 0 {
			a.byTenant.Delete(tenant)
			a.tracked.Add(-1)
		}
	})
	a.bucket.Store(next)
}

func (a *activity) walk(visit func(tenant string, c *counts)) {
	visited := 0
	for tenant, c := range a.byTenant.AllRelaxed() {
		visit(tenant, c)
		if visited%stride == stride-1 {
			runtime.Gosched()
		}
		visited++
	}
}

// of returns a tenant's counts, which are zero if it has none.
func (a *activity) of(tenant string) *counts {
	if c, ok := a.byTenant.Load(tenant); ok {
		return c
	}
	return new(counts)
}

func (a *activity) total() adminapi.Recent {
	total := a.untracked.sum()
	a.walk(func(_ string, c *counts) { c.addTo(&total) })
	return total
}

// A ranking orders tenants, first first.
type ranking func(a, b adminapi.Recent) int

var rankings = map[string]ranking{
	"calls": func(a, b adminapi.Recent) int { return cmp.Compare(b.Calls, a.Calls) },
	"refused": func(a, b adminapi.Recent) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(b.ShadowDenied, a.ShadowDenied), cmp.Compare(b.Calls, a.Calls))
	},
}

type ranked struct {
	tenant string
	recent adminapi.Recent
}

// top returns the first n tenants.
func (a *activity) top(n int, by ranking) []ranked {
	compare := func(a, b ranked) int {
		if order := by(a.recent, b.recent); order != 0 {
			return order
		}
		return cmp.Compare(a.tenant, b.tenant)
	}
	first := make([]ranked, 0, n+1)
	a.walk(func(tenant string, c *counts) {
		r := ranked{tenant, c.sum()}
		if len(first) == n && compare(r, first[n-1]) >= 0 {
			return
		}
		if i, seen := slices.BinarySearchFunc(first, r, compare); !seen {
			first = slices.Insert(first, i, r)[:min(len(first)+1, n)]
		}
	})
	return first
}

// holders returns the n tenants that hold the most places.
func (a *activity) holders(n int, capacity tenantlimit.CapacityStatus) []ranked {
	first := make([]ranked, min(n, len(capacity.Holders)))
	for i := range first {
		tenant := capacity.Holders[i].Tenant
		first[i] = ranked{tenant, a.of(tenant).sum()}
	}
	return first
}

func (c *counts) lastPlan() string {
	if plan := c.plan.Load(); plan != nil {
		return *plan
	}
	return ""
}

func (c *counts) add(bucket uint32, d *tenantlimit.Decision) { c.byKind[bucket][kindOf(d)].Add(1) }

func (c *counts) empty(bucket uint32) {
	for i := range c.byKind[bucket] {
		c.byKind[bucket][i].Store(0)
	}
}

func (c *counts) sum() (r adminapi.Recent) {
	c.addTo(&r)
	return r
}

func (c *counts) addTo(r *adminapi.Recent) {
	var n [kinds]int64
	for bucket := range buckets {
		for kind := range kinds {
			n[kind] += int64(c.byKind[bucket][kind].Load())
		}
	}
	for _, count := range n {
		r.Calls += count
	}
	r.Refused += n[kindRefused] + n[kindRefusedForCapacity]
	r.RefusedForCapacity += n[kindRefusedForCapacity]
	r.ShadowDenied += n[kindShadowDenied] + n[kindShadowDeniedForCapacity]
	r.ShadowDeniedForCapacity += n[kindShadowDeniedForCapacity]
	r.FailedOpen += n[kindFailedOpen]
}
