package fairqueue

import (
	"container/heap"
	"container/list"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// Once this many tenants are kept, idle ones are evicted. Each takes about a kilobyte.
	maxTenants = 16384
	// Eviction looks at this many tenants for each new one.
	evictionSample = 8
)

// A tenant is the queue's state for one tenant.
type tenant struct {
	id     string
	weight float64
	held   int       // It holds this many places.
	queue  list.List // This has each *call that waits, oldest first.
	index  int       // This is its position in byTurn. It is valid only while it has waiters.

	callTime float64 // This is the usual time of its calls in seconds, or zero until a timed one has ended.
	turnover turnover
	history  history

	// These are moving averages over [usage.memory]. They were last updated at the time in faded.
	used   float64 // It has held this many places.
	missed float64 // Its refused calls would have held this many more.
	faded  time.Duration

	// These were computed when it was last ranked.
	level  float64 // This is its use of the server, in places for each unit of weight.
	demand float64 // This is what it asks for, as a share of the typical level.
}

func (t *tenant) idle() bool { return t.held == 0 && t.queue.Len() == 0 }

// light reports whether t asks for less than the typical level. A tenant that does not is heavy.
func (t *tenant) light() bool { return t.demand < 1 }

// backlog returns t's waiters for each unit of weight.
func (t *tenant) backlog() float64 { return float64(t.queue.Len()) / t.weight }

// before reports whether t gets a place before other.
func (t *tenant) before(other *tenant) bool {
	if t.light() != other.light() {
		return t.light()
	}
	return t.level < other.level
}

// tenants keeps each tenant's state, and the order of the tenants that wait.
type tenants struct {
	usage
	byID    map[string]*tenant
	byTurn  byTurn
	waiting int           // This many calls are waiting, across all tenants.
	longest *tenant       // This has the largest backlog among the tenants that were ranked recently.
	ranked  time.Duration // This is when rankAll last sorted the tenants.
}

// find returns the tenant with the given id, and creates it if there is none.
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

// evict does nothing below maxTenants. Otherwise it looks at a few tenants at random, and drops those that are
// idle.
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

// rank recomputes t's level and, if t has waiters, its position in the order.
func (ts *tenants) rank(t *tenant) {
	ts.judge(t)
	if t.queue.Len() > 0 {
		heap.Fix(&ts.byTurn, t.index)
	}
	if ts.longest == nil || t.backlog() > ts.longest.backlog() {
		ts.longest = t
	}
}

// rankAll ranks every waiting tenant again. It does so at most once in an eighth of the memory, since levels
// fade slowly.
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
