package tenantlimit

import (
	"cmp"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/keyset"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// sharedPart names the counter that keys share once they are past their bound.
// It is neither a method nor an address.
const sharedPart = ":shared"

// A keyBound limits the counters that one tenant's callers can make under each rule or quota.
type keyBound struct {
	limiter *Limiter
	tenant  string
	limit   int
	// A rule's key is its counter's part. A quota's is given here, with a mark that keeps it apart from a rule of the same name.
	key, mark string
}

func (l *Limiter) ruleKeys(tenant string) keyBound {
	return keyBound{limiter: l, tenant: tenant, limit: l.options.maxKeys}
}

// quotaKeys is the bound for [Limiter.Take]. Calls with no tenant may stand for all of a
// service's users, so they are bounded only to keep them from filling a store that has a cap.
func (l *Limiter) quotaKeys(tenant, key string) keyBound {
	b := keyBound{l, tenant, l.options.maxKeys, key, keyPart}
	if tenant == "" && l.storeKeys > 0 {
		b.limit = max(b.limit, l.storeKeys/4)
	} else if tenant == "" {
		b.limit = math.MaxInt
	}
	return b
}

// setOf names the set of c's keys. A rule that changes between a window and a period has new counters, and so a new set.
func (b keyBound) setOf(c *store.Counter) string {
	if c.Period != 0 {
		return ":" + compiled.Periods[c.Period] + b.mark + ":" + c.Name
	}
	return b.mark + c.Name
}

// lifetime returns how long a key counts toward the bound, at least. A period's counter is kept
// through the next period, and must not outlast its key in a store that it could help to fill.
func (b keyBound) lifetime(c *store.Counter) time.Duration {
	if c.Period != 0 && b.limiter.storeKeys > 0 {
		return 2 * c.Window
	}
	return c.Window
}

// lookback returns the age of the oldest charge that can still count in c.
func lookback(c *store.Counter) time.Duration {
	if c.Period == 0 {
		return c.Window
	}
	start, _ := c.Calendar.Bounds(c.Period, time.Now())
	return time.Since(start) + 1
}

// apply returns bs with the shared counter in place of each whose key is past the bound,
// and beside each whose key may still have usage there.
func (b keyBound) apply(bs budgets) budgets {
	for i := range bs.counters {
		c := &bs.counters[i]
		if !c.Untrusted {
			continue
		}
		switch b.limiter.keys.Find(b.tenant, b.setOf(c), cmp.Or(b.key, c.Part), b.limit, lookback(c)) {
		case keyset.Own:
			continue
		case keyset.Shared:
		case keyset.Both:
			bs = bs.with(bs.rules[i], c, store.Result{})
			c = &bs.counters[len(bs.counters)-1]
		}
		c.Part, c.Untrusted = sharedPart+b.mark, false
	}
	return bs
}

// record notes that counters from apply have been charged.
func (b keyBound) record(counters []store.Counter) {
	for i := range counters {
		c := &counters[i]
		isOwn := func(other store.Counter) bool { return other.Untrusted && other.Name == c.Name }
		switch {
		case c.Limit == 0: // The store is never asked about a blocked budget.
		case c.Untrusted && b.limit < math.MaxInt:
			b.limiter.keys.Add(b.tenant, b.setOf(c), cmp.Or(b.key, c.Part), b.lifetime(c))
		case c.Part != "" && c.Part == sharedPart+b.mark && !slices.ContainsFunc(counters, isOwn):
			b.limiter.keys.Overflow(b.tenant, b.setOf(c), b.lifetime(c))
			b.limiter.reportSharedKey(b.tenant, c.Name)
		}
	}
}

func (l *Limiter) reportSharedKey(tenant, rule string) {
	l.sharedKeys.Warn(l.options.logger, "tenantlimit: a tenant has too many keys; new ones share a counter", func() []slog.Attr {
		return []slog.Attr{slog.String("tenant", text.Label(tenant)), slog.String("rule", text.Label(rule))}
	})
}
