package fairqueue

import (
	"cmp"
	"container/heap"
	"container/list"
	"math"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// maxTenants is how many are kept before idle ones make way, at about a kilobyte each.
	maxTenants = 16384
	// A tenant with fewer calls than this in memory is light, since the luck of so few says nothing.
	lightCalls = 4
)

type tenant struct {
	id     string
	weight float64
	held   int
	line   list.List // It holds each *call, oldest first.
	index  int       // This is its position in byTurn, which has it while it has waiters.

	// used is the mean number of places that it has held lately, as of faded, and missed how many more it was refused.
	used, missed, callTime float64
	faded                  time.Duration
	// These are as of its last ranking. demand is what it asks for, as a share of the typical level.
	level, demand float64
	history       history
}

func (t *tenant) idle() bool       { return t.held == 0 && t.line.Len() == 0 }
func (t *tenant) light() bool      { return t.demand < 1 }
func (t *tenant) backlog() float64 { return float64(t.line.Len()) / t.weight }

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
	waiting int
	longest *tenant // Of those that have called lately, it has the most waiters for its weight.
	ranked  time.Duration
}

func (ts *tenants) find(id string, weight int64) *tenant {
	id = text.Keep(id)
	t := ts.byID[id]
	if t == nil {
		ts.evict()
		t = &tenant{id: strings.Clone(id)}
		ts.byID[t.id] = t
	}
	t.weight = float64(weight)
	return t
}

// evict makes room, if need be, by dropping the idle among eight tenants picked at random.
func (ts *tenants) evict() {
	looked := 0
	for id, t := range ts.byID {
		if len(ts.byID) < maxTenants || looked == 8 {
			break
		} else if t.idle() {
			delete(ts.byID, id)
		}
		looked++
	}
}

// fade brings t's averages up to the present. It comes before any change to what t holds.
func (u *usage) fade(t *tenant) {
	kept := math.Exp(-(u.now - t.faded).Seconds() / u.memory())
	t.used, t.missed, t.faded = t.used*kept+float64(t.held)*(1-kept), t.missed*kept, u.now
}

// oneCall returns what one call adds to t's use. Until one has ended, a tenant's first call is
// taken to be like most calls, and any further one like those that fill the server. Its own
// time counts for at most twice theirs, or one call that a flood slowed would shut it out for good.
func (u *usage) oneCall(t *tenant) float64 {
	return min(cmp.Or(min(t.callTime, 2*u.callTime()), max(u.meanTime, float64(min(t.held, 1))*u.callTime()))/u.memory(), 1)
}

// judge works out t's level: the places that it will have held lately, when one more call has ended. So that a
// tenant that was busy is not shut out, that is at most twice what it holds. So that one that was idle cannot take
// the server, all but two of its calls count now: long ones almost in full, and quick ones, which pile up behind them, for a quarter.
func (u *usage) judge(t *tenant) {
	u.fade(t)
	held, each := float64(t.held+1), min(max(memoryCalls*u.oneCall(t), 0.25), 0.75)
	forecast := t.used + (held-t.used)*u.oneCall(t)
	t.level = min(max(forecast, (held-2)*each), 2*held) / t.weight
	asked := max(forecast+t.missed, (held+float64(t.line.Len())-2)*each)
	t.demand = asked / max(t.weight*u.typical(), lightCalls*max(u.meanTime, u.callTime()/2)/u.memory(), 1e-12)
}

func (ts *tenants) rank(t *tenant) {
	ts.judge(t)
	if t.line.Len() > 0 {
		heap.Fix(&ts.byTurn, t.index)
	}
	if ts.longest == nil || t.backlog() > ts.longest.backlog() {
		ts.longest = t
	}
}

// rankAll renews the order of those that wait, once their levels have faded by an eighth.
func (ts *tenants) rankAll() {
	if (ts.now - ts.ranked).Seconds() > ts.memory()/8 {
		ts.ranked = ts.now
		for _, t := range ts.byTurn {
			ts.judge(t)
		}
		heap.Init(&ts.byTurn)
	}
}

