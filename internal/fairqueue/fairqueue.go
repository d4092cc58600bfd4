// Package fairqueue shares a server's places for calls in flight among tenants.
//
// With room, a call gets a place at once. Otherwise it waits in its tenant's own
// line, and each freed place goes to the tenant that holds the fewest for its
// weight. On a tie it goes to the one that has held places for the least time. So
// tenants share time on the server, with no estimate of what a call will cost.
package fairqueue

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// headroom leaves places for a newcomer while the calls in flight are long: a
	// tenant takes another only while it holds fewer than this many times the free ones.
	headroom = 4

	// Each waiter holds a goroutine and a decoded request, so their number is bounded.
	maxTenantWaiters, maxWaiters = 2048, 16384

	// tick is how often the queue looks at its Config while calls wait, and how
	// often an automatic limit is reviewed.
	tick = 10 * time.Millisecond
)

// A Config is a server's capacity. It must not change once a Queue has seen it.
type Config struct {
	// Places is how many calls may be in flight. With Auto it is only the most.
	Places int
	Auto   bool
	// Wait is the longest that a call waits for a place.
	Wait time.Duration
	// Shadow has no call wait. One that would have lost goes on without a place.
	Shadow bool
}

// A Call asks for a place.
type Call struct {
	Tenant, Method string
	Weight         int64
}

// A Place is held by one call. The zero Place is none.
type Place struct {
	tenant *tenant
	since  time.Duration // It is zero if the call is not being timed.
	sample *sample
}

// Held reports whether p is a place that must be released.
func (p Place) Held() bool { return p.tenant != nil }

// A Queue is safe for concurrent use.
//
// One mutex guards it all. Every change that could let a waiter in ends in
// dispatchLocked, and a waiter leaves its line only under the mutex, so a place
// is never handed to nobody and no waiter sleeps while it could run.
type Queue struct {
	current func() *Config
	onPanic func(recovered any) error
	epoch   time.Time

	mu     sync.Mutex
	config *Config    // This is the latest that current gave, or nil.
	auto   *estimator // It is nil unless config.Auto is set.
	limit  int
	inUse  int

	tenants  tenants
	waiting  int
	arrivals uint64
	tickDue  bool
}

// New returns a Queue that follows the Config that current returns. While that
// is nil, there is no limit. A panic in the Queue goes no further than onPanic,
// which returns it as an error.
func New(current func() *Config, onPanic func(recovered any) error) *Queue {
	return &Queue{current: current, onPanic: onPanic, epoch: time.Now(), tenants: newTenants()}
}

// now is never zero.
func (q *Queue) now() time.Duration { return time.Since(q.epoch) + 1 }

// Acquire takes a place for c, and reports how long it waited. It returns no place
// if none came in time, or if ctx ended first. The only error is a panic.
func (q *Queue) Acquire(ctx context.Context, c *Call) (p Place, waited time.Duration, err error) {
	defer q.catch(&err)
	p, w := q.enter(ctx, c)
	if w != nil {
		p, waited = q.await(ctx, w)
	}
	// Only this call's Release reads the deadline, so it needs no lock.
	if p.sample != nil && p.sample.cold {
		if deadline, ok := ctx.Deadline(); ok {
			p.sample.timeLeft = deadline.Sub(q.epoch) - p.since
		}
	}
	return p, waited, nil
}

// catch must be deferred directly, or it recovers nothing.
func (q *Queue) catch(err *error) {
	if v := recover(); v != nil {
		*err = q.onPanic(v)
	}
}

func (q *Queue) await(ctx context.Context, w *waiter) (p Place, waited time.Duration) {
	timeout := time.NewTimer(w.patience)
	defer timeout.Stop()
	select {
	case <-w.done:
	case <-timeout.C:
		q.leave(w, true)
	case <-ctx.Done():
		q.leave(w, false)
	}
	waited = q.now() - w.arrived
	if w.place.Held() && ctx.Err() != nil {
		q.Release(w.place)
		return Place{}, waited
	}
	return w.place, waited
}

// enter returns a place, a waiter, or for a refusal neither.
func (q *Queue) enter(ctx context.Context, c *Call) (Place, *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.followConfigLocked()
	p, w := q.enterLocked(ctx, c)
	// The call may have moved an automatic limit, or changed whose turn it is.
	q.dispatchLocked()
	return p, w
}

