// Package ledger plays random sequences of calls and changes of policy against
// a Limiter, and holds each answer against a plain list of what was charged.
package ledger

import "time"

// maxKeys is the bound on keys, which is low so that sequences reach it.
const maxKeys = 2

// A counter is one tenant's usage of a rule or a quota. Its key is empty unless each user has a budget.
type counter struct {
	tenant, rule, key string
	byHour            bool // It follows the calendar, and has no window.
	apart             bool // It is that of an override whose window is shorter than the policy's.
}

// A budget is a counter, with what the policy says of it now and what a call would cost it.
type budget struct {
	counter
	terms
	cost int64
}

// An entry is one charge, or a grant if its units are below zero. It surely counts for the shortest window that its rule has had since.
type entry struct {
	counter
	at      time.Time
	units   int64
	sureFor time.Duration
	moved   bool // Its key has had an override, and so a counter of its own even past the bound.
}

// A ledger is every charge that was ever made.
type ledger []*entry

func (l *ledger) add(b budget, at time.Time, units int64) *entry {
	e := &entry{b.counter, at, units, b.window, false}
	*l = append(*l, e)
	return e
}

// follow takes note of a window that is in force, and of whether b's key has an override.
func (l ledger) follow(b budget, overridden bool) {
	for _, e := range l {
		e.moved = e.moved || overridden && e.counter == b.counter
		if e.tenant == b.tenant && e.rule == b.rule && e.byHour == b.byHour && e.apart == b.apart {
			e.sureFor = min(e.sureFor, b.window)
		}
	}
}

// left returns the least and the most that a limiter may say is left of b at some
// time. They differ in two cases only. A window that grows may have lost charges from before it
// grew. And once a rule has had too many keys, a key may be held to the usage of them all.
func (l ledger) left(b budget, at time.Time) (least, most int64) {
	if b.limit == 0 {
		return 0, 0 // No grant lifts a block.
	}
	least, most = l.balance(b, at)
	return max(least, 0), max(most, 0)
}

// balance is left, but goes below zero for an overdraft.
func (l ledger) balance(b budget, at time.Time) (least, most int64) {
	least, most = b.limit, b.limit
	crowded := l.crowded(b)
	for _, e := range l {
		age := at.Sub(e.at)
		if e.byHour {
			age = at.Sub(e.at.Truncate(time.Hour))
		}
		if e.counter == b.counter && age < e.sureFor && (!crowded || !e.moved) {
			most -= e.units
		}
		if (e.counter == b.counter || crowded && e.besides(b)) && age < b.window {
			least -= e.units
		}
	}
	return least, most
}

// total returns what b was charged in the hour that begins at start.
func (l ledger) total(b budget, start time.Time) (units int64) {
	for _, e := range l {
		if e.counter == b.counter && e.units > 0 && e.at.Truncate(time.Hour).Equal(start) {
			units += e.units
		}
	}
	return units
}

// reset forgets what b was charged in this hour, and keeps its grants.
func (l ledger) reset(b budget) {
	for _, e := range l {
		if e.counter == b.counter && !e.at.Before(time.Now().Truncate(time.Hour)) {
			e.units = min(e.units, 0)
		}
	}
}

// crowded reports whether b's rule has had more keys than its bound, counting b's own.
func (l ledger) crowded(b budget) bool {
	keys := map[string]bool{b.key: true}
	for _, e := range l {
		if e.besides(b) {
			keys[e.key] = true
		}
	}
	return len(keys) > maxKeys
}

// besides reports whether e and b are both for keys of one rule.
func (e *entry) besides(b budget) bool {
	return e.tenant == b.tenant && e.rule == b.rule && e.byHour == b.byHour && e.key != "" && b.key != ""
}
