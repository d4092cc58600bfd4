package tenantlimit

import "time"

// capWait is a guess: nobody knows when a call in flight will end.
const capWait = time.Second

// fullCap returns an enforced cap among the budgets that has no room, or nil.
func (l *Limiter) fullCap(tenant string, budgets []budget) *budget {
	for i := range budgets {
		if b := &budgets[i]; b.rule.Cap && !b.counter.Shadow && l.inFlight.Count(tenant, b.counter.Name) >= b.counter.Limit {
			return b
		}
	}
	return nil
}

// enterCaps counts a call against each cap among the budgets that has room. One that has none goes into d.
func (l *Limiter) enterCaps(tenant string, budgets []budget, d *Decision) (held *holdings) {
	for i := range budgets {
		b := &budgets[i]
		if !b.rule.Cap {
			continue
		}
		if count := l.inFlight.Acquire(tenant, b.counter.Name, b.counter.Limit); count != nil {
			held = l.holdings(held)
			held.caps = append(held.caps, count)
		} else {
			d.meet(b.overCap(), b.counter.Shadow)
		}
	}
	return held
}

// overCap is the refusal of a cap that is full.
func (b *budget) overCap() *Decision {
	return &Decision{Outcome: OutcomeDenied, Reason: ReasonConcurrency, Rule: b.counter.Name, Limit: b.counter.Limit, RetryAfter: capWait, ResetAfter: capWait}
}
