// Package admin lets operators see who is throttled and why, and change it. Its
// [Handler] has JSON routes, which the tenantlimit command uses, and a read-only
// status page. docs/admin.md says how to set them up.
//
// # Routes
//
// WHO is tenant=ID or anonymous=true. The routes tenant, reset and grant, and the status page,
// also take method, address, plan, and key=NAME=VALUE once for each name. The table gives the fields of each
// reply. A field that is false or empty may be left out.
//
//	GET health             node, healthy, recent, quotas, capacity, policy, store, overrides, suspect
//	GET top?by=ORDER&n=20  node, by, active_tenants, capacity, tenants (up to 200, as in the next row,
//	                       without peaks), suspect (only by time, and then first in tenants)
//	GET tenant?WHO         tenant, plan, plan_unknown, budgets, usage_scope, recent, override,
//	                       rule_overrides, places, store_error, cost, exempt, keys (the names given),
//	                       handlers, peaks
//	GET overrides          scope, overrides
//	PUT override?WHO       changed, scope, override, cap, replaced (a list of overrides), warning
//	DELETE override?WHO    changed, scope, cleared (a list of overrides), warning
//	POST reset?WHO         changed, scope, rule, keys
//	POST grant?WHO         changed, scope, rule, keys, granted, budget (as it then is), warning
//	GET shadow?rule=NAME   node, since, complete, unlisted, max_entries, entries, warning (rule is optional)
//	DELETE shadow          the same, emptied
//	GET peaks              node, since, watched_ms, complete, scope, tenants (each with tenant, plan,
//	                       in_flight and peaks), and for the command suggest, policy and each entry
//	GET totals             totals, node, scope, rows, not_final_rows, incomplete_rows, complete,
//	                       usage_lost, error
//
// ORDER is refused, calls, time or places. A scope is node or fleet. Wherever a reply has the field tenant,
// it may also have anonymous, for calls with no tenant, or tenant_base64, for an id that is not UTF-8. The
// body of a PUT is like {"limit": 9000, "window": "1m", "for": "2h", "reason": "launch"}, where unlimited can
// replace the limit and window, and until can replace for.
//
// Beside or in place of those, "concurrency": 4 caps the calls in flight on each node. A cap is an
// override of its own: if the body has both, the reply has the budget in override, and the cap in cap.
// A DELETE ends both, unless it has rule=main or rule=concurrency. With this_node=true, a PUT or a
// DELETE changes only this node, and does not use Redis. A DELETE without this_node ends both the fleet's
// override and this node's own.
//
// The route override also takes rule=NAME, and with it key=NAME=VALUE. Replies show such a key
// as NAME:DIGEST, which that route takes too. A value that is easy to guess can be worked out from its
// digest.
//
// The routes reset and grant also take rule=NAME. Without it, reset covers every budget, and grant
// the main one. The body of a grant is like {"units": 1000000, "reason": "top-up"}.
//
// The route totals lists the periods under way. With month=2027-01 it lists those whose last day
// is in that month, and with last=true those before the ones under way. Rows are sorted. Keys are
// digests, unless key_values=true is given with [Write] access. Check that complete is true. If
// it is not, either the list was cut off, or usage_lost is true and the list has every row that is left.
//
//	a budget     rule, source, limit, window, period, algorithm, per, key, unit, reserve, methods,
//	             unlimited, standalone, shadow, cap, fleet, usage (if it was measured)
//	source       default, anonymous, plan, tenant, code or override
//	usage        used (which may be above the limit), overdraft, remaining (10^12 if unlimited),
//	             retry_after_ms, reset_after_ms, and the periods current and last
//	a period     start, end, used, reserved (which is no part of used), granted (which is part of limit)
//	a peak       rule, unit, window or period, split (it is the busiest key's),
//	             used, limit, shadow, cut_off (the limit was reached, so the true peak may be higher)
//	a total      tenant, rule, part (a method, address or key), part_base64, start, end, used,
//	             reserved (always 0), unit, period, final, incomplete
//	recent       calls, refused, shadow_denied, failed_open, and as parts of those,
//	             refused_for_capacity and shadow_denied_for_capacity
//	handlers     time_ms (in about the last minute), in_flight, methods (the most time first)
//	a method     method (empty for the rest), method_base64, calls, time_ms
//	suspect      tenant, slowest (a method), others_per_call_ms, concurrency (a cap to try)
//	peaks        since, in_flight, budgets (each is a peak)
//	capacity     places, in_use, waiting, auto, shadow, holders (the first ten), other_holders, and
//	             pools (if the policy lists any, in which case the other fields are totals)
//	a pool       name (empty for the default pool), the fields of capacity, and for the last minute,
//	             refused and shadow_denied
//	a holder     tenant, in_use, waiting, weight
//	places       in_use, waiting, weight (if the tenant holds or waits), pools (each with name, in_use
//	             and waiting), last_refused_by (a named pool, if one refused it in the last minute)
//	quotas       recent, refusing (each with name and refused), other_refused. These
//	             count Limiter.Take, and not the policy's budgets that have a period.
//	an override  tenant, rule, key, limit, window, unlimited, concurrency, this_node, reason, by, until
//	an entry     tenant, rule, count (of calls, stream messages and charges), last
//
// The route health answers 200 even if a part is failing. Its policy, store and overrides
// each have healthy and any error, and policy has any fallbacks. In overrides, count leaves out
// those that were set for this node only, and this_node counts them.
//
// A failure has error, and field if one is at fault. The status is 400 for bad input, an unknown
// parameter, a rule, plan or key that the policy lacks, or a month that is too old. It is 401 without
// credentials, 403 without access or for a write from another origin, and 413 for a body over 16 KB.
// After a 503, Redis may or may not have the change.
package admin
