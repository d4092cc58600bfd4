package tenantlimit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/pools"
)

// capacityRule is the Rule of a refusal for capacity. A policy may have a rule of
// this name too, so it is the Reason that tells them apart.
const capacityRule = "capacity"

// takePlaces is the fair queues' stage of the pipeline, for a call that d allows so far.
// If the call's pool is removed meanwhile, the call starts again under the new policy.
func (l *Limiter) takePlaces(ctx context.Context, c *Call, r *resolution, d *Decision, h *holdings) error {
	for {
		removed, err := l.visitPools(ctx, c, r, d, h)
		if !removed {
			return err
		}
		h.releasePlaces()
		d.Pool = ""
		r = new(resolution)
		l.resolve(c, r)
	}
}

// visitPools takes a place in each pool that r names. Only an ambiguous path has more than one.
func (l *Limiter) visitPools(ctx context.Context, c *Call, r *resolution, d *Decision, h *holdings) (removed bool, err error) {
	for _, wanted := range r.method.Pools {
		if r.method.Exempt || !r.method.TakesPlace(wanted, c.Stream) {
			continue
		}
		pool := l.pools.Named(wanted.Name)
		if pool == nil {
			return true, nil
		}
		removed, err = l.takePlace(ctx, c, r.profile.Weight, pool, d, h)
		if removed || err != nil || !d.Allowed {
			return removed, err
		}
	}
	return false, nil
}

// takePlace waits for a place in one pool, and reports whether the pool was removed during the wait.
func (l *Limiter) takePlace(ctx context.Context, c *Call, weight int64, pool *pools.Pool, d *Decision, h *holdings) (removed bool, err error) {
	place, queued, err := pool.Queue.Acquire(ctx, c.Tenant, c.Method, weight)
	if place.Held() {
		h.addPlace(pool.Queue, place)
	}
	if queued > 0 {
		// The policy may have changed during the wait.
		owner := l.pools.Owner(pool.Queue)
		removed = owner == nil
		pool = cmp.Or(owner, pool)
		d.Queued += queued
		l.recordQueued(ctx, queued, pool.Name)
	}
	switch {
	case place.Held():
	case err != nil:
		*d = Decision{Allowed: true, Outcome: OutcomeFailedOpen, Queued: d.Queued}
		return false, err
	case ctx.Err() != nil:
		*d = Decision{Queued: d.Queued}
		return false, ctx.Err()
	case !removed:
		pool.Refused.Add(1)
		d.merge(poolIsFull(pool), pool.Shadow)
	}
	if d.Reason != ReasonCapacity {
		d.Pool = pool.Name
	}
	return removed, err
}

// poolIsFull is a pool's answer to a call that got no place.
func poolIsFull(pool *pools.Pool) answer {
	// Nobody knows when there will be room. The waits are spread so that callers do not return together.
	wait := time.Second/2 + rand.N(time.Second)
	places, _, _ := pool.Queue.Status()
	full := refusal(capacityRule, ReasonCapacity, int64(places), wait)
	full.pool = pool.Name
	return full
}

// reportQueueFault counts and logs a panic in a queue, and returns it as an error.
func (l *Limiter) reportQueueFault(recovered any) error {
	err := failopen.AsError(recovered)
	l.queueFaults.Warn(l.options.logger, "tenantlimit: fault in the fair queue; calls are let through", func() []slog.Attr { return failopen.Attrs(err) })
	return fmt.Errorf("tenantlimit: %w", err)
}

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
	all := l.pools.All()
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