func (ts *tenants) push(w *call) {
	t := w.tenant
	w.element = t.line.PushBack(w)
	ts.waiting++
	if t.line.Len() == 1 {
		t.index = len(ts.byTurn)
		heap.Push(&ts.byTurn, t)
	}
	ts.rank(t)
}

func (ts *tenants) remove(w *call) {
	t := w.tenant
	if t.line.Len() == 1 {
		heap.Remove(&ts.byTurn, t.index)
	}
	t.line.Remove(w.element)
	w.element = nil
	ts.waiting--
	ts.rank(t)
}

// byTurn is a container/heap with the best claim first.
type byTurn []*tenant

func (h byTurn) Len() int           { return len(h) }
func (h byTurn) Less(i, j int) bool { return h[i].before(h[j]) }
func (h *byTurn) Push(x any)        { *h = append(*h, x.(*tenant)) }

func (h byTurn) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *byTurn) Pop() any {
	(*h)[len(*h)-1], *h = nil, (*h)[:len(*h)-1]
	return nil
}

// Use of the server is remembered for so many calls' time, which evens out the luck
// of single calls, and for between a second and ten minutes.
const memoryCalls, minMemory, maxMemory = 16, 1.0, 600.0

// usage describes the timed calls in flight. Its times are in seconds.
type usage struct {
	now          time.Duration // This is the latest reading of the clock.
	timed, heavy int
	starts       time.Duration // This sum may wrap, which leaves the sum of the ages right.
	levels       float64
	// These are moving averages: of their age, of the light calls in flight, and of the time of a light call and of any call.
	age, light, lightTime, meanTime float64
}

// average moves a mean towards a new value. An eighth is TCP's gain for round-trip times.
func average(mean, value float64) float64 {
	if mean == 0 {
		return max(value, 1e-9)
	}
	return mean + (value-mean)/8
}

// callTime returns the time of the calls that hold most places. Those in flight are half done, on average.
func (u *usage) callTime() float64 { return max(2*u.age, 1e-9) }

func (u *usage) memory() float64 { return min(max(memoryCalls*u.callTime(), minMemory), maxMemory) }

// typical returns the mean level that the calls in flight began at.
func (u *usage) typical() float64 { return u.levels / float64(max(u.timed, 1)) }

func (u *usage) advance(now time.Duration, inUse int) {
	if u.timed > 0 {
		u.age = average(u.age, (time.Duration(u.timed)*now-u.starts).Seconds()/float64(u.timed))
	}
	u.light += (float64(inUse-u.heavy) - u.light) * min((now-u.now).Seconds()/max(8*u.lightTime, 1e-9), 1)
	u.now = now
}

// count adds a call, or with an n of -1 takes it away.
func (u *usage) count(p *timing, n int) {
	u.timed, u.starts, u.levels = u.timed+n, u.starts+time.Duration(n)*p.since, u.levels+float64(n)*p.level
	if p.heavy {
		u.heavy += n
	}
}

func (u *usage) end(p *timing) (took float64) {
	u.count(p, -1)
	took = max(u.now-p.since, 1).Seconds()
	u.meanTime = average(u.meanTime, took)
	if !p.heavy {
		u.lightTime = average(u.lightTime, took)
	}
	return took
}

// reserve returns the places that a heavy call must leave free: what light tenants usually
// hold and do not hold now, and slack for their bursts, which vary by the square root of that.
// Places that come free within half a light call's time, or a quarter of the wait, need not be kept.
// Slack stands idle, so it is at most a sixth of the places. The whole is from a 32nd to a third.
func (u *usage) reserve(inUse int, limit float64, wait time.Duration) float64 {
	patience := min(wait.Seconds()/4, cmp.Or(u.lightTime/2, math.Inf(1)))
	away, slack := max(u.light-float64(inUse-u.heavy), 0), min(1+1.5*math.Sqrt(u.light), limit/6)
	return min(max(away+slack-float64(u.heavy)*patience/u.callTime(), min(u.light, limit/32)), limit/3)
}
