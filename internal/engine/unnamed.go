package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A quota with no name is told from others by its window or its period, which is in its counter's part.
//
// A store may also hold usage for it under the bare keyPart, which is the first format. That counter
// is read and never charged: what it holds is taken off the limit until it expires.

// quotaPart returns the part of a quota's counters. It leaves out the limit, so a new limit refills nothing.
func quotaPart(name string, budget *policy.Budget) string {
	if name != "" {
		return keyPart
	}
	return keyPart + ":" + cmp.Or(string(budget.Period()), budget.Window().String())
}

// isUnnamed reports whether c, which has not met the bound on keys yet, is on a counter of an unnamed quota.
func (c *claim) isUnnamed() bool { return string(c.Part) != keyPart }

// inFirstFormat returns new claims that have c's counter in the first format, and no other.
func (cs *claims) inFirstFormat(c *claim) *claims {
	first := cs.engine.newClaims(cs.group)
	first.now = cs.now
	copied := first.add(c.step, c.Cost)
	copied.setPart(append(copied.Part, keyPart...))
	return first
}

// deductFirstFormat lowers each unnamed quota's limit by its usage in the first format.
// If that usage alone leaves no room for the cost, it sets refusal.
func (cs *claims) deductFirstFormat(ctx context.Context, refusal *decision.Decision) {
	for i := range cs.list {
		c := &cs.list[i]
		if !c.isUnnamed() || !c.step.InStore || c.Cost > c.step.Limit {
			continue
		}
		first := cs.inFirstFormat(c)
		var d decision.Decision
		err := first.decide(ctx, failopen.Peek, &d)
		left := first.list[0].Remaining
		first.recycle()
		if err != nil {
			return // The store has counted the fault, and a fault refuses nothing.
		}
		if !d.Allowed && d.RetryAfter >= refusal.RetryAfter {
			*refusal = d
		}
		if left < c.step.Limit {
			lowered := *c.Spec
			lowered.Limit = max(left, 1)
			c.Spec = &lowered
		}
	}
}

// resetQuotas forgets the usage of every claim, in either format.
func (cs *claims) resetQuotas(ctx context.Context) error {
	all := func(*claim) bool { return true }
	var err error
	for i := range cs.list {
		if c := &cs.list[i]; c.isUnnamed() {
			first := cs.inFirstFormat(c)
			err = errors.Join(err, first.reset(ctx, all))
			first.recycle()
		}
	}
	return errors.Join(err, cs.reset(ctx, all))
}
