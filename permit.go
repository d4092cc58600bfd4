package tenantlimit

import (
	"context"
	"sync/atomic"

	"github.com/tenantlimit/tenantlimit/internal/fairqueue"
	"github.com/tenantlimit/tenantlimit/internal/inflight"
	"github.com/tenantlimit/tenantlimit/internal/leases"
)

// holdings is the places that an admitted call keeps until it ends. Nil holds nothing.
type holdings struct {
	places heldPlace // The first of the list is kept here, since few calls have more.
	caps   atomic.Pointer[heldCap]
	leases []heldLease // Only admission adds to it.
}

type heldLease struct {
	id uint64
	*leases.Lease
}

// lease returns the lease with this id, or nil.
func (h *holdings) lease(id uint64) *leases.Lease {
	if h == nil {
		return nil
	}
	for _, held := range h.leases {
		if held.id == id {
			return held.Lease
		}
	}
	return nil
}

// A heldPlace is a call's place in one pool, in a list of them.
type heldPlace struct {
	queue *fairqueue.Queue // It is nil unless the call got a place.
	place fairqueue.Place
	next  *heldPlace
}

// addPlace is only for admission, before any other goroutine can see h.
func (h *holdings) addPlace(queue *fairqueue.Queue, place fairqueue.Place) {
	var earlier *heldPlace
	if h.places.queue != nil {
		earlier = new(h.places)
	}
	h.places = heldPlace{queue: queue, place: place, next: earlier}
}

// A heldCap is a call's place under one cap, in a list of them.
type heldCap struct {
	count *inflight.Counter
	next  *heldCap
}

// release is the one way to give back what a call holds. Calling it again does nothing.
func (h *holdings) release() {
	h.releasePlaces()
	if h == nil {
		return
	}
	for _, lease := range h.leases {
		lease.End()
	}
	for c := h.caps.Swap(nil); c != nil; c = c.next {
		c.count.Release()
	}
}

func (h *holdings) releasePlaces() {
	if h == nil || h.places.queue == nil {
		return
	}
	for p := &h.places; p != nil; p = p.next {
		p.queue.Release(&p.place)
	}
}

// A Permit is a call's admission, from [Limiter.Acquire] until the work is done.
// It is safe for concurrent use.
type Permit struct {
	decision Decision
	held     *holdings
	account  account
}

// Acquire is [Limiter.Admit] with a handle, for a transport whose work is charged
// in units. The Permit is never nil. Release it when the work is done.
func (l *Limiter) Acquire(ctx context.Context, c Call) (*Permit, error) {
	p := new(Permit)
	return p, p.acquire(ctx, l, &c)
}

func (p *Permit) acquire(ctx context.Context, l *Limiter, c *Call) (err error) {
	p.account.limiter, p.account.call = l, *c
	p.held, err = l.admit(ctx, c, &p.account, &p.decision)
	return err
}

// Decision returns the answer to the call.
func (p *Permit) Decision() Decision { return p.decision }

// Release gives back the call's places, and what it did not use of its reserves.
// It may be called more than once.
func (p *Permit) Release() {
	p.held.release()
	p.account.settle(true)
}

// ReleasePlace gives back only the call's place in the capacity. It is for a call
// that goes on without keeping the server busy, such as an upgraded connection.
func (p *Permit) ReleasePlace() { p.held.releasePlaces() }

// A callContext is the context of a call that has been admitted.
type callContext struct {
	context.Context
	permit *Permit
	rpc    *rpcCall // It is nil unless an interceptor made the context.
}

type callContextKey struct{}

func (c *callContext) Value(key any) any {
	if key == (callContextKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func callContextOf(ctx context.Context) *callContext {
	c, _ := ctx.Value(callContextKey{}).(*callContext)
	return c
}

// ContextWithPermit returns a context in which [Charge] charges p. The
// interceptors give one to their handlers; this is for other transports.
func ContextWithPermit(ctx context.Context, p *Permit) context.Context {
	for c := callContextOf(ctx); c != nil; c = callContextOf(c.Context) {
		if c.permit == p {
			return ctx // A second entry would be charged twice.
		}
	}
	return &callContext{Context: ctx, permit: p}
}
