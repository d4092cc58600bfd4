package tenantlimit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// stackCounters is how many budgets a call can have without allocating.
const stackCounters = 4

// resultsFor returns a result for each counter, in scratch if they fit.
func resultsFor(counters []store.Counter, scratch []store.Result) []store.Result {
	if len(counters) > len(scratch) {
		return make([]store.Result, len(counters))
	}
	return scratch[:len(counters)]
}

// decide holds counters against the store and fills in results and d, which
// start empty. Every verb of the Limiter comes through here.
func (l *Limiter) decide(ctx context.Context, op failopen.Op, group string, counters []store.Counter, results []store.Result, d *Decision) error {
	for i := range counters {
		if impossible(op, &counters[i]) {
			return l.decideImpossible(ctx, op, group, counters, results, d)
		}
	}
	if d.Outcome == 0 {
		d.Allowed, d.Outcome = true, OutcomeAllowed
	}
	if len(counters) == 0 {
		return nil
	}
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

func impossible(op failopen.Op, c *store.Counter) bool {
	return c.Cost > c.Limit && (op != failopen.Overdraw || c.Limit == 0)
}

// decideImpossible deals with the counters that could never hold their cost,
// which a store does not take. If all are in shadow, decide gets the others.
func (l *Limiter) decideImpossible(ctx context.Context, op failopen.Op, group string, counters []store.Counter, results []store.Result, d *Decision) error {
	d.Allowed, d.Outcome = true, OutcomeAllowed
	var possible []store.Counter
	var refusing store.Counter
	for _, c := range counters {
		reason := ReasonCostTooLarge
		if c.Limit == 0 {
			reason = ReasonBlocked
		}
		switch {
		case !impossible(op, &c):
			possible = append(possible, c)
		case c.Shadow:
			d.shadowDeny(c.Name, reason)
		case d.Allowed || c.Limit <= d.Limit:
			// No wait is long enough, but clients need one to back off by.
			wait := cmp.Or(c.Window, time.Minute)
			*d = Decision{Outcome: OutcomeDenied, Reason: reason, Rule: c.Name, Limit: c.Limit, RetryAfter: wait, ResetAfter: wait}
			refusing = c
		}
	}
	if !d.Allowed {
		d.Remaining = l.remainingOf(ctx, group, refusing)
		return nil
	}

	answers := make([]store.Result, len(possible))
	err := l.decide(ctx, op, group, possible, answers, d)
	for i := range counters {
		if !impossible(op, &counters[i]) {
			results[i], answers = answers[0], answers[1:]
		}
	}
	return err
}

// remainingOf returns what is left of a budget, or zero if the store cannot say.
func (l *Limiter) remainingOf(ctx context.Context, group string, c store.Counter) int64 {
	results := make([]store.Result, 1)
	if c.Limit > 0 {
		c.Cost = 1
		_ = l.store.Do(ctx, failopen.Peek, group, []store.Counter{c}, results) // The refusal stands either way.
	}
	return results[0].Remaining
}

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

// sharedPart names the counter that keys share once they are past their bound.
// It is neither a method nor an address.
const sharedPart = ":shared"

// boundKeys sends the counters whose keys are past the tenant's bound to a shared one.
func (l *Limiter) boundKeys(tenant string, counters []store.Counter) {
	for i := range counters {
		c := &counters[i]
		if c.Untrusted && !l.keys.Fits(tenant, c.Name, c.Part, l.options.maxKeys) {
			c.Part, c.Untrusted = sharedPart, false
		}
	}
}

// recordKeys counts the keys that have been charged towards the tenant's bound.
func (l *Limiter) recordKeys(tenant string, counters []store.Counter) {
	for i := range counters {
		switch c := &counters[i]; {
		case c.Untrusted:
			l.keys.Add(tenant, c.Name, c.Part, c.Window)
		case c.Part == sharedPart:
			l.reportSharedKey(tenant, c.Name)
		}
	}
}

func (l *Limiter) reportSharedKey(tenant, budget string) {
	l.sharedKeys.Warn(l.options.logger, "tenantlimit: a tenant has too many keys; new ones share a counter", func() []slog.Attr {
		return []slog.Attr{slog.String("tenant", text.Label(tenant)), slog.String("rule", text.Label(budget))}
	})
}
