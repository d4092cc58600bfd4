package fairqueue

import (
	"cmp"
	"container/heap"
	"container/list"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// maxTenants is how many tenants are kept before idle ones make way. Busy ones
	// are bounded by the places and the waiters.
	maxTenants = 16384
	// maxClasses is how many of a tenant's methods have a usual latency of their own.
	maxClasses = 16
	// maxID is the longest id that is kept whole, as long as a SPIFFE ID.
	maxID = 2048
)

type tenant struct {
	id     string
	weight float64
	held   int
	// service is the time that its calls have held places, for its weight, in
	// seconds. Only calls that were timed count, as all are while any call waits.
	service float64
	// callTime is a moving average of the time that one call holds a place.
	callTime time.Duration
	timed    bool
	// passedOver is set if its latest waiter got no place. It then keeps up to one
	// call's worth of its claim, or slow calls that time out would never move up.
	passedOver bool

	waiting list.List // It holds each *waiter, oldest first.
	// These are its positions in the two heaps, which have it while it has waiters.
	turnIndex, backlogIndex int

	classes map[string]*class
}

type waiter struct {
	tenant   *tenant
	method   string
	number   uint64 // This is its order of arrival.
	arrived  time.Duration
	patience time.Duration

	element *list.Element // It is nil once the waiter has been answered.
	place   Place
	done    chan struct{}
}

func (t *tenant) idle() bool { return t.held == 0 && t.waiting.Len() == 0 }

// level is the places that t holds for its weight. The half makes rounding to
// whole places fair to all weights, but a tenant with none comes first.
func (t *tenant) level() float64 {
	if t.held == 0 {
		return 0
	}
	return (float64(t.held) + 0.5) / t.weight
}

func (t *tenant) backlog() float64 { return float64(t.waiting.Len()) / t.weight }

// before reports whether t has the better claim to a place by what it holds.
func (t *tenant) before(other *tenant) bool { return t.level() < other.level() }

// class returns what is known of t's calls to a method. Past the bound, methods share one.
func (t *tenant) class(method string) *class {
	method = text.Bound(method)
	c := t.classes[method]
	if c == nil && len(t.classes) >= maxClasses {
		method = ""
		c = t.classes[method]
	}
	if c == nil {
		if t.classes == nil {
			t.classes = map[string]*class{}
		}
		c = new(class)
		t.classes[strings.Clone(method)] = c
	}
	return c
}

// tenants keeps each tenant's state, and those that wait in order.
type tenants struct {
	byID      map[string]*tenant
	byTurn    byTurn
	byBacklog byBacklog

	waitingWeight float64
	callTime      time.Duration // This is the moving average over all tenants.
	// clock is the service of the latest tenant to be served from the queue. A tenant
	// that starts to wait moves up to it, so being idle banks nothing. While nobody
	// waits it keeps up with every tenant, so using a calm server runs up no debt.
	clock float64
	// heaviest is the latest tenant that took a place while it held the most.
	heaviest *tenant
}

func newTenants() tenants { return tenants{byID: map[string]*tenant{}, heaviest: &tenant{weight: 1}} }

func (ts *tenants) find(id string, weight int64) *tenant {
	if len(id) > maxID {
		id = text.Label(id)
	}
	t := ts.byID[id]
	if t == nil {
		ts.forgetIdle()
		t = &tenant{id: strings.Clone(id)}
		ts.byID[t.id] = t
	}
	if t.weight != float64(weight) {
		if t.waiting.Len() > 0 {
			ts.waitingWeight += float64(weight) - t.weight
		}
		t.weight = float64(weight)
		ts.reorder(t)
	}
	return t
}

// forgetIdle drops the idle among a few tenants picked at random, if there are too many.
func (ts *tenants) forgetIdle() {
	looked := 0
	for id, t := range ts.byID {
		if len(ts.byID) < maxTenants || looked == 8 {
			return
		}
		looked++
		if t.idle() {
			delete(ts.byID, id)
		}
	}
}

func (ts *tenants) forgetClasses() {
	for _, t := range ts.byID {
		t.classes = nil
	}
}

// next returns the waiting tenant whose turn it is.
func (ts *tenants) next() *tenant { return ts.byTurn[0].tenant }

// longest returns the tenant with the most waiters for its weight.
func (ts *tenants) longest() *tenant { return ts.byBacklog[0] }

// holdsFewer reports whether t, with one more place, would hold no more than the heaviest tenant.
func (ts *tenants) holdsFewer(t *tenant) bool {
	return float64(t.held+1)/t.weight <= float64(ts.heaviest.held)/ts.heaviest.weight
}

func (ts *tenants) isHeavy(t *tenant) bool { return 2*t.level() >= ts.heaviest.level() }

func (ts *tenants) hold(t *tenant) {
	t.held++
	if float64(t.held)*ts.heaviest.weight > float64(ts.heaviest.held)*t.weight {
		ts.heaviest = t
	}
	ts.reorder(t)
}

// release records the end of a call, which took so long if it was timed.
func (ts *tenants) release(t *tenant, took time.Duration) {
	t.held--
	if took > 0 {
		t.service = max(t.service, ts.clock-took.Seconds()) + took.Seconds()/t.weight
		if len(ts.byTurn) == 0 {
			ts.clock = max(ts.clock, t.service)
		}
		if !t.timed {
			t.callTime, t.timed = took, true
		}
		t.callTime += (took - t.callTime) / 8
		ts.callTime = cmp.Or(ts.callTime, took)
		ts.callTime += (took - ts.callTime) / 64
	}
	ts.reorder(t)
}

func (ts *tenants) push(w *waiter) {
	t := w.tenant
	w.element = t.waiting.PushBack(w)
	if t.waiting.Len() > 1 {
		heap.Fix(&ts.byBacklog, t.backlogIndex)
		return
	}
	if !t.timed {
		// Until it shows otherwise, a new tenant's calls are taken to be slower than most.
		t.callTime = 2 * ts.callTime
	}
	var credit float64
	if t.passedOver {
		credit = t.callTime.Seconds() / t.weight
	}
	t.service = max(t.service, ts.clock-credit)
	ts.waitingWeight += t.weight
	heap.Push(&ts.byTurn, t)
	heap.Push(&ts.byBacklog, t)
}

func (ts *tenants) remove(w *waiter, served bool) {
	t := w.tenant
	t.waiting.Remove(w.element)
	w.element, t.passedOver = nil, !served
	if served {
		ts.clock = max(ts.clock, t.service)
	}
	if t.waiting.Len() > 0 {
		ts.reorder(t)
		return
	}
	ts.waitingWeight -= t.weight
	heap.Remove(&ts.byTurn, t.turnIndex)
	heap.Remove(&ts.byBacklog, t.backlogIndex)
}

func (ts *tenants) reorder(t *tenant) {
	if t.waiting.Len() > 0 {
		ts.byTurn[t.turnIndex] = t.turn()
		heap.Fix(&ts.byTurn, t.turnIndex)
		heap.Fix(&ts.byBacklog, t.backlogIndex)
	}
}
