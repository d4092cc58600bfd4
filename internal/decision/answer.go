package decision

import (
	"slices"
	"time"
)

// A Standing holds the fields that are used to choose the most restrictive limit.
type Standing struct {
	Reason           Reason // It is zero if the limit has room.
	Limit, Remaining int64
	RetryAfter       time.Duration
}

// TighterThan is the one order of limits. A refusal that no wait can cure is the
// tightest, and of two, that of the lower limit. Then comes the longer wait, and
// then the less remaining. No limit at all is the loosest.
func (s Standing) TighterThan(other Standing) bool {
	switch {
	case s.Reason.Permanent():
		return !other.Reason.Permanent() || s.Limit < other.Limit
	case other.Reason.Permanent():
		return false
	case s.RetryAfter != other.RetryAfter:
		return s.RetryAfter > other.RetryAfter
	default:
		return s.Limit > 0 && (other.Limit == 0 || s.Remaining < other.Remaining)
	}
}

// Standing returns how tight the limit is that d's numbers come from.
func (d *Decision) Standing() Standing {
	if d.Allowed {
		return Standing{Limit: d.Limit, Remaining: d.Remaining}
	}
	return Standing{d.Reason, d.Limit, d.Remaining, d.RetryAfter}
}

// An Answer is what one limit says to a call.
type Answer struct {
	Standing
	ResetAfter time.Duration
	Window     time.Duration // It is set only in a refusal by a rolling window.
	Rule, Pool string
	Shadow     bool
}

// Refusal is the answer of a limit that has no room for so long.
func Refusal(rule string, reason Reason, limit int64, wait time.Duration) Answer {
	return Answer{Standing: Standing{Reason: reason, Limit: limit, RetryAfter: wait}, ResetAfter: wait, Rule: rule}
}

// Merge changes d by one more answer: the tighter gives the numbers, and a refusal denies the call.
// It reports whether a was the tighter. One in shadow gives only its name, and only if it refuses.
func (d *Decision) Merge(a *Answer) bool {
	switch {
	case a.Shadow:
		d.mergeShadow(a)
		return false
	case d.Standing().TighterThan(a.Standing):
		return false
	case a.Reason != 0:
		d.Allowed, d.Outcome = false, Denied
		d.Rule, d.Reason, d.Pool = a.Rule, a.Reason, a.Pool
		d.Window = a.Window
		d.moreCauses = nil
	case d.Outcome == Allowed:
		d.Rule = a.Rule
	}
	d.Limit, d.Remaining = a.Limit, a.Remaining
	d.RetryAfter, d.ResetAfter = a.RetryAfter, a.ResetAfter
	return true
}

// Announce gives the numbers of a budget that has room to a decision that allows, and has no numbers yet.
func (d *Decision) Announce(rule string, limit, remaining int64, resetAfter time.Duration) {
	if d.Outcome == Allowed {
		d.Rule = rule
	}
	d.Limit, d.Remaining, d.ResetAfter = limit, remaining, resetAfter
}

func (d *Decision) mergeShadow(a *Answer) {
	switch {
	case a.Reason == 0:
	case d.Outcome == Allowed:
		d.Outcome = ShadowDenied
		d.Rule, d.Reason, d.Pool = a.Rule, a.Reason, a.Pool
	case d.Outcome == ShadowDenied:
		causes := append(slices.Clip(d.MoreCauses()), Cause{a.Rule, a.Reason, a.Pool})
		d.moreCauses = &causes
	}
}

// Join changes d by another decision on the same call. The tighter stands, and one that allows nothing is tighter than any that does.
func (d *Decision) Join(other *Decision) {
	degraded := d.Degraded || other.Degraded
	saysNothing := d.Outcome == Allowed && d.Limit == 0
	tighter := saysNothing || other.Standing().TighterThan(d.Standing())
	if d.Allowed && !other.Allowed || d.Allowed == other.Allowed && tighter {
		*d = *other
	}
	d.Degraded = degraded
}
