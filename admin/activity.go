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
	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// Six whole buckets and the current one cover the last 60 to 70 seconds.
	buckets      = 7
	bucketLength = 10 * time.Second

	// Past maxTracked tenants, only those that are refused are added, up to maxRefused.
	maxTracked, maxRefused = 250_000, 300_000
	maxTrackedID           = 512
	// maxQuotaNames bounds the names that are kept, since code may build them from input.
	maxQuotaNames = 100
	// maxPoolNames leaves room for the pools of several policies within a minute.
	maxPoolNames = 1000

	// stride is how many tenants a walk visits before it lets calls run.
	stride = 1024
)

// activity counts each tenant's recent decisions. The metrics cannot say who is
// busiest, since they name only the first thousand or so tenants.
type activity struct {
	tenants tally
	// quotas has the decisions of Limiter.Take. Only refusals are counted by name: a
	// decision that allows names just one of the quotas it charged.
	quotas tally
	// pools has only the calls that got no place, by the name of the pool.
	pools  tally
	shadow atomic.Pointer[shadowList]
	bucket atomic.Uint32
	stop   func()
}

// A tally counts recent decisions by name, for a bounded number of names.
type tally struct {
	byName *xsync.Map[string, *counts]
	others counts
}

// Each decision is counted once: under one of these kinds if it found the server full,
// and otherwise under its Outcome.
const (
	refusedForCapacity = tenantlimit.OutcomeFailedOpen + 1 + iota
	shadowDeniedForCapacity
	kinds
)

type counts struct {
	byKind [buckets][kinds]atomic.Uint32
	// plan is the plan that the latest call named.
	plan atomic.Pointer[string]
	// refusedBy is the pool that last refused a call.
	refusedBy atomic.Pointer[string]
}

func watch(limiter *tenantlimit.Limiter) *activity {
	a := new(activity)
	a.tenants.byName = xsync.NewMap[string, *counts]()
	a.quotas.byName = xsync.NewMap[string, *counts]()
	a.pools.byName = xsync.NewMap[string, *counts]()
	a.shadow.Store(newShadowList())
	stopObserving := limiter.Observe(a.record)
	stopObservingQuotas := limiter.ObserveQuotas(a.recordQuota)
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
	most := maxRefused
	if d.Allowed {
		most = maxTracked
	}
	c := a.tenants.track(call.Tenant, most)
	c.add(a.bucket.Load(), &d)
	if d.Outcome == tenantlimit.OutcomeShadowDenied {
		a.shadow.Load().record(call.Tenant, d.Rule)
	}
	if d.Reason == tenantlimit.ReasonCapacity {
		a.pools.track(d.Pool, maxPoolNames).add(a.bucket.Load(), &d)
		if !d.Allowed && c.lastRefusedBy() != d.Pool {
			c.refusedBy.Store(new(d.Pool))
		}
	}
	if c.lastPlan() != call.Plan && len(call.Plan) <= maxTrackedID {
		c.plan.Store(new(strings.Clone(call.Plan)))
	}
}

func (a *activity) recordQuota(d tenantlimit.Decision) {
	c := &a.quotas.others
	if !d.Allowed {
		c = a.quotas.track(text.Label(d.Rule), maxQuotaNames)
	}
	c.add(a.bucket.Load(), &d)
}

// ofPool counts the calls that got no place in a pool.
func (a *activity) ofPool(name string) adminapi.Recent { return a.pools.of(name).sum() }

// rotate empties the oldest bucket, and makes it the current one.
func (a *activity) rotate() {
	next := (a.bucket.Load() + 1) % buckets
	a.tenants.empty(next)
	a.quotas.empty(next)
	a.pools.empty(next)
	a.bucket.Store(next)
}

// track returns where to count a name. That is with the others if it is new, and there are most names already.
func (t *tally) track(name string, most int) *counts {
	if c, ok := t.byName.Load(name); ok {
		return c
	}
	if t.byName.Size() >= most || len(name) > maxTrackedID {
		return &t.others
	}
	c, _ := t.byName.LoadOrStore(strings.Clone(name), new(counts))
	return c
}

// empty clears a bucket, and forgets idle names. A call that races with the forgetting may go uncounted.
func (t *tally) empty(bucket uint32) {
	t.others.empty(bucket)
	t.walk(func(name string, c *counts) {
		c.empty(bucket)
		if c.sum().Calls == 0 {
			t.byName.Delete(name)
		}
	})
}

func (t *tally) walk(visit func(name string, c *counts)) {
	visited := 0
	for name, c := range t.byName.AllRelaxed() {
		visit(name, c)
		if visited%stride == stride-1 {
			runtime.Gosched()
		}
		visited++
	}
}

// of returns a name's counts, which are zero if it has none.
func (t *tally) of(name string) *counts {
	if c, ok := t.byName.Load(name); ok {
		return c
	}
	return new(counts)
}

func (t *tally) total() adminapi.Recent {
	total := t.others.sum()
	t.walk(func(_ string, c *counts) { c.addTo(&total) })
	return total
}

// A ranking orders counts, first first.
type ranking func(a, b adminapi.Recent) int

var rankings = map[string]ranking{
	"calls": func(a, b adminapi.Recent) int { return cmp.Compare(b.Calls, a.Calls) },
	"refused": func(a, b adminapi.Recent) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(b.ShadowDenied, a.ShadowDenied), cmp.Compare(b.Calls, a.Calls))
	},
}

type ranked struct {
	name   string
	recent adminapi.Recent
}

// top returns the first n names.
func (t *tally) top(n int, by ranking) []ranked {
	compare := func(a, b ranked) int { return cmp.Or(by(a.recent, b.recent), cmp.Compare(a.name, b.name)) }
	first := make([]ranked, 0, n+1)
	t.walk(func(name string, c *counts) {
		r := ranked{name, c.sum()}
		if len(first) == n && compare(r, first[n-1]) >= 0 {
			return
		}
		if i, seen := slices.BinarySearchFunc(first, r, compare); !seen {
			first = slices.Insert(first, i, r)[:min(len(first)+1, n)]
		}
	})
	return first
}

func (c *counts) lastPlan() string { return textOf(&c.plan) }

func (c *counts) lastRefusedBy() string { return textOf(&c.refusedBy) }

func textOf(p *atomic.Pointer[string]) string {
	if s := p.Load(); s != nil {
		return *s
	}
	return ""
}

// add goes by the Reason, since a policy may have a rule named capacity.
func (c *counts) add(bucket uint32, d *tenantlimit.Decision) {
	kind := d.Outcome
	switch full := d.Reason == tenantlimit.ReasonCapacity; {
	case full && kind == tenantlimit.OutcomeDenied:
		kind = refusedForCapacity
	case full && kind == tenantlimit.OutcomeShadowDenied:
		kind = shadowDeniedForCapacity
	}
	c.byKind[bucket][kind].Add(1)
}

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
	r.Refused += n[tenantlimit.OutcomeDenied] + n[refusedForCapacity]
	r.RefusedForCapacity += n[refusedForCapacity]
	r.ShadowDenied += n[tenantlimit.OutcomeShadowDenied] + n[shadowDeniedForCapacity]
	r.ShadowDeniedForCapacity += n[shadowDeniedForCapacity]
	r.FailedOpen += n[tenantlimit.OutcomeFailedOpen]
}
