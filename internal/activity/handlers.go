package activity

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/highwater"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// Callers can invent methods, so one tenant has at most maxMethods by name, and all tenants together maxAllMethods.
	maxMethods, maxAllMethods = 32, 200_000
	// maxMethodName is the longest method that is kept by name.
	maxMethodName = 256
)

// A MethodTime is one method's part in a tenant's time in handlers, over about the last minute.
type MethodTime struct {
	Method string
	Calls  int64 // These are the calls that ended in that time, or are still running.
	Time   time.Duration
}

// handlers is one tenant's time in handlers. The mutex guards its Timers too.
type handlers struct {
	mu     sync.Mutex
	timers []*Timer
	named  int // So many of the timers have a method.
}

// A Timer adds up the time of one tenant's calls to one method.
//
// Time is added up to countedTo, once for each running call, whenever their number
// changes or someone reads it. So a call that never ends counts as much as many short ones.
type Timer struct {
	owner     *handlers
	method    string
	running   int64
	countedTo int64
	// These are rings of buckets. The newest is the one that countedTo is in.
	nanoseconds [buckets]int64
	ended       [buckets]uint32
}

// Enter counts a call as in flight until Leave. t is not swept meanwhile.
func (t *Tenant) Enter() {
	inFlight := t.inFlight.Add(1)
	highwater.Raise(&t.history.inFlight, inFlight)
}

// Leave ends what Enter began.
func (t *Tenant) Leave() { t.inFlight.Add(-1) }

// InFlight returns t's calls that are in flight as a cap counts them: with open streams, and calls that wait for a place.
func (t *Tenant) InFlight() int64 {
	if t == nil {
		return 0
	}
	return t.inFlight.Load()
}

// Start times a call that has entered. Stop the Timer once, when its handler ends.
func (t *Tenant) Start(method string, now int64) *Timer {
	h := &t.handlers
	h.mu.Lock()
	defer h.mu.Unlock()
	timer := h.findLocked(method)
	if timer == nil {
		timer = t.log.addTimerLocked(t, method, now)
	}
	timer.advanceLocked(now)
	timer.running++
	return timer
}

// Stop ends one call.
func (m *Timer) Stop(now int64) {
	m.owner.mu.Lock()
	defer m.owner.mu.Unlock()
	m.advanceLocked(now)
	m.running--
	m.ended[m.countedTo/bucketLength%buckets]++
}

func (h *handlers) findLocked(method string) *Timer {
	for _, timer := range h.timers {
		if timer.method == method {
			return timer
		}
	}
	return nil
}

// addTimerLocked returns the Timer for a new method. That is the one with no name, if there is no room for another.
func (l *Log) addTimerLocked(t *Tenant, method string, now int64) *Timer {
	h := &t.handlers
	canName := method != "" && len(method) <= maxMethodName && !t.forgotten.Load()
	if canName {
		if idle := h.idleLocked(now); idle != nil {
			*idle = Timer{owner: h, method: strings.Clone(method), countedTo: now}
			return idle
		}
	}
	timer := h.findLocked("")
	switch {
	case canName && h.named < maxMethods && l.methods.Load() < maxAllMethods:
		timer = &Timer{owner: h, method: strings.Clone(method), countedTo: now}
		h.named++
		l.methods.Add(1)
	case timer == nil:
		timer = &Timer{owner: h, countedTo: now}
	default:
		return timer
	}
	h.timers = append(h.timers, timer)
	return timer
}

// idleLocked returns a named Timer that has nothing to show, or nil.
func (h *handlers) idleLocked(now int64) *Timer {
	for _, timer := range h.timers {
		if timer.method != "" && timer.running == 0 && timer.emptyAtLocked() <= now {
			return timer
		}
	}
	return nil
}

// namedMethods returns how much of the Log's room for methods h has taken.
func (h *handlers) namedMethods() int64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return int64(h.named)
}

// emptyAt returns when the time that has been counted expires.
func (h *handlers) emptyAt() (at int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, timer := range h.timers {
		at = max(at, timer.emptyAtLocked())
	}
	return at
}

func (m *Timer) emptyAtLocked() int64 { return (m.countedTo/bucketLength + buckets) * bucketLength }

// advanceLocked counts the running calls' time up to now. A time that is behind another's changes nothing.
func (m *Timer) advanceLocked(now int64) {
	// Nothing before the oldest bucket is kept, so a long gap is skipped.
	oldest := (now/bucketLength - buckets + 1) * bucketLength
	m.countedTo = max(m.countedTo, oldest-1)
	for m.countedTo < now {
		number := m.countedTo / bucketLength
		end := (number + 1) * bucketLength
		until := min(now, end)
		m.nanoseconds[number%buckets] += m.running * (until - m.countedTo)
		m.countedTo = until
		if until == end {
			next := (number + 1) % buckets
			m.nanoseconds[next], m.ended[next] = 0, 0
		}
	}
}

// read works on a copy, so that reading does not keep an idle Timer from expiring.
func (m Timer) read(now int64) MethodTime {
	m.advanceLocked(now)
	sum := MethodTime{Method: m.method, Calls: m.running}
	for i := range buckets {
		sum.Calls += int64(m.ended[i])
		sum.Time += time.Duration(m.nanoseconds[i])
	}
	return sum
}

// Time returns t's time in handlers over about the last minute, counting calls that are still running.
func (t *Tenant) Time(now int64) (sum time.Duration) {
	if t == nil {
		return 0
	}
	t.handlers.mu.Lock()
	defer t.handlers.mu.Unlock()
	for _, timer := range t.handlers.timers {
		sum += timer.read(now).Time
	}
	return sum
}

// Methods divides Time by method, the most first. Those that there was no room for are under "".
func (t *Tenant) Methods(now int64) (methods []MethodTime) {
	if t == nil {
		return nil
	}
	t.handlers.mu.Lock()
	defer t.handlers.mu.Unlock()
	for _, timer := range t.handlers.timers {
		if m := timer.read(now); m.Calls > 0 {
			m.Method = text.Label(m.Method)
			methods = append(methods, m)
		}
	}
	slices.SortFunc(methods, func(a, b MethodTime) int {
		return cmp.Or(cmp.Compare(b.Time, a.Time), cmp.Compare(a.Method, b.Method))
	})
	return methods
}
