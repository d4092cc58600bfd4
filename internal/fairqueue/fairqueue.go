// Package fairqueue shares a server's places for calls in flight among tenants.
//
// With room, a call gets a place at once. Otherwise it waits in its tenant's own queue.
// Two things then decide who gets a place:
//
//   - The order (level.go). A tenant's level is the number of places that it has held recently, divided by its
//     weight. The lowest level goes first. A tenant that asks for less than the typical level is light, and the
//     others are heavy. Light tenants go before heavy ones.
//   - The threshold (threshold.go). The more places a tenant holds, the more it must leave free, especially if
//     its calls are not ending. So quiet tenants find free places even if other tenants' calls block.
package fairqueue

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// A Queue is a scheduler with a lock and timers. It is safe for concurrent use. A waiter
// leaves its tenant's queue only under the lock, so a place is never handed to nobody.
type Queue struct {
	current func() *compiled.Capacity
	onPanic func(recovered any) error

	mu        sync.Mutex
	scheduler scheduler
	tickDue   atomic.Bool
}

// New returns a Queue that calls current for the latest capacity. A capacity that current has returned must
// never be modified. A panic in the Queue is recovered and passed to onPanic, which turns it into an error.
func New(current func() *compiled.Capacity, onPanic func(recovered any) error) *Queue {
	s := scheduler{epoch: time.Now(), since: time.Since, runQueue: readRunQueue, wake: func(w *call) { close(w.answered) }}
	s.byID = map[string]*tenant{}
	return &Queue{current: current, onPanic: onPanic, scheduler: s}
}

// do runs f under the lock, with the latest capacity. Any change may let waiters in, so it ends in a dispatch.
func (q *Queue) do(f func(*scheduler)) (err error) {
	q.mu.Lock()
	defer q.unlock(&err)
	q.scheduler.follow(q.current())
	f(&q.scheduler)
	q.scheduler.dispatch()
	return nil
}

// unlock is deferred. It keeps the ticks going while calls wait, and turns a panic into an error.
func (q *Queue) unlock(err *error) {
	if q.scheduler.waiting > 0 && !q.tickDue.Swap(true) {
		time.AfterFunc(tick, q.onTick)
	}
	q.mu.Unlock()
	if v := recover(); v != nil {
		*err = q.onPanic(v)
	}
}

func (q *Queue) onTick() {
	q.tickDue.Store(false)
	_ = q.do((*scheduler).onTick)
}

// A Waiter is told that its call has to wait for a place.
type Waiter interface {
	// Waiting is called on the call's goroutine, just before it blocks. Closing giveUp acts as if the wait had run out.
	Waiting() (giveUp <-chan struct{})
}

// Acquire takes a place for a call, and reports how long it waited. It returns no place
// if none came in time, or if ctx ended first. The only error is a panic. waiter may be nil.
func (q *Queue) Acquire(ctx context.Context, tenant, method string, weight int64, waiter Waiter) (p Place, waited time.Duration, err error) {
	var w *call
	err = q.do(func(s *scheduler) { p, w = s.enter(ctx, tenant, method, weight) })
	if w == nil {
		return p, 0, err
	}
	var giveUp <-chan struct{}
	if waiter != nil {
		giveUp = waiter.Waiting()
	}
	select {
	case <-w.answered:
		// Go runs a goroutine that has just been woken ahead of the others, on its waker's time slice. A chain of
		// such wake-ups would starve the goroutines that read and write the tenants' connections, so this one yields.
		runtime.Gosched()
	case <-time.After(w.patience):
		err = q.do(func(s *scheduler) { s.leave(w) })
	case <-giveUp:
		err = q.do(func(s *scheduler) { s.leave(w) })
	case <-ctx.Done():
		err = q.do(func(s *scheduler) { s.leave(w) })
	}
	waited = time.Since(q.scheduler.epoch) - w.arrived
	if w.place.Held() && ctx.Err() != nil {
		q.Release(&w.place)
	}
	return w.place, waited, err
}

// Release gives back a place that Acquire returned, and clears it, so that a second Release does nothing.
func (q *Queue) Release(p *Place) { _ = q.do(func(s *scheduler) { s.release(p) }) }

// Status returns the present limit, and the calls that hold places and that wait.
func (q *Queue) Status() (limit, inUse, waiting int) {
	_ = q.do(func(s *scheduler) { limit, inUse, waiting = s.estimate(), s.inUse, s.waiting })
	return limit, inUse, waiting
}

// Holders calls f, under the lock, for each tenant that holds places or waits.
func (q *Queue) Holders(f func(tenant string, weight int64, held, waiting int)) {
	_ = q.do(func(s *scheduler) {
		for _, t := range s.byID {
			if !t.idle() {
				f(t.id, int64(t.weight), t.held, t.queue.Len())
			}
		}
	})
}