func (q *Queue) enterLocked(ctx context.Context, c *Call) (Place, *waiter) {
	t := q.tenants.find(c.Tenant, c.Weight)
	if q.fitsLocked(t) && (q.waiting == 0 || t.waiting.Len() == 0 && t.before(q.tenants.next())) {
		return q.grantLocked(t, c.Method), nil
	}

	now := q.now()
	if q.auto != nil {
		q.auto.lastDemand = now
	}
	switch {
	case q.config.Shadow && q.tenants.holdsFewer(t):
		// This call would have been near the front, and so have got a place soon.
		return q.grantLocked(t, c.Method), nil
	case q.config.Shadow, q.config.Wait == 0:
		return q.stretchLocked(t, c.Method), nil
	case q.hopelessLocked(ctx, t), !q.makeRoomLocked(t):
		return q.stretchLocked(t, c.Method), nil
	}
	q.arrivals++
	w := &waiter{tenant: t, method: c.Method, number: q.arrivals, arrived: now, patience: q.patienceLocked(ctx), done: make(chan struct{})}
	q.tenants.push(w)
	q.waiting++
	q.scheduleTickLocked()
	return Place{}, w
}

// patienceLocked returns how long a call may wait. An automatic limit that would
// stretch for it in the end does so while the call still has time to run.
func (q *Queue) patienceLocked(ctx context.Context) time.Duration {
	if q.auto == nil || q.auto.congested() {
		return q.config.Wait
	}
	if deadline, ok := ctx.Deadline(); ok {
		return min(q.config.Wait, time.Until(deadline)/2)
	}
	return q.config.Wait
}

func (q *Queue) fitsLocked(t *tenant) bool {
	return q.config == nil || t.held < headroom*(q.limit-q.inUse)
}

// hopelessLocked reports whether t's line is too long to be served in time, even
// if t got the whole of its share among the tenants that wait.
func (q *Queue) hopelessLocked(ctx context.Context, t *tenant) bool {
	ahead := t.waiting.Len()
	if ahead == 0 || !t.timed || q.auto != nil && !q.auto.congested() {
		return false
	}
	patience := q.config.Wait
	if deadline, ok := ctx.Deadline(); ok {
		patience = min(patience, time.Until(deadline))
	}
	places := max(float64(q.limit)*t.weight/q.tenants.waitingWeight, float64(t.held), 1)
	return float64(ahead) > places+places*float64(patience)/float64(t.callTime+1)
}

// makeRoomLocked reports whether t may have one more waiter. If the queue is full,
// the newest call of the longest line makes way.
func (q *Queue) makeRoomLocked(t *tenant) bool {
	if t.waiting.Len() >= maxTenantWaiters {
		return false
	}
	if q.waiting < maxWaiters {
		return true
	}
	longest := q.tenants.longest()
	if longest.backlog() <= float64(t.waiting.Len()+1)/t.weight {
		return false
	}
	q.answerLocked(longest.waiting.Back().Value.(*waiter), false)
	return true
}

// stretchLocked is the last word on a call that is about to be refused. An
// automatic limit refuses nothing until it has seen calls slow down, and grows instead.
func (q *Queue) stretchLocked(t *tenant, method string) Place {
	if q.auto == nil || !q.auto.stretch(q.inUse) {
		return Place{}
	}
	q.limit = max(q.limit, q.auto.limit)
	return q.grantLocked(t, method)
}

func (q *Queue) grantLocked(t *tenant, method string) Place {
	q.inUse++
	q.tenants.hold(t)
	// Reading the clock is much of a call's cost, so it is done only when it matters.
	p := Place{tenant: t}
	sampled := q.auto != nil && q.auto.admit(q.inUse)
	if sampled || q.waiting > 0 {
		p.since = q.now()
	}
	if sampled {
		p.sample = q.auto.sample(t.class(method), p.since, q.inUse)
		q.reviewLocked(p.since)
	}
	return p
}

// answerLocked takes w out of its line and wakes it, with a place or without.
func (q *Queue) answerLocked(w *waiter, granted bool) {
	if granted {
		w.place = q.grantLocked(w.tenant, w.method)
	}
	q.tenants.remove(w, granted)
	q.waiting--
	close(w.done)
}

// leave ends w's wait, unless it has just been answered.
func (q *Queue) leave(w *waiter, timedOut bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.followConfigLocked()
	if w.element == nil {
		return
	}
	if timedOut {
		w.place = q.stretchLocked(w.tenant, w.method)
	}
	q.answerLocked(w, false)
	q.dispatchLocked()
}

