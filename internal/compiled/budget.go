package compiled

import (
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
	Burst  *store.Counter
	Source Source
}

// NewBudget returns the budget that has c for its counter, and a second one if it needs it for a burst.
func NewBudget(c store.Counter, burst int64, source Source) Budget {
	c.Cost, c.Refundable = 1, true
	b := Budget{Counter: c, Source: source}
	if burst > 0 && burst < c.Limit {
		b.Burst = new(c)
		b.Burst.Name, b.Burst.Limit, b.Burst.Window = Burst, burst, BurstWindow(c.Limit, c.Window, burst)
		if c.Name != Main {
			b.Burst.Name = c.Name + ":" + Burst
		}
	}
	return b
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
