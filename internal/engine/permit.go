package engine

import (
	"context"
	"iter"
	"sync"

	"github.com/tenantlimit/tenantlimit/internal/fairqueue"
)

// A Permit is a call's admission, from [Engine.Acquire] until the work is done. Its methods are safe for concurrent use.
type Permit struct {
	Admission

	// RPC is the info that all the interceptors of one RPC share, and is nil for other transports. If limiters
	// are chained, Announced in the outermost one's Permit is the Permit whose budget the client is told of.
	RPC       any
	Announced *Permit

	engine  *Engine
	context carrier

	mu sync.Mutex
	// claims is nil if the call holds nothing.
	claims   *claims
	released bool
}

// Acquire decides p.Call, and fills in the rest of p. Release p when the work is done.
// onWait is told just before the call waits for a place. It may be nil.
func (e *Engine) Acquire(ctx context.Context, p *Permit, onWait fairqueue.Waiter) (err error) {
	p.engine = e
	p.context = carrier{ctx, p}
	p.claims, err = e.admit(ctx, &p.Admission, true, onWait)
	if p.claims != nil && p.route.HasUnits {
		p.claims.openReserves()
	}
	return err
}

// Engine returns the one that made p.
func (p *Permit) Engine() *Engine { return p.engine }

// UnixNano returns when the call was decided.
func (p *Permit) UnixNano() int64 { return p.engine.records.UnixNano(p.now) }

// Release gives back the call's places, and what it did not use of its reserves. It may be called more than once.
func (p *Permit) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.released = true
	p.flight.end(p.engine)
	p.settleLocked()
}

// settleLocked gives back what a released call still holds. It keeps the claims if a late charge would need them.
func (p *Permit) settleLocked() {
	cs := p.claims
	if cs == nil {
		return
	}
	cs.release()
	cs.refundReserves()
	if !cs.matterToLateCharge() {
		cs.recycle()
		p.claims = nil
	}
}

// ReleasePlaces gives back only the call's places in pools. Its time in the handler ends there too.
func (p *Permit) ReleasePlaces() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flight.stopTiming(p.engine)
	if p.claims != nil {
		p.claims.releasePlaces()
	}
}

func (p *Permit) holdsAnything() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.claims != nil && p.claims.holdsAnything()
}

// A carrier is a context in which [Permits] finds a Permit.
type carrier struct {
	context.Context
	permit *Permit
}

type carrierKey struct{}

func (c *carrier) Value(key any) any {
	if key == (carrierKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// Context returns the context that was given to Acquire, with p in it.
func (p *Permit) Context() context.Context { return &p.context }

// ContextWith returns a context that has p in it, once.
func ContextWith(ctx context.Context, p *Permit) context.Context {
	for other := range Permits(ctx) {
		if other == p {
			return ctx
		}
	}
	return &carrier{ctx, p}
}

// Permits yields those that a context has, the innermost first. There are several if limiters are chained.
func Permits(ctx context.Context) iter.Seq[*Permit] {
	return func(yield func(*Permit) bool) {
		for {
			c, found := ctx.Value(carrierKey{}).(*carrier)
			if !found || !yield(c.permit) {
				return
			}
			ctx = c.Context
		}
	}
}

// PermitOf returns the innermost Permit that a context has, or nil.
func PermitOf(ctx context.Context) *Permit {
	for p := range Permits(ctx) {
		return p
	}
	return nil
}
