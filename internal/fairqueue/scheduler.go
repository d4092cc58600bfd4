package fairqueue

import (
	"container/list"
	"context"
	"math"
	"time"
)

const (
	// tick is how often the queue looks at its Config while calls wait, and how often
	// an automatic limit is reviewed. A delay this short is lost in the default wait.
	tick = 10 * time.Millisecond
	// Each waiter holds a goroutine and a decoded request, so their number is bounded.
	maxTenantWaiters, maxWaiters = 2048, 16384
	// Timing doubles the cost of a call, so in usual traffic auto times only so many a
	// tick, which is more than a verdict needs, and then one in as many to notice the next.
	timedPerTick = 64
	// So many light calls may always be in flight, since a few arrive together by chance.
	minLight = 8
)

// A Place is held by one call. The zero Place is none.
type Place struct {
	tenant *tenant
	sample *sample       // It is nil unless auto is watching the call.
	since  time.Duration // This and the rest are zero unless the call is being timed.
	level  float32
	heavy  bool
}

// Held reports whether p is a place that must be released.
func (p Place) Held() bool { return p.tenant != nil }

type request struct {
	tenant   *tenant
	method   string
	deadline time.Duration
}

type waiter struct {
	request
	arrived, patience time.Duration
	element           *list.Element // It is nil once the waiter has been answered.
	place             Place
	answered          chan struct{}
}

// A scheduler decides who gets a place. Every change that could let a waiter in ends in a dispatch.
type scheduler struct {
	epoch    time.Time
	since    func(time.Time) time.Duration
	runQueue func() runQueue
	wake     func(*waiter)

	config *Config
	auto   *estimator // Unless config.Auto is set, it sees no calls and so sets no limit.
	tenants
	inUse, waiting, tickCalls int
	reviewed                  time.Duration
}

func (s *scheduler) follow(c *Config) {
	if c == s.config {
		return
	}
	if s.config == nil || s.config.Auto != c.Auto {
		s.auto = newEstimator(s.since(s.epoch), s.runQueue)
	}
	s.config = c
	s.advance()
	s.dispatch()
}

// advance reads the clock, and has auto review its limit once a tick, or sooner if a flood has doubled the calls in flight.
func (s *scheduler) advance() {
	s.usage.advance(s.since(s.epoch), s.inUse)
	if s.config.Auto && (s.now-s.reviewed >= tick || s.inUse >= 2*s.auto.traffic.inUse+minLight) {
		s.reviewed, s.tickCalls = s.now, 0
		s.auto.review(s.now, s.inUse, s.waiting, s.callTime())
	}
}

func (s *scheduler) onTick() {
	s.advance()
	s.rankAll()
	s.auto.cpu.check(s.inUse)
	s.dispatch()
}

// limit returns the places that heavy tenants may fill.
func (s *scheduler) limit() float64 { return min(s.auto.places(), float64(s.config.Places)) }

// estimate is the limit to show. While auto has none, it is twice what the server is known to carry.
func (s *scheduler) estimate() int {
	if s.config.Auto && math.IsInf(s.auto.places(), 1) {
		return min(2*max(int(s.auto.traffic.proven.peak), s.inUse, minLight), s.config.Places)
	}
	return int(math.Ceil(s.limit()))
}

// firm reports whether the limit is known well enough to refuse calls for it.
func (s *scheduler) firm() bool {
	return s.auto.firm() || s.auto.places() >= float64(s.config.Places) || s.inUse >= s.config.Places
}

// enter returns a place, a waiter, or for a refusal neither.
func (s *scheduler) enter(ctx context.Context, id, method string, weight int64) (Place, *waiter) {
	t := s.find(id, weight)
	s.tickCalls++
	timed := s.config.Auto && (s.auto.traffic.arrive(s.inUse) || s.tickCalls < timedPerTick || s.tickCalls%timedPerTick == 0)
	// Under half of the limit every call fits, whatever its tenant's level.
	if !timed && s.waiting == 0 && float64(2*s.inUse+2) < s.limit() {
		s.inUse, t.held = s.inUse+1, t.held+1
		return Place{tenant: t}, nil
	}

	s.advance()
	s.rank(t)
	defer s.dispatch()
	r := request{t, method, math.MaxInt64}
	if deadline, ok := ctx.Deadline(); ok {
		r.deadline = deadline.Sub(s.epoch)
	}
	first := t.line.Len() == 0 && (s.waiting == 0 || t.before(s.byTurn[0]))
	// In shadow, a call that would have been near the front counts as served.
	if first && s.fits(t) || s.config.Shadow && (t.held == 0 || t.light() && 2*t.held < s.inUse) {
		return s.grant(r), nil
	}
	patience, left := s.config.Wait, r.deadline-s.now
	if !s.firm() {
		patience = min(patience, left/2) // The call will go in the end, so it needs time left to run.
	}
	if s.config.Shadow || patience <= 0 || s.hopeless(t, min(patience, left)) || !s.makeRoom(t) {
		return s.lastWord(r), nil
	}
	w := &waiter{request: r, arrived: s.now, patience: patience, answered: make(chan struct{})}
	s.waiting++
	s.push(w)
	return Place{}, w
}

