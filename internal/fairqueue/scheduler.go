package fairqueue

import (
	"container/list"
	"context"
	"math"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

const (
	// tick is how often the queue looks at its capacity while calls wait, and how often
	// an automatic limit is reviewed. A delay this short is lost in the default wait.
	tick = 10 * time.Millisecond
	// Each waiter holds a goroutine and a decoded request, so their number is bounded.
	maxTenantWaiters, maxWaiters = 2048, 16384
)

// A Place is held by one call. The zero Place is none.
type Place struct {
	tenant *tenant
	timing *timing // It is nil unless the call is being timed.
}

type timing struct {
	since  time.Duration
	level  float64
	heavy  bool
	sample *sample // It is nil unless auto is watching the call.
}

// Held reports whether p is a place that must be released.
func (p Place) Held() bool { return p.tenant != nil }

// A call is one that asks for a place. What follows its deadline is set only if it waits.
type call struct {
	tenant                      *tenant
	method                      string
	deadline, arrived, patience time.Duration
	element                     *list.Element // It is nil once the call has been answered.
	place                       Place
	answered                    chan struct{}
}

// A scheduler decides who gets a place.
type scheduler struct {
	epoch    time.Time
	since    func(time.Time) time.Duration
	runQueue func() runQueue
	wake     func(*call)

	config *compiled.Capacity
	auto   *estimator // Unless config.Auto is set, it sees no calls and so sets no limit.
	tenants
	inUse, tickCalls int
}

// enter returns a place, a waiter, or for a refusal neither.
func (s *scheduler) enter(ctx context.Context, id, method string, weight int64) (Place, *call) {
	t := s.find(id, weight)
	timed := s.countArrival()
	// Under half of the limit every call fits, whatever its tenant's level.
	if !timed && s.waiting == 0 && float64(2*s.inUse+2) < s.limit() {
		s.inUse, t.held = s.inUse+1, t.held+1
		return Place{tenant: t}, nil
	}

	s.advance()
	s.rank(t)
	c := &call{tenant: t, method: method, deadline: math.MaxInt64}
	if deadline, ok := ctx.Deadline(); ok {
		c.deadline = deadline.Sub(s.epoch)
	}
	first := t.line.Len() == 0 && (s.waiting == 0 || t.before(s.byTurn[0]))
	// In shadow, a call that would have been near the front counts as served.
	if first && s.fits(t) || s.config.Shadow && (t.held == 0 || t.light() && 2*t.held < s.inUse) {
		return s.grant(c), nil
	}
	patience, left := s.config.Wait, c.deadline-s.now
	if !s.firm() {
		patience = min(patience, left/2) // The call will go in the end, so it needs time left to run.
	}
	if s.config.Shadow || patience <= 0 || s.hopeless(t, min(patience, left)) || !s.makeRoom(t) {
		return s.lastWord(c), nil
	}
	w := &call{tenant: t, method: method, deadline: c.deadline, arrived: s.now, patience: patience, answered: make(chan struct{})}
	s.push(w)
	return Place{}, w
}

// fits reports whether t may have a place now.
func (s *scheduler) fits(t *tenant) bool {
	switch {
	case s.inUse == 0:
		return true
	case t.light():
		return s.inUse < s.config.Places && s.autoAdmitsLight(t)
	case s.farBelowCeiling():
		return float64(s.inUse) < s.limit()
	default:
		return float64(s.inUse)+s.reserve(s.inUse, s.limit(), s.config.Wait) < s.limit()
	}
}

// hopeless reports whether t's line is too long to be served in time, even with twice a fair
// share. An automatic limit may rise at any moment, so there is hope under one.
func (s *scheduler) hopeless(t *tenant, patience time.Duration) bool {
	if t.line.Len() == 0 || t.callTime == 0 || s.config.Auto {
		return false
	}
	places := min(max(2*t.weight*s.typical(), float64(2*t.held+1)), s.limit())
	return float64(t.line.Len()) > places+places*patience.Seconds()/t.callTime
}

// makeRoom reports whether t may have one more waiter. If the queue is full, the newest call of the longest line makes way.
func (s *scheduler) makeRoom(t *tenant) bool {
	if s.waiting >= maxWaiters && s.longest.backlog() > float64(t.line.Len()+1)/t.weight && t.line.Len() < maxTenantWaiters {
		w := s.longest.line.Back().Value.(*call)
		s.answer(w, s.lastWord(w))
	}
	return s.waiting < maxWaiters && t.line.Len() < maxTenantWaiters
}

// lastWord answers a call that can wait no longer. Unless the limit is firm, the call goes.
func (s *scheduler) lastWord(c *call) Place {
	s.countOverflow()
	if !s.firm() {
		return s.grant(c)
	}
	c.tenant.missed += s.oneCall(c.tenant)
	return Place{}
}

func (s *scheduler) grant(c *call) Place {
	t := c.tenant
	p := &timing{since: s.now, level: t.level, heavy: !t.light()}
	p.sample = s.watch(c)
	s.fade(t)
	s.inUse, t.held = s.inUse+1, t.held+1
	s.count(p, 1)
	return Place{t, p}
}

// answer takes w out of its line and wakes it, with a place or without.
func (s *scheduler) answer(w *call, p Place) {
	w.place = p
	s.remove(w)
	s.wake(w)
}

// leave ends w's wait, unless it has just been answered. If its caller has gone, Acquire gives back any place.
func (s *scheduler) leave(w *call) {
	s.advance()
	s.dispatch()
	if w.element != nil {
		s.answer(w, s.lastWord(w))
	}
}

func (s *scheduler) release(place *Place) {
	t, p := place.tenant, place.timing
	if t == nil {
		return
	}
	*place = Place{}
	if p != nil || s.waiting > 0 {
		s.advance()
		s.fade(t)
	}
	s.inUse, t.held = s.inUse-1, t.held-1
	s.countEnd(p)
	if p != nil {
		t.callTime = average(t.callTime, s.end(p))
	}
	if t.line.Len() > 0 {
		s.rank(t)
	}
}

// dispatch hands out places in order. If the next tenant must leave a reserve,
// those behind it wait too, or they would take what its weight is owed.
func (s *scheduler) dispatch() {
	for s.waiting > 0 && (s.fits(s.byTurn[0]) || s.config.Shadow) {
		w := s.byTurn[0].line.Front().Value.(*call)
		s.answer(w, s.grant(w))
	}
}
