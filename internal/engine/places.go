package engine

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/fairqueue"
	"github.com/tenantlimit/tenantlimit/internal/pools"
)

// takePlaces is the stage of the fair queues, for a call that is allowed so far.
// If its pool is removed meanwhile, the call starts this stage again under the new policy.
func (cs *claims) takePlaces(ctx context.Context, a *Admission, onWait fairqueue.Waiter) error {
	for route := a.route; ; route, _ = a.Call.route(cs.engine.Policy()) {
		removed, err := cs.visitPools(ctx, a, route, onWait)
		if !removed {
			return err
		}
		cs.releasePlaces()
		a.Decision.Pool = ""
	}
}

// visitPools takes a place in each pool of the route. Only an ambiguous path has more than one.
func (cs *claims) visitPools(ctx context.Context, a *Admission, route *compiled.Route, onWait fairqueue.Waiter) (removed bool, err error) {
	method := route.Method
	for _, wanted := range method.Pools {
		if method.Exempt || !method.TakesPlace(wanted, a.Call.Stream) {
			continue
		}
		pool := cs.engine.Pools.For(wanted)
		if pool == nil {
			return true, nil
		}
		removed, err = cs.takePlace(ctx, a, pool, route.Profile.Weight, onWait)
		if removed || err != nil || !a.Decision.Allowed {
			return removed, err
		}
	}
	return false, nil
}

// takePlace waits for a place in one pool, and reports whether the pool was removed during the wait.
func (cs *claims) takePlace(ctx context.Context, a *Admission, pool *pools.Pool, weight int64, onWait fairqueue.Waiter) (removed bool, err error) {
	e, d := cs.engine, &a.Decision
	pool.Asked.Add(1)
	given, queued, err := pool.Queue.Acquire(ctx, a.Call.Tenant, a.Call.Method, weight, onWait)
	if given.Held() {
		cs.places = append(cs.places, place{pool.Queue, given})
	}
	if queued > 0 {
		// The policy may have changed during the wait.
		owner := e.Pools.Owner(pool.Queue)
		removed = owner == nil
		pool = cmp.Or(owner, pool)
		d.Queued += queued
		e.Guard(func() { e.RecordQueued(ctx, queued, pool.Name) })
	}
	switch {
	case given.Held():
	case err != nil:
		*d = decision.Decision{Allowed: true, Outcome: decision.FailedOpen, Queued: d.Queued}
		return false, err
	case ctx.Err() != nil:
		*d = decision.Decision{Queued: d.Queued}
		return false, ctx.Err()
	case !removed:
		pool.Refused.Add(1)
		if pool.Queue.IsLight(a.Call.Tenant) {
			pool.RefusedLight.Add(1)
		}
		d.Merge(new(poolIsFull(pool)))
	}
	if d.Reason != decision.Capacity {
		d.Pool = pool.Name
	}
	return removed, err
}

// poolIsFull is a pool's answer to a call that got no place.
func poolIsFull(pool *pools.Pool) decision.Answer {
	// Nobody knows when there will be room. The waits are spread so that callers do not return together.
	wait := time.Second/2 + rand.N(time.Second)
	places, _, _ := pool.Queue.Status()
	full := decision.Refusal(decision.CapacityRule, decision.Capacity, int64(places), wait)
	full.Pool = pool.Name
	full.Shadow = pool.Shadow
	return full
}

// reportQueueFault counts and logs a panic in a queue, and returns it as an error.
func (e *Engine) reportQueueFault(recovered any) error {
	err := failopen.AsError(recovered)
	e.Events.QueueFaults.Warn(e.config.Logger, "tenantlimit: fault in the fair queue; calls are let through", func() []slog.Attr { return failopen.Attrs(err) })
	return fmt.Errorf("tenantlimit: %w", err)
}
