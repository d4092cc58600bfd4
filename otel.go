package tenantlimit

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/internal/pools"
	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// gaugeTimeout bounds the time that one collection spends asking the store.
	gaugeTimeout = 2 * time.Second
	// gaugeWorkers is how many tenants it asks about at once, so that a store
	// across a network can pipeline them.
	gaugeWorkers = 128
)

// instrument registers the metrics, apart from ratelimit.decisions, which package
// metrics has. Calls only add to atomics, which the SDK reads when it collects.
func (l *Limiter) instrument() *metrics.Meter {
	e, m := l.engine, metrics.NewMeter(l.metrics)

	m.Counter("ratelimit.store.faults", "{fault}", "Store calls that failed, panicked or timed out.", e.Store.Faults.Total)
	m.Counter("ratelimit.store.degraded", "{call}", "Store calls answered by this node alone.", e.Store.Degraded.Total)
	m.Counter("ratelimit.keys.shared", "{call}", "Calls whose key was past its tenant's bound, and shared a counter.", e.Events.SharedKeys.Total)
	m.Counter("ratelimit.callback.panics", "{panic}", "Panics in functions given to the limiter.", e.Events.Panics.Total)
	m.Counter("ratelimit.messages.paced", "{message}", "Stream messages that were made to wait.", e.Events.Paced.Load)
	m.Counter("ratelimit.policy.unknown_plans", "{call}", "Calls that named a plan that the policy lacks.", e.Events.UnknownPlans.Total)
	m.CounterByPool("ratelimit.capacity.calls", "{call}", "Calls that asked for a place in the capacity.", e.Pools.Calls)
	m.CounterByPool("ratelimit.capacity.refused_light", "{call}", "Calls that got no place, though their tenant asked for less than its share.", e.Pools.LightRefusals)
	m.CounterByPool("ratelimit.capacity.refused", "{call}", "Calls that got no place in the capacity, in shadow too.", e.Pools.Refusals)
	m.Counter("ratelimit.capacity.faults", "{fault}", "Panics in the fair queue, whose calls were let through.", e.Events.QueueFaults.Total)
	m.Counter("ratelimit.charges.overdrawn", "{charge}", "Charges for work already done that left a budget past its limit.", e.Events.Overdrawn.Load)
	m.Counter("ratelimit.refusals.held", "{call}", "Refusals that were delayed.", e.Holds.Total.Load)
	m.Counter("ratelimit.refusals.early", "{call}", "Refusals that package taplimit repeated.", e.Events.Repeated.Load)
	m.Counter("ratelimit.charges.lost", "{unit}", "Units served under a period that may be missing from its total.", func() int64 { return e.Store.Status().Lost })
	for result, read := range map[string]func() int64{
		"success": func() int64 { return e.Policies.Health().Reloads },
		"failure": func() int64 { return e.Policies.Health().Failures },
	} {
		m.Counter("ratelimit.policy.reloads", "{reload}", "Policy reloads, by result.", read, attribute.String("ratelimit.result", result))
	}
	e.Store.RecordLatency = m.Histogram("ratelimit.store.duration", "Time that calls spend in a store other than the memory store.",
		append([]float64{.00001, .0001, .00025, .0005}, metrics.TimeoutBounds(time.Second)...)...)
	e.RecordQueued = m.HistogramByPool("ratelimit.capacity.wait", "Time that calls waited for a place, if they had to.",
		metrics.TimeoutBounds(time.Minute)...)

	var (
		limit        = m.Gauge("ratelimit.limit", "{unit}", "The limit of a tenant's budget.")
		remaining    = m.Gauge("ratelimit.remaining", "{unit}", "What is left of a tenant's budget.")
		keys         = m.Gauge("ratelimit.store.keys", "{key}", "Keys that the store holds in this process.")
		storeHealthy = m.Gauge("ratelimit.store.healthy", "", "1 if the store is working, else 0.")
		healthy      = m.Gauge("ratelimit.policy.healthy", "", "1 if the latest policy reload succeeded, else 0.")
		overrides    = m.Gauge("ratelimit.policy.overrides", "{override}", "Overrides in force.")
		fallbacks    = m.Gauge("ratelimit.policy.fallbacks", "{tenant}", "Tenants set from code that do not fit the policy, and fall back to default.")
		lastSuccess  = m.Gauge("ratelimit.policy.last_success", "s", "When the policy in force was loaded, in Unix time.")
		places       = m.Gauge("ratelimit.capacity.limit", "{place}", "The places that this node has for calls in flight.")
		inUse        = m.Gauge("ratelimit.capacity.in_use", "{place}", "The places that calls hold.")
		waiting      = m.Gauge("ratelimit.capacity.waiting", "{call}", "Calls that are waiting for a place.")
		holding      = m.Gauge("ratelimit.refusals.waiting", "{call}", "Refusals that are being delayed.")
	)
	own := metric.WithAttributes(l.metrics.GaugeAttributes...)
	m.OnCollect(func(ctx context.Context, o metric.Observer) {
		status, health := e.Store.Status(), e.Policies.Health()
		o.ObserveInt64(keys, int64(status.Keys), own)
		o.ObserveInt64(storeHealthy, oneIfNil(status.Err), own)
		o.ObserveInt64(healthy, oneIfNil(health.Err), own)
		o.ObserveInt64(overrides, int64(len(e.Policies.Overrides())), own)
		o.ObserveInt64(fallbacks, int64(health.Fallbacks), own)
		o.ObserveInt64(lastSuccess, health.LastSuccess.Unix(), own)
		for _, pool := range e.Pools.All() {
			limit, held, queued := pool.Queue.Status()
			ofPool := metrics.WithPool(l.metrics.GaugeAttributes, pool.Name)
			o.ObserveInt64(places, int64(limit), ofPool)
			o.ObserveInt64(inUse, int64(held), ofPool)
			o.ObserveInt64(waiting, int64(queued), ofPool)
		}
		if e.Policy().Refusals.Hold > 0 {
			o.ObserveInt64(holding, int64(e.Holds.Waiting()), own)
		}
		l.observeBudgets(ctx, o, limit, remaining)
	})
	return m
}

