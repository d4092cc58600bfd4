// Package admin lets operators see who is throttled and why, and change it. Its
// [Handler] has JSON routes, which the tenantlimit command uses, and a read-only
// status page. docs/admin.md says how to set them up.
//
// # Routes
//
// WHO is tenant=ID or anonymous=true. The routes tenant and reset, and the status page,
// also take method, address, plan, and key=NAME=VALUE once for each name. These are the
// fields of each reply. One that is false or empty may be left out.
//
//	GET health             node, healthy, recent, quotas, capacity, policy, store, overrides
//	GET top?by=ORDER&n=20  node, by, active_tenants, capacity, tenants (up to 200, as in the next row)
//	GET tenant?WHO         tenant, plan, plan_unknown, budgets, usage_scope, recent, override,
//	                       places, store_error, cost, exempt, keys (the names that were given)
//	GET overrides          scope, overrides
//	PUT override?WHO       changed, scope, override, warning
//	DELETE override?WHO    changed, scope
//	POST reset?WHO         changed, scope, keys
//	GET shadow?rule=NAME   node, since, complete, unlisted, max_entries, entries (rule is optional)
//	DELETE shadow          the same, emptied
//
// ORDER is refused, calls or places. A scope is node or fleet. Beside tenant there is
// anonymous for calls with no tenant, and tenant_base64 for an id that is not UTF-8.
// The body of a PUT is like {"limit": 9000, "window": "1m", "for": "2h", "reason": "launch"},
// where unlimited can replace the limit and window, and until can replace for.
//
//	a budget     rule, source, limit, window, algorithm, per, key, unit, reserve, methods,
//	             unlimited, standalone, shadow, usage (if it was measured)
//	source       default, anonymous, plan, tenant, code or override
//	usage        used (at most the limit), remaining, retry_after_ms, reset_after_ms
//	recent       calls, refused, shadow_denied, failed_open, and as parts of those,
//	             refused_for_capacity and shadow_denied_for_capacity
//	capacity     places, in_use, waiting, auto, shadow, holders (the first ten), other_holders
//	places       in_use, waiting, weight (if the tenant holds or waits); a holder adds tenant
//	quotas       recent, refusing (each with name and refused), other_refused
//	an override  tenant, limit, window, unlimited, reason, by, until
//	an entry     tenant, rule, count, last
//
// The route health answers 200 even if a part is failing. Its policy, store and overrides
// each have healthy and any error, and policy has any fallbacks.
//
// A failure has error, and field if one is at fault. The status is 400 for bad input or an
// unknown parameter, 401 without credentials, 403 without access or for a write from another
// origin, and 413 for a body over 16 KB. After a 503, Redis may or may not have the change.
package admin
