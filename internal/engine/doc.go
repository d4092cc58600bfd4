// Package engine decides calls. The root package, httplimit and admin are its interfaces.
//
// Every call goes the same way, which is [Engine.admit]. Three things carry it:
//
//   - A [compiled.Route] says what the policy asks of the call. It is a list of steps, compiled once.
//   - The tenant's record in a [memory.Table] is found by one look-up. It has the memory store's counters, and a
//     [tenant] with this engine's own state: keys, calls in flight, the row of metrics and recent activity.
//   - The call's [claims] are its steps with keys and costs filled in. They say what the call has taken, and give it back.
//
// A [Permit] is the handle on those claims for a handler that charges, or a transport that holds refusals.
// A charge is in charge.go, and the end of a call is [Permit.Release].
//
// The usage record is another thing: the store's account of what was served, for billing.
package engine
