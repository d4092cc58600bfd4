package metrics

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/highwater"
	"github.com/tenantlimit/tenantlimit/internal/index"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// This file is ratelimit.peak and ratelimit.handler.time. Every time in it is by [Member.Now].

const (
	// Time is cut into spans of this length. A peak is the highest usage in the present span and the one before.
	// Reading does not reset it, so any reader that collects at least once a span sees every peak.
	peakSpan = int64(5 * time.Minute)
	// usedBits is enough for the highest limit, 10^12.
	usedBits = 40
	maxUsed  = 1<<usedBits - 1

	// inFlightRule is the rule of the peak of calls in flight. No rule of a policy has this name.
	inFlightRule = compiled.Concurrency
	// overflowTimers spreads the calls of the many tenants that have no row over several mutexes.
	overflowTimers = 16
)

// A Usage is a row's peaks and its time in handlers. It is safe for concurrent use.
type Usage struct {
	mu    sync.Mutex // It is held to add to peaks.
	peaks index.Index[peak]

	timers   []Timer
	overflow *Usage // This takes the calls that start after the row has closed.

	// seconds is the time that has been collected. The registry's mutex guards it.
	seconds float64
}

// A peak is the highest usage under one rule. It has one word for even spans and one for odd.
// A word holds the span's number in its high bits, and the usage in its low usedBits. So any value from
// a later span compares higher and replaces the old one, and nothing has to be cleared.
type peak struct {
	spans [2]atomic.Int64
	rule  string
}

// A Span numbers one of the spans of time that peaks are kept for.
type Span uint64

// SpanAt returns the span that a time is in.
func SpanAt(now int64) Span { return Span(now) / Span(peakSpan) }

func (p *peak) raise(used int64, span Span) {
	highwater.Raise(&p.spans[span%2], int64(span)<<usedBits|min(used, maxUsed))
}

func (p *peak) read(span Span) (used int64) {
	for i := range p.spans {
		if word := p.spans[i].Load(); Span(word>>usedBits)+1 >= span {
			used = max(used, word&maxUsed)
		}
	}
	return used
}

// CountUsage records how much is used of a step's budget.
func (u *Usage) CountUsage(step *compiled.Step, used int64, span Span) {
	p := u.peaks.Load(step.NameHash)
	if p == nil {
		p = u.addPeak(step, span)
	}
	if p != nil {
		p.raise(used, span)
	}
}

// addPeak returns nil if the row has too many rules.
func (u *Usage) addPeak(step *compiled.Step, span Span) *peak {
	u.mu.Lock()
	defer u.mu.Unlock()
	p := u.peaks.Load(step.NameHash)
	if p == nil && u.makeRoomLocked(span) {
		p = &peak{rule: text.Label(step.Counter.Name)}
		u.peaks.StoreLocked(step.NameHash, p)
	}
	return p
}

// makeRoomLocked reports whether there is room for another peak. If need be, it drops those that show nothing.
func (u *Usage) makeRoomLocked(span Span) bool {
	if u.peaks.LenLocked() < maxRowSeries {
		return true
	}
	for hash, p := range u.peaks.All() {
		if p.read(span) == 0 {
			u.peaks.DeleteLocked(hash)
		}
	}
	return u.peaks.LenLocked() < maxRowSeries
}

// makeTimers gives a new Usage its timers.
func (u *Usage) makeTimers(n int) {
	u.timers = make([]Timer, n)
	for i := range u.timers {
		u.timers[i].usage = u
	}
}

// Enter counts a call as in flight, until [Timer.Leave]. If it is timed, that lasts until [Timer.Stop] or Leave.
func (u *Usage) Enter(timed bool, now int64) *Timer {
	t := &u.timers[0]
	if len(u.timers) > 1 {
		t = &u.timers[rand.N(overflowTimers)]
	}
	if !t.enter(timed, now) {
		return u.overflow.Enter(timed, now)
	}
	return t
}

// collect returns the time since the last collection, and whether any call is running.
func (u *Usage) collect(now int64) (seconds float64, running bool) {
	for i := range u.timers {
		elapsed, anyRunning := u.timers[i].collect(now)
		seconds += elapsed.Seconds()
		running = running || anyRunning
	}
	return seconds, running
}

// close sends later calls to the overflow row.
func (u *Usage) close() { u.timers[0].close() }

// A timePoint is the value of one series of ratelimit.handler.time.
type timePoint struct {
	seconds float64
	name    metric.ObserveOption
}

// collectUsage returns the points to report. A row's time has a series only if its
// decisions have one, so these series too are within the cap, and never end.
func (reg *registry) collectUsage() (times []timePoint, peaks []point) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	now := reg.now()

	reg.draining = slices.DeleteFunc(reg.draining, func(u *Usage) bool {
		seconds, running := u.collect(now)
		u.overflow.seconds += seconds
		return !running
	})
	var all []*row
	for _, d := range reg.byName {
		all = append(all, d.anonymous, d.overflow)
	}
	all = append(all, reg.rows...)
	for _, r := range all {
		seconds, _ := r.usage.collect(now)
		if r.isCandidateLocked() {
			r.usage.overflow.seconds += seconds
		} else {
			r.usage.seconds += seconds
		}
	}

	room := int(reg.maxSeries.Load() - 1)
	for _, r := range all {
		if r.usage.seconds > 0 {
			times = append(times, timePoint{r.usage.seconds, r.nameWith()})
		}
		if len(peaks) < room {
			peaks = append(peaks, r.peaks(now)...)
		}
	}
	return times, peaks[:min(len(peaks), room)]
}

// peaks returns a point for each rule that r has used lately.
func (r *row) peaks(now int64) (points []point) {
	byRule := map[string]int64{} // A reload can give one name to two counters.
	for _, p := range r.usage.peaks.All() {
		byRule[p.rule] = max(byRule[p.rule], p.read(SpanAt(now)))
	}
	if r != r.owner.overflow { // Its calls in flight are those of many tenants together.
		byRule[inFlightRule] = r.usage.timers[0].mostInFlight.read(SpanAt(now))
	}
	for rule, used := range byRule {
		if used > 0 {
			points = append(points, point{used, r.nameWith(RuleKey.String(rule))})
		}
	}
	return points
}

// nameWith returns the attributes of r's tenant and limiter, and more.
func (r *row) nameWith(more ...attribute.KeyValue) metric.ObserveOption {
	return metric.WithAttributes(slices.Concat(r.who(), more, r.owner.attributes)...)
}
