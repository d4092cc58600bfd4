// Package activity keeps recent decisions, time in handlers and peak usage for the admin routes. The metrics
// cannot say who is busiest, since they name only a thousand or so tenants.
//
// It has no goroutine. The engine keeps each Tenant with its other state for that tenant, and asks
// Sweep when to drop it. Only the peaks outlast that, in the Log. Every time is the
// engine's: monotonic nanoseconds, never negative. All of it is safe for concurrent use.
package activity

import (
	"strings"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// Past maxTracked tenants, only those that are refused are added, up to maxRefused.
	maxTracked, maxRefused = 250_000, 300_000
	// maxID is the longest id or plan that is kept.
	maxID = 512
	// maxQuotaNames bounds the names that are kept, since code may build them from input.
	maxQuotaNames = 100
	// maxPoolNames leaves room for the pools of several policies within a minute.
	maxPoolNames = 1000
)

// A Log counts one limiter's recent decisions.
type Log struct {
	tracked   atomic.Int64 // So many Tenants are in use.
	untracked ring         // This has the decisions of the tenants that there was no room for.
	// quotas has the decisions of Take. Only refusals are counted by name: a
	// decision that allows names just one of the quotas that it charged.
	quotas *namedRings
	// pools has only the calls that got no place.
	pools  *namedRings
	shadow atomic.Pointer[ShadowList]

	methods atomic.Int64 // So many Timers have a method.

	since     time.Time
	histories histories
}

// A Tenant is one tenant's recent decisions. A nil Tenant reads as one that has made no calls.
type Tenant struct {
	decisions ring
	refusedBy atomic.Pointer[string] // This is the pool that last refused a call.
	id        string
	log       *Log
	forgotten atomic.Bool
	inFlight  atomic.Int64
	handlers  handlers
	history   *history
}

// New returns an empty Log.
func New() *Log {
	l := &Log{quotas: newNamedRings(maxQuotaNames), pools: newNamedRings(maxPoolNames)}
	l.since = time.Now()
	l.histories.byID = map[string]*history{}
	l.ClearShadow()
	return l
}

// Track returns a new Tenant, or nil if there is no room for it. Some room is kept
// for tenants whose call was not allowed. The Tenant holds its room until Sweep or Forget frees it.
func (l *Log) Track(id string, allowed bool) *Tenant {
	most := int64(maxRefused)
	if allowed {
		most = maxTracked
	}
	if len(id) > maxID || l.tracked.Load() >= most {
		l.NoteMissedTenant()
		return nil
	}
	l.tracked.Add(1)
	id = strings.Clone(id)
	return &Tenant{id: id, log: l, history: l.histories.acquire(id)}
}

// Forget frees t's room. It may be called more than once.
func (l *Log) Forget(t *Tenant) {
	if t != nil && !t.forgotten.Swap(true) {
		l.tracked.Add(-1)
		l.methods.Add(-t.handlers.namedMethods())
		t.log.histories.release(t.history)
	}
}

// Sweep forgets t if it has nothing recent and no call in flight. Otherwise it says when to ask again.
// A call that races with the forgetting may go uncounted.
func (l *Log) Sweep(t *Tenant, now int64) (gone bool, again int64) {
	if t.InFlight() > 0 {
		return false, now + buckets*bucketLength
	}
	if emptyAt := max(t.decisions.emptyAt(), t.handlers.emptyAt()); now < emptyAt {
		return false, emptyAt
	}
	l.Forget(t)
	return true, 0
}

// Count records a decision on a call that named this plan. If t is nil, it counts as Untracked.
func (l *Log) Count(t *Tenant, plan string, now int64, d *decision.Decision) {
	full := d.Reason == decision.Capacity
	if full {
		l.pools.count(d.Pool, now, d)
	}
	if t == nil {
		l.untracked.count(now, d)
		return
	}
	t.decisions.count(now, d)
	if full && !d.Allowed && load(&t.refusedBy) != d.Pool {
		t.refusedBy.Store(new(d.Pool))
	}
	if load(&t.history.plan) != plan && len(plan) <= maxID {
		t.history.plan.Store(new(strings.Clone(plan)))
	}
}

// CountQuota records a decision of Take.
func (l *Log) CountQuota(now int64, d *decision.Decision) {
	if d.Allowed {
		l.quotas.others.count(now, d)
		return
	}
	l.quotas.count(text.Label(d.Rule), now, d)
}

// Untracked returns the decisions of the tenants that have no Tenant.
func (l *Log) Untracked(now int64) Recent { return l.untracked.recent(now) }

// Quotas returns the decisions of Take: refusals by the name of the quota, and all the rest.
// The rest has the refusals by quotas that there was no room for.
func (l *Log) Quotas(now int64) (refusals map[string]Recent, rest Recent) {
	return l.quotas.recent(now), l.quotas.others.recent(now)
}

// Pools returns the calls that got no place, by the name of the pool.
func (l *Log) Pools(now int64) map[string]Recent { return l.pools.recent(now) }

// ID returns the id that t was made for. t must not be nil.
func (t *Tenant) ID() string { return t.id }

// Recent returns t's decisions.
func (t *Tenant) Recent(now int64) Recent {
	if t == nil {
		return Recent{}
	}
	return t.decisions.recent(now)
}

// Plan returns the plan that t's latest call named, if that call is recent.
func (t *Tenant) Plan(now int64) string {
	if t == nil || t.decisions.emptyAt() <= now {
		return ""
	}
	return t.LastPlan()
}

// RefusedBy returns the pool that last refused one of t's calls.
func (t *Tenant) RefusedBy() string {
	if t == nil {
		return ""
	}
	return load(&t.refusedBy)
}

func load(p *atomic.Pointer[string]) string {
	if s := p.Load(); s != nil {
		return *s
	}
	return ""
}
