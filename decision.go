package tenantlimit

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Call is a request for admission.
type Call struct {
	_ struct{}

	Tenant  string     // any bytes; "" is anonymous
	Method  string     // the full name, as in "/shop.v1.Search/Query"
	Plan    string     // applies unless the policy gives the tenant a plan
	Cost    int64      // in units of budget; below 1 means the policy's cost
	Address netip.Addr // for rules that count each address
	Stream  bool       // it takes no place in the capacity unless the policy lists its method

	extras *compiled.Extras
}

// SetKey gives the call a key, such as its user, for the rules that have "per: key"
// and this name. The value is any bytes, and never reaches metrics or logs. Calls
// that lack the key, or whose value is empty, share one budget.
func (c *Call) SetKey(name, value string) { c.extras = c.extras.WithKey(name, value) }

// Key returns the value that [Call.SetKey] gave a name, or "".
func (c Call) Key(name string) string { return c.extras.Key(name) }

// Reserve replaces the reserve of the rules with this unit, as when a request says
// how many tokens it may use. A call reserves at least 1. With a reserve below 0 or
// above 10^12, it is not admitted and gets an error.
func (c *Call) Reserve(unit string, n int64) { c.extras = c.extras.WithReserve(unit, n) }

func (c *Call) validate() error {
	if unit, n, found := c.extras.OutOfRange(store.MaxLimit); found {
		return fmt.Errorf("tenantlimit: a reserve runs from 0 to 10^12, and this one is %d of %.80q", n, unit)
	}
	return nil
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
	// It is empty for a call that asked for none, and for one that matches no named pool.
	Pool string

	moreCauses
}

// moreCauses is embedded by this name to keep it private.
type moreCauses = metrics.MoreCauses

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
func (o Outcome) String() string { return metrics.Outcome(o).String() }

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

var reasonNames = [...]string{"none", "rate", "concurrency", "blocked", "cost_too_large", "capacity"}

// String returns the reason as it appears in a refusal's ErrorInfo.
func (r Reason) String() string {
	if int(r) >= len(reasonNames) {
		return "unknown"
	}
	return reasonNames[r]
}

func (r Reason) permanent() bool { return r == ReasonBlocked || r == ReasonCostTooLarge }
