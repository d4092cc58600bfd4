package tenantlimit

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/store"
)

// stackCounters is how many budgets a call can have without allocating.
const stackCounters = 4

// decide holds counters against the store and fills in d, which starts empty.
// Every verb of the Limiter comes through here.
func (l *Limiter) decide(ctx context.Context, op failopen.Op, group string, counters []store.Counter, d *Decision) error {
	d.Allowed, d.Outcome = true, OutcomeAllowed
	for i := range counters {
		if counters[i].Cost > counters[i].Limit {
			counters = d.refuseImpossible(counters)
			break
		}
	}
	if len(counters) == 0 {
		return nil
	}

	var onStack [stackCounters]store.Result
	results := onStack[:]
	if len(counters) > len(results) {
		results = make([]store.Result, len(counters))
	}
	results = results[:len(counters)]

	if err := l.store.Do(ctx, op, group, counters, results); err != nil {
		switch {
		case errors.Is(err, store.ErrDegraded):
			d.Degraded = true
		case ctx.Err() != nil:
			*d = Decision{}
			return ctx.Err()
		default:
			*d = Decision{Allowed: true, Outcome: OutcomeFailedOpen}
			return err
		}
	}
	d.choose(counters, results)
	return nil
}

// refuseImpossible deals with the counters that could never hold their cost,
// and returns those that are still to be asked about.
func (d *Decision) refuseImpossible(counters []store.Counter) []store.Counter {
	for _, c := range counters {
		reason := ReasonCostTooLarge
		if c.Limit == 0 {
			reason = ReasonBlocked
		}
		switch {
		case !impossible(c):
		case c.Shadow:
			d.shadowDeny(c.Name, reason)
		case d.Allowed || c.Limit <= d.Limit:
			// No wait is long enough, but clients need one to back off by.
			wait := cmp.Or(c.Window, time.Minute)
			*d = Decision{Outcome: OutcomeDenied, Reason: reason, Rule: c.Name, Limit: c.Limit, RetryAfter: wait, ResetAfter: wait}
		}
	}
	if !d.Allowed {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(counters), impossible)
}

func impossible(c store.Counter) bool { return c.Cost > c.Limit }

// choose takes d's values from the enforced budget that matters most: the
// longest wait, and where nothing waits, the least remaining.
func (d *Decision) choose(counters []store.Counter, results []store.Result) {
	chosen := -1
	for i := range counters {
		r := &results[i]
		switch {
		case counters[i].Shadow:
			if !r.Allowed {
				d.shadowDeny(counters[i].Name, ReasonRate)
			}
		case chosen < 0 || outranks(r, &results[chosen]):
			chosen = i
		}
	}
	if chosen < 0 {
		return
	}
	c, r := &counters[chosen], &results[chosen]
	d.Limit, d.Remaining, d.RetryAfter, d.ResetAfter = c.Limit, r.Remaining, r.RetryAfter, r.ResetAfter
	if !r.Allowed {
		d.Allowed, d.Outcome, d.Reason = false, OutcomeDenied, ReasonRate
	}
	if d.Outcome != OutcomeShadowDenied {
		d.Rule = c.Name
	}
}

func outranks(r, other *store.Result) bool {
	if r.RetryAfter != other.RetryAfter {
		return r.RetryAfter > other.RetryAfter
	}
	return r.Remaining <= other.Remaining
}

func (d *Decision) shadowDeny(rule string, reason Reason) {
	if d.Outcome == OutcomeAllowed {
		d.Outcome, d.Rule, d.Reason = OutcomeShadowDenied, rule, reason
	}
}
