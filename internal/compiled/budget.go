package compiled

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

// The names of the budgets that are not rules.
const (
	Main        = "main"
	Burst       = "burst"
	Concurrency = "concurrency"
	Messages    = "messages"
)

// A Source is the part of the policy that had the last word on a budget. Later
// ones outrank earlier ones.
type Source uint8

// The sources.
const (
	FromDefault Source = iota
	FromAnonymous
	FromPlan
	FromCode
	FromTenant
	FromOverride
)

func (s Source) String() string {
	return [...]string{"default", "anonymous", "plan", "code", "tenant", "override"}[s]
}

// A Budget is ready to give to a store, for a cost of one.
type Budget struct {
	// Counter is zero if the budget is unlimited. A limit of zero blocks.
	Counter store.Counter
	// Burst is a second counter with a shorter window, or nil.
	Burst *store.Counter
	// Beneath is the policy's own counter, without its limit, while an override has a shorter window. Otherwise it is nil.
	// A store forgets what is older than a counter's window, so such an override counts apart, and both are charged.
	Beneath *store.Counter

	Source Source
	// Lifted is set if an override has made the budget unlimited. Its counter is still charged.
	Lifted bool
	// Recorded is the period by which what is served is recorded, or zero. It outlasts the
	// limit: a budget that is made unlimited keeps the period that it had.
	Recorded store.Period
}

// NewBudget returns the budget that has c for its counter, and a second one if it needs it for a burst.
func NewBudget(c store.Counter, burst int64, source Source) Budget {
	c.Cost, c.Refundable = 1, true
	b := Budget{Counter: c, Source: source, Recorded: c.Period}
	if burst > 0 && burst < c.Limit {
		b.Burst = new(c)
		b.Burst.Name, b.Burst.Limit, b.Burst.Window = BurstName(c.Name), burst, BurstWindow(c.Limit, c.Window, burst)
		b.Burst.Kind, b.Burst.Period = store.Rolling, 0
	}
	return b
}

// BurstName names the counter of a budget's burst.
func BurstName(budget string) string {
	if budget == Main {
		return Burst
	}
	return budget + ":" + Burst
}

// Lift returns r's budget without its limit. It goes on counting if it has a unit or a period.
func (r *Rule) Lift() Budget {
	c := r.PolicyCounter()
	if !r.Limited() || r.Unit == "" && c.Period == 0 {
		return Budget{Source: FromOverride, Recorded: r.Recorded}
	}
	return Budget{Counter: WithoutLimit(c), Source: FromOverride, Lifted: true, Recorded: r.Recorded}
}

// PolicyCounter returns the counter that holds b's usage once any override has ended.
func (b *Budget) PolicyCounter() store.Counter {
	if b.Beneath != nil {
		return *b.Beneath
	}
	return b.Counter
}

// WithoutLimit returns c with room for any usage, so that it only counts.
func WithoutLimit(c store.Counter) store.Counter {
	c.Limit = store.MaxLimit
	c.Window = cmp.Or(c.Window, time.Minute)
	if c.Algorithm == store.Exact {
		c.Algorithm = store.Sliding
	}
	return c
}

// Limited reports whether b has a limit.
func (b *Budget) Limited() bool { return b.Counter.Cost > 0 }

// Blocks reports whether b's limit is zero.
func (b *Budget) Blocks() bool { return b.Limited() && b.Counter.Limit == 0 }

// Named returns b as a rule for every call.
func (b Budget) Named(name string) Rule { return Rule{Name: name, Budget: b} }

// BurstWindow is window*burst/limit, for a burst no greater than the limit.
func BurstWindow(limit int64, window time.Duration, burst int64) time.Duration {
	hi, lo := bits.Mul64(uint64(window), uint64(burst))
	quotient, _ := bits.Div64(hi, lo, uint64(limit))
	return time.Duration(quotient)
}

// Algorithms names the store's algorithms as a policy does.
var Algorithms = [...]string{store.Sliding: "sliding", store.Exact: "exact", store.Fixed: "fixed"}

// Algorithm looks one up by name. The empty name is the default.
func Algorithm(name string) (a store.Algorithm, known bool) {
	i := slices.Index(Algorithms[:], name)
	return store.Algorithm(max(i, 0)), i >= 0 || name == ""
}

// Periods names the store's periods as a policy does.
var Periods = [...]string{store.Hour: "hour", store.Day: "day", store.Week: "week", store.Month: "month", store.Year: "year"}

var periodDays = [...]time.Duration{store.Day: 1, store.Week: 7, store.Month: 31, store.Year: 366}

// Period looks one up by name, with its usual length. Both are zero if there is none of that name.
func Period(name string) (p store.Period, length time.Duration) {
	p = store.Period(max(slices.Index(Periods[:], name), 0))
	if p == store.Hour {
		return p, time.Hour
	}
	return p, periodDays[p] * 24 * time.Hour
}

// WithSpan returns c counted over a window by an algorithm, or if period names one, by the calendar.
func WithSpan(c store.Counter, window time.Duration, algorithm, period string) store.Counter {
	c.Window = window
	c.Algorithm, _ = Algorithm(algorithm)
	if period != "" {
		c.Period, c.Window = Period(period)
		c.Kind, c.Algorithm = store.Periodic, store.Sliding
	}
	return c
}
