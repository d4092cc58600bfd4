package fairqueue

import (
	"context"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/testkit/overload"
)

const (
	ms = time.Millisecond
	// noMax is the Places of an automatic limit that has no ceiling of its own.
	noMax = 1_000_000
)

// A simulatedQueue is a Queue on a simulation's clock, with no goroutines. A tenant named "pro" has a weight of 3.
type simulatedQueue struct {
	scheduler
	world   *overload.World
	config  compiled.Capacity
	places  map[*overload.Call]Place
	waiters map[*call]*overload.Call
	tickDue bool
}

// A callContext carries a simulated call's deadline.
type callContext struct {
	context.Context
	call *overload.Call
}

func (c callContext) Deadline() (time.Time, bool) { return time.Time{}.Add(c.call.Deadline), true }

func stated(w *overload.World) overload.Gate {
	return simulate(w, compiled.Capacity{Places: w.Workers, Wait: 250 * ms})
}

func auto(w *overload.World) overload.Gate {
	return simulate(w, compiled.Capacity{Places: noMax, Auto: true, Wait: 250 * ms})
}

func simulate(w *overload.World, c compiled.Capacity) *simulatedQueue {
	q := &simulatedQueue{world: w, config: c, places: map[*overload.Call]Place{}, waiters: map[*call]*overload.Call{}}
	q.byID = map[string]*tenant{}
	q.since = func(time.Time) time.Duration { return w.Now() }
	q.runQueue = func() runQueue { return runQueue{} }
	q.wake = func(w *call) {
		if c := q.waiters[w]; c != nil {
			delete(q.waiters, w)
			q.reply(c, w.place)
		}
	}
	return q
}

func (q *simulatedQueue) reply(c *overload.Call, p Place) {
	if p.Held() {
		q.places[c] = p
	}
	c.Answer(p.Held())
}

func (q *simulatedQueue) Enter(c *overload.Call) {
	weight := int64(1)
	if strings.HasPrefix(c.Tenant, "pro") {
		weight = 3
	}
	q.follow(&q.config)
	p, w := q.enter(callContext{call: c}, c.Tenant, c.Method, weight)
	q.dispatch()
	if w != nil {
		p = w.place // It may have been answered at once.
	}
	if w == nil || w.element == nil {
		q.reply(c, p)
		return
	}
	q.waiters[w] = c
	q.world.After(w.patience, func() {
		q.leave(w)
		q.dispatch()
	})
	q.scheduleTick()
}

func (q *simulatedQueue) Exit(c *overload.Call) {
	p := q.places[c]
	delete(q.places, c)
	q.release(&p)
	q.dispatch()
}

func (q *simulatedQueue) scheduleTick() {
	if q.waiting > 0 && !q.tickDue {
		q.tickDue = true
		q.world.After(tick, func() {
			q.tickDue = false
			q.scheduleTick()
			q.onTick()
			q.dispatch()
		})
	}
}
