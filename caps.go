package tenantlimit

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// capWait is a guess: nobody knows when a call in flight will end.
const capWait = time.Second

// fullCap returns the answer of an enforced cap among the budgets that has no room, if there is one.
func (l *Limiter) fullCap(tenant string, bs *budgets) (over answer, full bool) {
	for i, rule := range bs.rules {
		if c := &bs.counters[i]; rule.Cap && !c.Shadow && l.inFlight.Count(tenant, rule.Name, c.Part) >= c.Limit {
			return overCap(rule), true
		}
	}
	return answer{}, false
}

// enterCaps counts a call against each cap among the budgets that has room. One that has none goes into d.
func (l *Limiter) enterCaps(tenant string, bs *budgets, d *Decision, held *holdings) *holdings {
	for i, rule := range bs.rules {
		if !rule.Cap {
			continue
		}
		c := &bs.counters[i]
		count := l.inFlight.Acquire(tenant, rule.Name, c.Part, c.Limit)
		if count == nil {
			d.merge(overCap(rule), c.Shadow)
			continue
		}
		if held == nil {
			held = new(holdings)
		}
		held.caps.Store(&heldCap{count: count, next: held.caps.Load()})
	}
	return held
}

func overCap(rule *compiled.Rule) answer {
	return refusal(rule.Name, ReasonConcurrency, rule.Counter.Limit, capWait)
}
