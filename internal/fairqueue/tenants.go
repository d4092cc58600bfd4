package fairqueue

import (
	"container/heap"
	"container/list"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// maxTenants is how many are kept before idle ones make way, at about a kilobyte each.
	maxTenants = 16384
	// So many tenants are looked at for each new one, once there are maxTenants.
	evictionSample = 8
)

// A tenant is what the queue knows about one.
type tenant struct {
	id     string
	weight float64
	held   int       // It holds so many places.
	queue  list.List // This has each *call that waits, oldest first.
	index  int       // This is its position in byTurn, which has it while it has waiters.

	callTime float64 // This is the usual time of its calls in seconds, or zero until a timed one has ended.
	turnover turnover
	history  history

	// These are averages over the memory, as of faded.
	used   float64 // It has held so many places.
	missed float64 // Its refused calls would have held so many more.
	faded  time.Duration

	// These are as of its last ranking.
	level  float64 // This is its use of the server, in places for each unit of weight.
	demand float64 // This is what it asks for, as a share of the typical level.
}

func (t *tenant) idle() bool { return t.held == 0 && t.queue.Len() == 0 }

// light reports whether t asks for less than the typical level. A tenant that does not is heavy.
func (t *tenant) light() bool { return t.demand < 1 }

// backlog returns t's waiters for each unit of weight.
func (t *tenant) backlog() float64 { return float64(t.queue.Len()) / t.weight }

// before reports whether t has the better claim to a place.
func (t *tenant) before(other *tenant) bool {
	if t.light() != other.light() {
		return t.light()
	}
	return t.level < other.level
}

// tenants keeps each tenant's state, and those that wait in order.
type tenants struct {
	usage
	byID    map[string]*tenant
	byTurn  byTurn
	waiting int           // So many calls wait in all.
	longest *tenant       // Of those that have called lately, it has the largest backlog.
	ranked  time.Duration // This is when rankAll last renewed the order.
}

// find returns the tenant that has the id, which it makes if need be.
func (ts *tenants) find(id string, weight int64) *tenant {
	id = text.Keep(id)
	t := ts.byID[id]
	if t == nil {
		ts.evict()
		t = &tenant{id: strings.Clone(id), weight: float64(weight)}
		ts.byID[t.id] = t
	}
	if t.weight != float64(weight) {
		ts.reweigh(t, float64(weight))
	}
	return t
}

// evict makes room, if need be, by dropping the idle among a few tenants picked at random.
func (ts *tenants) evict() {
	looked := 0
	for id, t := range ts.byID {
		if len(ts.byID) < maxTenants || looked == evictionSample {
			return
		}
		if t.idle() {
			delete(ts.byID, id)
		}
		looked++
	}
}

// rank renews t's level, and its turn if it waits.
func (ts *tenants) rank(t *tenant) {
	ts.judge(t)
	if t.queue.Len() > 0 {
		heap.Fix(&ts.byTurn, t.index)
	}
	if ts.longest == nil || t.backlog() > ts.longest.backlog() {
		ts.longest = t
	}
}

// rankAll renews the order of those that wait, once their levels have faded by an eighth.
func (ts *tenants) rankAll() {
	if (ts.now - ts.ranked).Seconds() <= ts.memory()/8 {
		return
	}
	ts.ranked = ts.now
	for _, t := range ts.byTurn {
		ts.judge(t)
	}
	heap.Init(&ts.byTurn)
}

// push adds w to the back of its tenant's queue.
func (ts *tenants) push(w *call) {
	t := w.tenant
	w.element = t.queue.PushBack(w)
	ts.waiting++
	if t.queue.Len() == 1 {
		heap.Push(&ts.byTurn, t)
	}
	ts.rank(t)
}

// remove takes w out of its tenant's queue.
func (ts *tenants) remove(w *call) {
	t := w.tenant
	if t.queue.Len() == 1 {
		heap.Remove(&ts.byTurn, t.index)
	}
	t.queue.Remove(w.element)
	w.element = nil
	ts.waiting--
	ts.rank(t)
}

// byTurn is a container/heap of the tenants that wait, with the best claim first.
type byTurn []*tenant

func (h byTurn) Len() int           { return len(h) }
func (h byTurn) Less(i, j int) bool { return h[i].before(h[j]) }

func (h byTurn) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index = i
	h[j].index = j
}

func (h *byTurn) Push(x any) {
	t := x.(*tenant)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *byTurn) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return t
}
