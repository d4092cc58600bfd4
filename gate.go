package tenantlimit

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

// idleGates is how many gates may stay in place with nothing in flight.
const idleGates = 4096

// A gate counts one tenant's calls in flight.
//
// A call takes a place as pending before its rate budgets are asked, so that a
// call refused here is charged to none of them. Invariant: unless the store
// stalls, admitted plus pending is within the cap.
//
// Only admitted calls are grounds for refusing another. A call that finds the
// last places pending waits for their verdict, in turn, since otherwise a flood
// that some rule refuses would get others refused too.
type gate struct {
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

type gates struct {
	byTenant *xsync.Map[string, *gate]
	count    atomic.Int64
	patience time.Duration // for the verdicts on pending calls
}

func newGates(patience time.Duration) *gates {
	return &gates{byTenant: xsync.NewMap[string, *gate](), patience: patience}
}

// enter takes a pending place. It returns nil if the cap is reached.
func (gs *gates) enter(ctx context.Context, tenant string, limit int64, strict bool) (*gate, error) {
	for {
		g := gs.gate(text.Bound(tenant))
		result := undecided
		if g.waiting.Load() == 0 || !strict {
			result = g.try(limit, strict)
		}
		if result == undecided {
			result = g.wait(ctx, limit, gs.patience)
		}
		switch result {
		case entered:
			return g, nil
		case full:
			return nil, nil
		case undecided:
			return nil, cmp.Or(ctx.Err(), errStalled)
		case gone:
			gs.forget(g)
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
func (g *gate) try(limit int64, strict bool) entry {
	for {
		state := g.state.Load()
		switch admitted, pending := state/oneAdmitted, state%oneAdmitted; {
		case state == removed:
			return gone
		case admitted >= limit:
			return full
		case strict && admitted+pending >= limit:
			return undecided
		case g.state.CompareAndSwap(state, state+onePending):
			return entered
		}
	}
}

// wait is undecided only if ctx ends or patience runs out.
func (g *gate) wait(ctx context.Context, limit int64, patience time.Duration) entry {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	g.waiting.Add(1)
	defer g.waiting.Add(-1)
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		return undecided
	}
	for {
		if result := g.try(limit, true); result != undecided {
			return result
		}
		select {
		case <-g.changed:
		case <-ctx.Done():
			return undecided
		}
	}
}

func (gs *gates) add(g *gate, delta int64) {
	state := g.state.Add(delta)
	if g.waiting.Load() > 0 {
		select {
		case g.changed <- struct{}{}:
		default:
		}
	}
	if state == 0 && gs.count.Load() > idleGates && g.state.CompareAndSwap(0, removed) {
		gs.count.Add(-1)
		gs.forget(g)
	}
}

func (gs *gates) gate(tenant string) *gate {
	if g, ok := gs.byTenant.Load(tenant); ok {
		return g
	}
	g := &gate{tenant: strings.Clone(tenant), turn: make(chan struct{}, 1), changed: make(chan struct{}, 1)}
	g, loaded := gs.byTenant.LoadOrStore(g.tenant, g)
	if !loaded {
		gs.count.Add(1)
	}
	return g
}

func (gs *gates) forget(g *gate) {
	gs.byTenant.Compute(g.tenant, func(current *gate, _ bool) (*gate, xsync.ComputeOp) {
		if current != g {
			return current, xsync.CancelOp
		}
		return nil, xsync.DeleteOp
	})
}

func (gs *gates) inFlight(tenant string) int64 {
	if g, ok := gs.byTenant.Load(text.Bound(tenant)); ok {
		return g.state.Load() / oneAdmitted
	}
	return 0
}
