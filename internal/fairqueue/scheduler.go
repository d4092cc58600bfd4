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

// Held reports whether p is a place that must be released.
func (p Place) Held() bool { return p.tenant != nil }

// A call is one that asks for a place.
type call struct {
	tenant   *tenant
	method   string
	deadline time.Duration

	// The rest is set only if it waits.
	arrived  time.Duration
	patience time.Duration // This is the longest that it waits.
	element  *list.Element // This is its entry in its tenant's queue, and nil once it has been answered.
	place    Place         // This is the answer.
	answered chan struct{}
}

// A scheduler decides who gets a place. Its times count from epoch.
type scheduler struct {
	epoch    time.Time
	since    func(time.Time) time.Duration
	runQueue func() runQueue
	wake     func(*call)

	config    *compiled.Capacity
	auto      *estimator // Unless config.Auto is set, it sees no calls and so sets no limit.
	tickCalls int        // This many calls have arrived since auto's last review.
	tenants
}

// enter returns a place if the call may run now, or the queued call if it must wait. It returns neither if the
// call is refused.
func (s *scheduler) enter(ctx context.Context, id, method string, weight int64) (Place, *call) {
	t := s.find(id, weight)
	timed := s.countArrival()
	// No tenant is ever required to leave more than half of the places free. So while under half are in use, every
	// call fits, and there is no need to read the clock.
	underHalf := float64(2*(s.inUse+1)) < s.limit()
	if underHalf && !timed && s.waiting == 0 {
		s.hold(t)
		return Place{tenant: t}, nil
	}

	s.advance()
	s.rank(t)
	c := call{tenant: t, method: method, deadline: math.MaxInt64}
	if deadline, ok := ctx.Deadline(); ok {
		c.deadline = deadline.Sub(s.epoch)
	}
	if s.goesAtOnce(t) {
		return s.grant(&c), nil
	}

	left := c.deadline - s.now
	patience := s.config.Wait
	if !s.firm() {
		patience = min(patience, left/2) // The call may be let in when its wait ends, so it needs time left to run.
	}
	mayWait := !s.config.Shadow && patience > 0 && !s.hopeless(t, min(patience, left))
	if !mayWait || !s.makeRoom(t) {
		return s.lastWord(&c), nil
	}
	return Place{}, s.wait(c, patience)
}

// goesAtOnce reports whether a new call of t's gets a place without waiting.
func (s *scheduler) goesAtOnce(t *tenant) bool {
	if t.queue.Len() == 0 && s.fits(t) {
		if rival := s.next(); rival == nil || t.before(rival) {
			return true
		}
	}
	// In shadow mode no call waits, so one that would have been near the front of the order counts as served.
	nearFront := t.held == 0 || t.light() && 2*t.held < s.inUse
	return s.config.Shadow && nearFront
}

// wait puts c in its tenant's queue. It takes a copy, so that only calls that wait are on the heap.
func (s *scheduler) wait(c call, patience time.Duration) *call {
	c.arrived = s.now
	c.patience = patience
	c.answered = make(chan struct{})
	s.push(&c)
	return &c
}

// fits reports whether t may have a place now.
func (s *scheduler) fits(t *tenant) bool { return s.underLimit(t) && s.underThreshold(t) }

// underLimit reports whether the limit has room for a call of t's. A light tenant may go over an automatic
// limit.
func (s *scheduler) underLimit(t *tenant) bool {
	switch {
	case s.inUse == 0:
		return true
	case t.light():
		return s.inUse < s.config.Places && (s.autoAdmitsLight(t) || s.dwarfed(t))
	case s.callsAreSlow() && !s.farBelowCeiling():
		// The server may have no room above an automatic limit, so light calls need some below it.
		return float64(s.inUse) < min(s.limit(), s.auto.places()*(1-autoReserve))
	default:
		return float64(s.inUse) < s.limit()
	}
}

