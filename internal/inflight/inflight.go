// Package inflight holds each tenant to a cap on its calls in flight.
package inflight

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

// maxIdle is how many counters may stay in place with nothing in flight.
const maxIdle = 4096

// A Counter counts one tenant's calls in flight.
//
// A call takes a place as pending before its rate budgets are asked, so that a
// call refused here is charged to none of them. Invariant: unless the store
// stalls, admitted plus pending is within the cap.
//
// Only admitted calls are grounds for refusing another. A call that finds the
// last places pending waits for their verdict, in turn, since otherwise a flood
// that some rule refuses would get others refused too.
type Counter struct {
	tenant string
	state  atomic.Int64 // admitted and pending; negative once removed

	waiting atomic.Int32
	turn    chan struct{} // full while the first in line waits
	changed chan struct{} // wakes the first in line
}

const (
	onePending  = 1
	oneAdmitted = 1 << 32
	removed     = -1
)

// ErrTimeout reports that the pending calls were not decided in time.
var ErrTimeout = errors.New("pending calls were not decided in time")

// Counters holds every tenant's Counter.
type Counters struct {
	byTenant *xsync.Map[string, *Counter]
	count    atomic.Int64
	timeout  time.Duration // for the verdicts on pending calls
}

// New returns Counters whose calls wait up to timeout for pending ones.
func New(timeout time.Duration) *Counters {
	return &Counters{byTenant: xsync.NewMap[string, *Counter](), timeout: timeout}
}

// Enter takes a pending place. It returns nil if the cap is reached.
func (cs *Counters) Enter(ctx context.Context, tenant string, limit int64, strict bool) (*Counter, error) {
	for {
		c := cs.find(text.Bound(tenant))
		result := undecided
		if c.waiting.Load() == 0 || !strict {
			result = c.try(limit, strict)
		}
		if result == undecided {
			result = c.wait(ctx, limit, cs.timeout)
		}
		switch result {
		case entered:
			return c, nil
		case full:
			return nil, nil
		case undecided:
			return nil, cmp.Or(ctx.Err(), ErrTimeout)
		case gone:
			cs.forget(c)
		}
	}
}

type entry uint8

const (
	entered entry = iota
	full
	undecided
	gone
)

// try takes a place if there is one. Unless strict, pending calls take up none.
func (c *Counter) try(limit int64, strict bool) entry {
	for {
		state := c.state.Load()
		switch admitted, pending := state/oneAdmitted, state%oneAdmitted; {
		case state == removed:
			return gone
		case admitted >= limit:
			return full
		case strict && admitted+pending >= limit:
			return undecided
		case c.state.CompareAndSwap(state, state+onePending):
			return entered
		}
	}
}

// wait is undecided only if ctx ends or timeout runs out.
func (c *Counter) wait(ctx context.Context, limit int64, timeout time.Duration) entry {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return undecided
	}
	for {
		if result := c.try(limit, true); result != undecided {
			return result
		}
		select {
		case <-c.changed:
		case <-ctx.Done():
			return undecided
		}
	}
}

func (cs *Counters) add(c *Counter, delta int64) {
	state := c.state.Add(delta)
	if c.waiting.Load() > 0 {
		select {
		case c.changed <- struct{}{}:
		default:
		}
	}
	if state == 0 && cs.count.Load() > maxIdle && c.state.CompareAndSwap(0, removed) {
		cs.count.Add(-1)
		cs.forget(c)
	}
}

func (cs *Counters) find(tenant string) *Counter {
	if c, ok := cs.byTenant.Load(tenant); ok {
		return c
	}
	c := &Counter{tenant: strings.Clone(tenant), turn: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
	c, loaded := cs.byTenant.LoadOrStore(c.tenant, c)
	if !loaded {
		cs.count.Add(1)
	}
	return c
}

func (cs *Counters) forget(c *Counter) {
	cs.byTenant.Compute(c.tenant, func(current *Counter, _ bool) (*Counter, xsync.ComputeOp) {
		if current != c {
			return current, xsync.CancelOp
		}
		return nil, xsync.DeleteOp
	})
}

// InFlight returns how many calls a tenant has in flight.
func (cs *Counters) InFlight(tenant string) int64 {
	if c, ok := cs.byTenant.Load(text.Bound(tenant)); ok {
		return c.state.Load() / oneAdmitted
	}
	return 0
}

// Abandon gives up a pending place.
func (cs *Counters) Abandon(c *Counter) { cs.add(c, -onePending) }

// Confirm turns a pending place into that of an admitted call.
func (cs *Counters) Confirm(c *Counter) { cs.add(c, oneAdmitted-onePending) }

// Release gives up an admitted call's place.
func (cs *Counters) Release(c *Counter) { cs.add(c, -oneAdmitted) }
