package tenantlimit

import (
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

// capWait is a guess: nobody knows when a call in flight will end.
const capWait = time.Second

// fullCap returns an enforced cap among the budgets that has no room, or nil.
func (l *Limiter) fullCap(tenant string, bs *budgets) *store.Counter {
	for i, rule := range bs.rules {
		if c := &bs.counters[i]; rule.Cap && !c.Shadow && l.inFlight.Count(tenant, rule.Name) >= c.Limit {
			return c
		}
	}
	return nil
}

// enterCaps counts a call against each cap among the budgets that has room. One that has none goes into d.
func (l *Limiter) enterCaps(tenant string, bs *budgets, d *Decision) (held *holdings) {
	for i, rule := range bs.rules {
		if !rule.Cap {
			continue
		}
		c := &bs.counters[i]
		if count := l.inFlight.Acquire(tenant, rule.Name, c.Limit); count != nil {
			held = l.ensureHoldings(held)
			held.caps = append(held.caps, count)
		} else {
			d.merge(overCap(c), c.Shadow)
		}
	}
	return held
}

func overCap(c *store.Counter) answer { return refusal(c.Name, ReasonConcurrency, c.Limit, capWait) }