// dwarfed reports whether t asks for far less than the tenants whose slow calls fill the server. Those tenants'
// first calls counted as light. If they block, they use up the room that autoAdmitsLight allows for light
// calls, and never give it back. So a dwarfed tenant is let in regardless of that room.
func (s *scheduler) dwarfed(t *tenant) bool {
	const farLess = 0.25
	return s.callsAreSlow() && s.typical() >= minLight && t.demand < farLess
}

// hopeless reports whether t's queue is too long to be served in time, even if t got twice its fair share. It
// is always false under an automatic limit, which may rise at any moment.
func (s *scheduler) hopeless(t *tenant, patience time.Duration) bool {
	if t.queue.Len() == 0 || t.callTime == 0 || s.config.Auto {
		return false
	}
	places := max(2*t.weight*s.typical(), float64(2*t.held+1))
	places = min(places, s.limit())
	servedInTime := places + places*patience.Seconds()/t.callTime
	return float64(t.queue.Len()) > servedInTime
}

// makeRoom reports whether one more of t's calls may wait. Once maxWaiters are waiting, it makes room by ending
// the wait of the newest call of the tenant that has the most waiting for its weight, unless t would then be
// that tenant.
func (s *scheduler) makeRoom(t *tenant) bool {
	if t.queue.Len() >= maxTenantWaiters {
		return false
	}
	backlog := float64(t.queue.Len()+1) / t.weight
	if s.waiting >= maxWaiters && s.longest.backlog() > backlog {
		newest := s.longest.queue.Back().Value.(*call)
		s.answer(newest, s.lastWord(newest))
	}
	return s.waiting < maxWaiters
}

// lastWord decides a call that cannot wait any longer. The call gets a place if the only obstacle is an
// automatic limit that is not yet firm. Otherwise it is refused.
func (s *scheduler) lastWord(c *call) Place {
	s.countOverflow()
	if !s.firm() && s.underThreshold(c.tenant) {
		return s.grant(c)
	}
	c.tenant.missed += s.oneCall(c.tenant)
	return Place{}
}

// grant gives c a place, and times it.
func (s *scheduler) grant(c *call) Place {
	t := c.tenant
	p := &timing{since: s.now, level: t.level, heavy: !t.light()}
	p.sample = s.watch(c)
	s.fade(t)
	s.hold(t)
	s.count(p, 1)
	return Place{tenant: t, timing: p}
}

// answer takes w out of its queue and wakes it, with a place or without.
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

// release takes back a place, and clears it.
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
	s.giveBack(t)
	s.countEnd(p)
	if p != nil {
		t.finish(s.now, s.end(p))
	}
	if t.queue.Len() > 0 {
		s.rank(t)
	}
}

// dispatch hands out places to the calls that wait, for as long as one fits.
func (s *scheduler) dispatch() {
	for s.waiting > 0 {
		t := s.next()
		if t == nil {
			return
		}
		oldest := t.queue.Front().Value.(*call)
		s.answer(oldest, s.grant(oldest))
	}
}

// next returns the waiting tenant that gets the next place, or nil if none may have one now.
func (s *scheduler) next() *tenant { return s.nextFrom(0) }

// nextFrom searches the part of the heap whose root is at index i.
//
// A tenant that has reached its own threshold is skipped, since its places may never come back. The search
// stops at a tenant that is held back by the limit, or at a heavy one that is held back by the reserve, since
// the same holds back every tenant behind it. So only tenants that hold places are skipped, and the search
// stays short however many others wait.
func (s *scheduler) nextFrom(i int) *tenant {
	if i >= len(s.byTurn) {
		return nil
	}
	t := s.byTurn[i]
	switch {
	case s.config.Shadow:
		return t
	case !s.underLimit(t):
		return nil
	case s.underThreshold(t):
		return t
	case s.keptFromReserve(t) && s.spare() < s.reserve():
		return nil
	}
	left, right := s.nextFrom(2*i+1), s.nextFrom(2*i+2)
	if left == nil || right != nil && right.before(left) {
		return right
	}
	return left
}
