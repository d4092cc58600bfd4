package tenantlimit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
)

// capacityRule is the Rule of a refusal for capacity. A policy may have a rule of
// this name too, so it is the Reason that tells them apart.
const capacityRule = "capacity"

// noCapacity lets in the calls that were waiting when the policy's capacity was removed.
var noCapacity = compiled.Capacity{Places: math.MaxInt32}

func (l *Limiter) queueConfig() *compiled.Capacity {
	return cmp.Or(l.table.Load().Capacity, &noCapacity)
}

// takePlace is the fair queue's stage of the pipeline, for a call that d allows so far.
func (l *Limiter) takePlace(ctx context.Context, c *Call, weight int64, shadow bool, d *Decision, h *holdings) error {
	place, queued, err := l.queue.Acquire(ctx, c.Tenant, c.Method, weight)
	if queued > 0 {
		l.recordQueued(ctx, queued)
	}
	switch {
	case place.Held():
		h.queue, h.place = l.queue, place
	case err != nil:
		*d = Decision{Allowed: true, Outcome: OutcomeFailedOpen}
	case ctx.Err() != nil:
		*d = Decision{}
		return ctx.Err()
	default:
		l.crowdedOut.Add(1)
		// Nobody knows when there will be room. The waits are spread so that callers do not return together.
		wait := time.Second/2 + rand.N(time.Second)
		places, _, _ := l.queue.Status()
		d.merge(refusal(capacityRule, ReasonCapacity, int64(places), wait), shadow)
	}
	d.Queued = queued
	return err
}

// reportQueueFault counts and logs a panic in the queue, and returns it as an error.
func (l *Limiter) reportQueueFault(recovered any) error {
	err := failopen.AsError(recovered)
	l.queueFaults.Warn(l.options.logger, "tenantlimit: fault in the fair queue; calls are let through", func() []slog.Attr { return failopen.Attrs(err) })
	return fmt.Errorf("tenantlimit: %w", err)
}

// CapacityStatus is how this node's capacity is being used.
type CapacityStatus struct {
	_ struct{}

	Places         int // zero if the policy sets no capacity; with Auto, the present estimate
	InUse, Waiting int
	Auto, Shadow   bool
	Holders        []Holder // the tenants that hold places or wait, those that hold most first
}

// A Holder is one tenant's part in a [CapacityStatus].
type Holder struct {
	_ struct{}

	Tenant         string
	Weight         int64
	InUse, Waiting int
}

// CapacityStatus reports who holds this node's places now.
func (l *Limiter) CapacityStatus() CapacityStatus {
	config := l.table.Load().Capacity
	if config == nil {
		return CapacityStatus{}
	}
	places, inUse, waiting := l.queue.Status()
	s := CapacityStatus{Places: places, InUse: inUse, Waiting: waiting, Auto: config.Auto, Shadow: config.Shadow}
	l.queue.Holders(func(tenant string, weight int64, held, waiting int) {
		s.Holders = append(s.Holders, Holder{Tenant: tenant, Weight: weight, InUse: held, Waiting: waiting})
	})
	slices.SortFunc(s.Holders, func(a, b Holder) int {
		return cmp.Or(cmp.Compare(b.InUse, a.InUse), cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(a.Tenant, b.Tenant))
	})
	return s
}