// fits reports whether t may have a place now. A light tenant may go over an automatic limit,
// so that a wrong one cannot hurt it. Any tenant can look light for a few calls, so light calls
// are bounded too: by twice the limit for the very lightest, and by half for the barely light.
func (s *scheduler) fits(t *tenant) bool {
	inUse, limit, e := float64(s.inUse), s.limit(), s.auto
	switch {
	case s.inUse == 0:
		return true
	case !t.light() && e.limit < e.ceiling/2:
		return inUse < limit // So far below the ceiling, light calls have room without a reserve.
	case !t.light():
		return inUse+s.reserve(s.inUse, limit, s.config.Wait) < limit
	case e.draining && e.evidence.isNew(&t.history) && t.demand > 0.25 && inUse > 2*max(limit, minLight):
		return false // The tenants of a flood look light in turn as it drains, and would keep it going.
	}
	return s.inUse < s.config.Places && (!s.config.Auto || float64(s.timed-s.heavy) < max(limit, e.ceiling, minLight)*(2-1.5*t.demand))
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
		w := s.longest.line.Back().Value.(*waiter)
		s.answer(w, s.lastWord(w.request))
	}
	return s.waiting < maxWaiters && t.line.Len() < maxTenantWaiters
}

// lastWord answers a call that can wait no longer. Unless the limit is firm, the call goes.
func (s *scheduler) lastWord(r request) Place {
	s.auto.overflow, s.auto.lastDemand = s.auto.overflow+1, s.now
	if !s.firm() {
		return s.grant(r)
	}
	r.tenant.missed += s.oneCall(r.tenant)
	return Place{}
}

func (s *scheduler) grant(r request) Place {
	t := r.tenant
	// The nanosecond keeps since from being zero.
	p := Place{tenant: t, since: s.now + 1, level: float32(t.level), heavy: !t.light()}
	if s.config.Auto {
		p.sample = s.auto.watch(t, r.method, s.now, r.deadline, s.inUse+1)
	}
	s.fade(t)
	s.inUse, t.held = s.inUse+1, t.held+1
	s.count(p, 1)
	return p
}

// answer takes w out of its line and wakes it, with a place or without.
func (s *scheduler) answer(w *waiter, p Place) {
	w.place, s.waiting = p, s.waiting-1
	s.remove(w)
	s.wake(w)
}

// leave ends w's wait, unless it has just been answered.
func (s *scheduler) leave(w *waiter, timedOut bool) {
	s.advance()
	s.dispatch()
	if w.element == nil {
		return
	}
	if timedOut {
		w.place = s.lastWord(w.request)
	}
	s.answer(w, w.place)
	s.dispatch()
}

func (s *scheduler) release(p Place) {
	t := p.tenant
	if p.since != 0 || s.waiting > 0 {
		s.advance()
		s.fade(t)
	}
	s.inUse, t.held = s.inUse-1, t.held-1
	if p.since != 0 {
		t.callTime = average(t.callTime, s.end(p))
	}
	s.auto.finish(p.sample, s.now, s.inUse)
	if t.line.Len() > 0 {
		s.rank(t)
	}
	s.dispatch()
}

// dispatch hands out places in order. If the next tenant must leave a reserve,
// those behind it wait too, or they would take what its weight is owed.
func (s *scheduler) dispatch() {
	for s.waiting > 0 && (s.fits(s.byTurn[0]) || s.config.Shadow) {
		w := s.byTurn[0].line.Front().Value.(*waiter)
		s.answer(w, s.grant(w.request))
	}
}
