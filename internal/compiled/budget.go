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

// A Budget is ready to give to a store, for a cost of one. It has no counter if
// it is unlimited, and two if it has a burst. A limit of zero blocks.
type Budget struct {
	Counters []store.Counter
	Source   Source
}

func (b Budget) blocks() bool { return len(b.Counters) > 0 && b.Counters[0].Limit == 0 }

// AsMain returns b as a tenant's main budget.
func (b Budget) AsMain() Rule { return Rule{Name: Main, Budget: b} }

// AppendCounters appends c, after a second counter for its burst if it needs one.
func AppendCounters(counters []store.Counter, c store.Counter, burst int64) []store.Counter {
	if burst == 0 || burst >= c.Limit {
		return append(counters, c)
	}
	short := c
	short.Limit, short.Window = burst, BurstWindow(c.Limit, c.Window, burst)
	short.Name = Burst
	if c.Name != Main {
		short.Name = c.Name + ":" + Burst
	}
	return append(counters, short, c)
}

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
