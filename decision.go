package tenantlimit

import (
	"net/netip"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// A Call is a request for admission.
type Call struct {
	_ struct{}

	Tenant  string     // any bytes; "" is anonymous
	Method  string     // the full name, as in "/shop.v1.Search/Query"
	Plan    string     // applies unless the policy gives the tenant a plan
	Cost    int64      // in units of budget; below 1 means the policy's cost
	Address netip.Addr // for rules that count each address
	Stream  bool       // unlike a unary call, a stream counts against the capacity only if capacity.streams lists its method

	extras
}

// extras is embedded by this name to keep it private.
type extras = engine.HiddenExtras

// SetKey gives the call a key, such as its user, for the rules that have "per: key"
// and this name. The value is any bytes, and never reaches metrics or logs. Calls
// that lack the key, or whose value is empty, share one budget. To catch misspellings, the limiter
// logs both names if a call lacks a rule's key and has a key that no rule uses.
func (c *Call) SetKey(name, value string) { engine.Reveal(&c.extras).SetKey(name, value) }

// Key returns the value that [Call.SetKey] gave a name, or "".
func (c Call) Key(name string) string { return engine.Reveal(&c.extras).Key(name) }

// Reserve sets how many units are set aside for the call before its handler runs, in place of the
// policy's reserve for that unit. Use it when a request says how many tokens it may use. An n of 0
// reserves 1. If n is below 0 or above 10^12, the call is not admitted and gets an error.
func (c *Call) Reserve(unit string, n int64) { engine.Reveal(&c.extras).SetReserve(unit, n) }

// copyTo makes to the same call, as the engine takes it.
func (c *Call) copyTo(to *engine.Call) {
	to.Tenant, to.Method, to.Plan = c.Tenant, c.Method, c.Plan
	to.Cost, to.Address, to.Stream = c.Cost, c.Address, c.Stream
	to.Extras = *engine.Reveal(&c.extras)
}

func (c *Call) internal() *engine.Call {
	to := new(engine.Call)
	c.copyTo(to)
	return to
}

func publicCall(c *engine.Call) Call {
	return Call{Tenant: c.Tenant, Method: c.Method, Plan: c.Plan, Cost: c.Cost, Address: c.Address, Stream: c.Stream, extras: engine.Hide(c.Extras)}
}

// A Decision is the answer to a call.
//
// Its numbers all come from one budget: the one with the least remaining if the
// call is allowed, and the one with the longest wait if it is refused. They are
// zero if no budget was enforced, as for an unlimited tenant. For an allowed call,
// they never come from a rule with a unit.
type Decision struct {
	_ struct{}

	Allowed  bool
	Degraded bool // the store fell back to counting on this node alone
	Outcome  Outcome
	Reason   Reason // why the call was refused, or would have been
	waitOver bool   // A refusal was held for all of its wait.

	Limit      int64
	Remaining  int64
	RetryAfter time.Duration // until the call can pass; zero if allowed
	ResetAfter time.Duration // until the budget is whole again
	Queued     time.Duration // spent waiting for a place in the capacity

	// Rule names the budget: "main", "burst", "concurrency", "capacity", or a rule's
	// or quota's name. On [OutcomeShadowDenied] it names the first shadow budget
	// that had no room. The metric ratelimit.shadow.denials counts them all.
	Rule string
	// Pool names the pool that had no place for the call, or else the one that gave it a place.
	// It is empty if the call needed no place, or matches no named pool.
	Pool string
}

func (d *Decision) copyFrom(from *decision.Decision) {
	d.Allowed, d.Degraded, d.waitOver = from.Allowed, from.Degraded, from.WaitOver
	d.Outcome, d.Reason = Outcome(from.Outcome), Reason(from.Reason)
	d.Limit, d.Remaining = from.Limit, from.Remaining
	d.RetryAfter, d.ResetAfter, d.Queued = from.RetryAfter, from.ResetAfter, from.Queued
	d.Rule, d.Pool = from.Rule, from.Pool
}

func publicDecision(from *decision.Decision) (d Decision) {
	d.copyFrom(from)
	return d
}

func (d *Decision) internal() *decision.Decision {
	return &decision.Decision{
		Allowed: d.Allowed, Degraded: d.Degraded, WaitOver: d.waitOver,
		Outcome: decision.Outcome(d.Outcome), Reason: decision.Reason(d.Reason),
		Limit: d.Limit, Remaining: d.Remaining, RetryAfter: d.RetryAfter, ResetAfter: d.ResetAfter, Queued: d.Queued,
		Rule: d.Rule, Pool: d.Pool,
	}
}

// Err returns nil if the call is allowed. For a refusal it returns the status
// that the interceptors return: codes.ResourceExhausted with RetryInfo,
// QuotaFailure and ErrorInfo. If no decision was made, the code is Internal.
func (d Decision) Err() error { return wire.Err(d.internal()) }

// FromError reports whether err is a rate-limit refusal, and returns as much of
// the Decision as it carries. [Decision.RetryAfter] is the wait that err states, or one second if
// it states none. It works in a client, and on wrapped errors.
func FromError(err error) (d Decision, ok bool) {
	found, ok := wire.FromError(err)
	return publicDecision(&found), ok
}

// An Outcome is what became of a call. The zero value means that no decision
// was made, because the caller had gone or its arguments were wrong.
type Outcome uint8

// The outcomes.
const (
	OutcomeAllowed      Outcome = iota + 1
	OutcomeDenied               // refused
	OutcomeShadowDenied         // allowed, but a shadow budget had no room
	OutcomeFailedOpen           // allowed, because the limiter could not decide
)

// String returns the value of the ratelimit.outcome attribute.
func (o Outcome) String() string { return decision.Outcome(o).String() }

// A Reason is why a call was refused. The zero value means that it was not.
type Reason uint8

// The reasons. Waiting does not help with ReasonBlocked or ReasonCostTooLarge.
const (
	ReasonRate         Reason = iota + 1 // the budget is spent
	ReasonConcurrency                    // too many calls are in flight
	ReasonBlocked                        // the limit is zero
	ReasonCostTooLarge                   // the cost is above the whole limit
	ReasonCapacity                       // the server or a pool is full, and the tenant has had its share
)

// String returns the reason as it appears in a refusal's ErrorInfo.
func (r Reason) String() string { return decision.Reason(r).String() }