// Release gives back a place that Acquire returned. Call it once for each.
func (q *Queue) Release(p Place) {
	defer q.catch(new(error))
	q.mu.Lock()
	defer q.mu.Unlock()
	var took time.Duration
	if p.since != 0 {
		took = q.now() - p.since
	}
	// An automatic limit comes down only as heavy tenants' calls end. If it fell
	// below what their long calls hold, it would shut out the light ones.
	if q.auto != nil && q.limit > q.auto.limit && q.tenants.isHeavy(p.tenant) {
		q.limit = max(min(q.limit-1, q.inUse+q.inUse/headroom), q.auto.limit)
	}
	q.inUse--
	q.tenants.release(p.tenant, took)
	if p.sample != nil && q.auto != nil {
		q.auto.finish(p.sample, took)
	}
	if q.waiting > 0 {
		q.followConfigLocked()
		q.dispatchLocked()
	}
}

// dispatchLocked hands out places in order. If the next tenant must leave
// headroom, those behind it wait too, or they would take what its weight is owed.
func (q *Queue) dispatchLocked() {
	for q.waiting > 0 {
		t := q.tenants.next()
		if !q.fitsLocked(t) && !q.config.Shadow {
			return
		}
		q.answerLocked(t.waiting.Front().Value.(*waiter), true)
	}
}

func (q *Queue) followConfigLocked() {
	c := q.current()
	if c == q.config {
		return
	}
	q.config = c
	switch {
	case c == nil:
		q.auto, q.limit = nil, 0
	case !c.Auto:
		q.auto, q.limit = nil, c.Places
	case q.auto == nil:
		q.auto = newEstimator(c.Places, q.inUse, q.now())
		q.limit = q.auto.limit
	default:
		q.auto.setMax(c.Places)
		q.limit = min(max(q.limit, q.auto.limit), c.Places)
	}
	q.dispatchLocked()
}

// reviewLocked lets an automatic limit move, at most once a tick. It lets no
// waiter in, so it is safe in the middle of a dispatch.
func (q *Queue) reviewLocked(now time.Duration) {
	if q.auto == nil || now-q.auto.lastReview < tick {
		return
	}
	if q.waiting > 0 {
		q.auto.lastDemand = now
	}
	if q.auto.start.swamped {
		q.tenants.forgetClasses()
		q.auto.restart(now)
		q.limit = q.auto.limit
	}
	q.auto.review(now, q.inUse, q.limit > q.auto.limit)
	if q.auto.limit > q.limit || q.inUse+q.inUse/headroom < q.auto.limit {
		q.limit = q.auto.limit
	}
}

func (q *Queue) scheduleTickLocked() {
	if q.waiting > 0 && !q.tickDue {
		q.tickDue = true
		time.AfterFunc(tick, q.onTick)
	}
}

func (q *Queue) onTick() {
	defer q.catch(new(error))
	q.mu.Lock()
	defer q.mu.Unlock()
	// The next tick is set first, so that a panic in this one does not end them for good.
	q.tickDue = false
	q.scheduleTickLocked()
	q.followConfigLocked()
	if q.auto != nil {
		q.auto.cpu.check(q.now(), q.inUse)
	}
	q.reviewLocked(q.now())
	q.dispatchLocked()
}

// RetryAfter returns a wait to suggest with a refusal. Nobody knows when there
// will be room, and the waits are spread so that callers do not return together.
func RetryAfter() time.Duration { return time.Second/2 + rand.N(time.Second) }

// A Status is a Queue at one moment.
type Status struct {
	Config                *Config
	Limit, InUse, Waiting int
	// Holders are the tenants that hold places or wait, in no order.
	Holders []Holder
}

// A Holder is one tenant's part in a Status.
type Holder struct {
	Tenant        string
	Weight        int64
	Held, Waiting int
}

// Status returns the queue's state, with its holders if they are wanted.
func (q *Queue) Status(holders bool) Status {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.followConfigLocked()
	s := Status{Config: q.config, Limit: q.limit, InUse: q.inUse, Waiting: q.waiting}
	if !holders {
		return s
	}
	for _, t := range q.tenants.byID {
		if !t.idle() {
			s.Holders = append(s.Holders, Holder{t.id, int64(t.weight), t.held, t.waiting.Len()})
		}
	}
	return s
}