func oneIfNil(err error) int64 {
	if err == nil {
		return 1
	}
	return 0
}

// observeBudgets asks the store, so that a tenant that has gone quiet shows its
// budget coming back. The most refused tenants are first in line for the cap.
func (l *Limiter) observeBudgets(ctx context.Context, o metric.Observer, limit, remaining metric.Int64Observable) {
	tenants := l.metrics.Tenants()
	var surveys []*engine.Survey
	room := l.metrics.GaugeSeries()
	for _, tenant := range tenants {
		survey := l.engine.Survey(&engine.Call{Tenant: tenant.ID, Plan: tenant.Plan})
		for _, b := range survey.Budgets {
			if b.Step.Kind != compiled.NoLimit && !b.Step.IsBeneath {
				room--
			}
		}
		if room < 0 {
			break
		}
		surveys = append(surveys, survey)
	}
	measureAll(ctx, surveys)

	for i, survey := range surveys {
		for _, u := range describeAll(survey.Budgets) {
			if u.Unlimited {
				continue
			}
			labels := slices.Concat(tenants[i].Attributes, l.metrics.GaugeAttributes)
			labels = append(labels, metrics.RuleKey.String(u.Rule))
			if u.Shadow {
				labels = append(labels, metrics.ShadowKey.Bool(true))
			}
			attrs := metric.WithAttributes(labels...)
			o.ObserveInt64(limit, u.Limit, attrs)
			if u.Measured {
				o.ObserveInt64(remaining, u.Remaining, attrs)
			}
		}
	}
}

// measureAll stops at the first fault, since the limits are known without the store.
func measureAll(ctx context.Context, surveys []*engine.Survey) {
	ctx, cancel := context.WithTimeout(ctx, gaugeTimeout)
	defer cancel()
	var running sync.WaitGroup
	for share := range slices.Chunk(surveys, len(surveys)/gaugeWorkers+1) {
		running.Go(func() {
			for _, survey := range share {
				if ctx.Err() != nil || !failopen.Answered(survey.Measure(ctx)) {
					cancel()
				}
			}
		})
	}
	running.Wait()
}

// StoreStatus returns the health that the store reports. For ten seconds after a
// fault, Err is set even if the store has recovered.
func (l *Limiter) StoreStatus() store.Status { return l.engine.Store.Status() }

// CapacityStatus is how this node's capacity is being used. Its numbers are totals over all pools.
type CapacityStatus struct {
	_ struct{}

	Places         int // zero if the policy sets no capacity; with Auto, the present estimate
	InUse, Waiting int
	Auto           bool     // some pool's places are set by auto
	Shadow         bool     // every pool is in shadow
	Holders        []Holder // the tenants that hold places or wait, those that hold most first

	// Pools is empty unless the policy lists pools. They are in its order, after
	// the default pool if there is one.
	Pools []PoolStatus
}

// A PoolStatus is one pool's part in a [CapacityStatus].
type PoolStatus struct {
	_ struct{}

	Name           string // empty for the default pool, which has the calls that match no other
	Places         int    // with Auto, the present estimate
	InUse, Waiting int
	Auto, Shadow   bool
	Holders        []Holder // those that hold most first
}

// A Holder is one tenant's part in a [CapacityStatus] or a [PoolStatus].
type Holder struct {
	_ struct{}

	Tenant         string
	Weight         int64
	InUse, Waiting int
}

// CapacityStatus reports who holds this node's places now.
func (l *Limiter) CapacityStatus() CapacityStatus {
	all := l.engine.Pools.All()
	total := CapacityStatus{Shadow: len(all) > 0}
	for _, pool := range all {
		status := statusOf(pool)
		total.Places += status.Places
		total.InUse += status.InUse
		total.Waiting += status.Waiting
		total.Auto = total.Auto || status.Auto
		total.Shadow = total.Shadow && status.Shadow
		total.Pools = append(total.Pools, status)
	}
	total.Holders = holdersOfAll(total.Pools)
	if onlyDefault := len(all) == 1 && all[0].Name == ""; onlyDefault {
		total.Pools = nil
	}
	return total
}

func statusOf(pool *pools.Pool) PoolStatus {
	s := PoolStatus{Name: pool.Name, Auto: pool.Auto, Shadow: pool.Shadow}
	s.Places, s.InUse, s.Waiting = pool.Queue.Status()
	pool.Queue.Holders(func(tenant string, weight int64, held, waiting int) {
		s.Holders = append(s.Holders, Holder{Tenant: tenant, Weight: weight, InUse: held, Waiting: waiting})
	})
	slices.SortFunc(s.Holders, holdsMore)
	return s
}

// holdersOfAll adds up each tenant's parts in the pools.
func holdersOfAll(statuses []PoolStatus) (holders []Holder) {
	positions := map[string]int{}
	for _, pool := range statuses {
		for _, h := range pool.Holders {
			if i, seen := positions[h.Tenant]; seen {
				holders[i].InUse += h.InUse
				holders[i].Waiting += h.Waiting
			} else {
				positions[h.Tenant] = len(holders)
				holders = append(holders, h)
			}
		}
	}
	slices.SortFunc(holders, holdsMore)
	return holders
}

func holdsMore(a, b Holder) int {
	return cmp.Or(cmp.Compare(b.InUse, a.InUse), cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(a.Tenant, b.Tenant))
}
