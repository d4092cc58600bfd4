// Package decision is the answer to a call, and the one order in which limits' answers are compared.
// The root package copies a Decision into its public one, which documents the fields.
package decision

import (
	"slices"
	"time"
)

// CapacityRule is the Rule of a refusal for capacity. A policy may have a rule of
// this name too, so it is the Reason that tells them apart.
const CapacityRule = "capacity"

// A Decision is the answer to a call.
type Decision struct {
	Allowed  bool
	Degraded bool
	// WaitOver says that a refusal was held for all of its wait. RetryAfter is then a nanosecond, since zero means none.
	WaitOver bool
	Outcome  Outcome
	Reason   Reason

	Limit, Remaining       int64
	RetryAfter, ResetAfter time.Duration
	Queued                 time.Duration
	Rule, Pool             string
	// Window is that of the budget that a refusal names. It is zero for a period, a cap or capacity.
	Window time.Duration

	// moreCauses are the limits in shadow that would have refused the call, after the one
	// that Rule names. It is a pointer so that a Decision can be compared.
	moreCauses *[]Cause
}

// An Outcome is what became of a call. Zero means that no decision was made.
type Outcome uint8

// The outcomes.
const (
	Allowed Outcome = iota + 1
	Denied
	ShadowDenied
	FailedOpen
)

var outcomeNames = [...]string{"none", "allowed", "denied", "shadow_denied", "failed_open"}

func (o Outcome) String() string {
	if int(o) >= len(outcomeNames) {
		return "unknown"
	}
	return outcomeNames[o]
}

// A Reason is why a call was refused. Zero means that it was not.
type Reason uint8

// The reasons.
const (
	Rate Reason = iota + 1
	Concurrency
	Blocked
	CostTooLarge
	Capacity
)

var reasonNames = [...]string{"none", "rate", "concurrency", "blocked", "cost_too_large", "capacity"}

func (r Reason) String() string {
	if int(r) >= len(reasonNames) {
		return "unknown"
	}
	return reasonNames[r]
}

// ReasonNamed returns the reason that has this name, or zero.
func ReasonNamed(name string) Reason { return Reason(max(slices.Index(reasonNames[:], name), 0)) }

// Permanent reports whether no wait can help.
func (r Reason) Permanent() bool { return r == Blocked || r == CostTooLarge }

// A Cause is a limit that refused a call, or would have.
type Cause struct {
	Rule   string
	Reason Reason
	Pool   string // It is set only if a named pool was full.
}

// Made reports whether d is a decision. It is not if the caller had gone, or its arguments were wrong.
func (d *Decision) Made() bool { return d.Outcome != 0 }

// Cause returns the limit that d names.
func (d *Decision) Cause() Cause {
	if d.Reason == Capacity {
		return Cause{d.Rule, d.Reason, d.Pool}
	}
	return Cause{Rule: d.Rule, Reason: d.Reason}
}

// MoreCauses returns the other limits in shadow that would have refused the call.
func (d *Decision) MoreCauses() []Cause {
	if d.moreCauses == nil {
		return nil
	}
	return *d.moreCauses
}

// After returns a refusal as it stands once some time has passed.
func (d Decision) After(elapsed time.Duration) Decision {
	d.WaitOver = elapsed >= d.RetryAfter
	d.RetryAfter = max(d.RetryAfter-elapsed, time.Nanosecond)
	d.ResetAfter = max(d.ResetAfter-elapsed, 0)
	return d
}
