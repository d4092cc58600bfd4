// Package tenantlimit keeps one noisy tenant of a gRPC server from starving the
// others.
//
// Make a [Limiter] from a [policy.Set], and chain its two interceptors after
// the ones that authenticate. Each tenant then gets a budget over a rolling
// window, and a call over it gets codes.ResourceExhausted. Package gateway
// turns that into a 429 with Retry-After, and package httplimit does the same
// for net/http. With a [policy.Capacity], tenants also share the server fairly
// when it is full. Work whose cost is known only afterwards uses [Charge].
// [Limiter.CheckMethods] finds patterns in the policy that match no method.
//
// A call's tenant is the first of these that is there:
//
//  1. the one given to [ContextWithTenant];
//  2. the one that the function given to [WithTenantFunc] returns;
//  3. the name in the caller's verified TLS certificate.
//
// Calls with no tenant share one anonymous budget. The tenant is never taken
// from metadata, because a caller can put anything there.
//
// For each budget, with the default algorithm and a healthy store:
//
//   - No rolling window holds more than the limit, except just after the window
//     is shortened, or when [Charge] reports more than a call reserved.
//   - A call is refused only if it would take usage past 99% of the limit.
//     Limits up to 100 are exact.
//   - With no other traffic, a retry after [Decision.RetryAfter] passes.
//   - A refused call is charged to no budget.
//   - A new policy applies from the next call, and usage so far still counts.
//
// If the store errs, panics or stalls, the call is let through unchecked. This is
// called failing open, and the metrics count it.
package tenantlimit
