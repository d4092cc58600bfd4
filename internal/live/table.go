package live

import (
	"math/bits"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

// The names of the budgets that are not rules.
const (
	Main  = "main"
	Burst = "burst"
)

// A Table is one version of the policy.
type Table struct {
	Default, Anonymous *Profile
	Tenants            map[string]*Profile
	Methods            *Methods
}

// Profile returns what governs a tenant.
func (t *Table) Profile(tenant string) *Profile {
	if tenant == "" {
		return t.Anonymous
	}
	if p := t.Tenants[tenant]; p != nil {
		return p
	}
	return t.Default
}

// A Profile is all that governs one tenant, with nothing left to inherit.
type Profile struct {
	Main []Budget // empty if unlimited
}

// A Budget is one window of one rule.
type Budget struct {
	Rule      string
	Limit     int64
	Window    time.Duration
	Algorithm store.Algorithm
}

// WithBurst returns b, after a second budget for its burst if it needs one.
func (b Budget) WithBurst(burst int64) []Budget {
	if burst == 0 || burst >= b.Limit {
		return []Budget{b}
	}
	short := b
	short.Limit, short.Window = burst, BurstWindow(b.Limit, b.Window, burst)
	if short.Rule = Burst; b.Rule != Main {
		short.Rule = b.Rule + ":" + Burst
	}
	return []Budget{short, b}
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
