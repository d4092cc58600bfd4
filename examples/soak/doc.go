// Package soak runs two limited servers on one Redis under everything at once:
// unary and stream traffic, tenant churn, policy reloads, overrides and Redis
// faults. A second run keeps Redis healthy and makes the tenants hostile.
// `make soak` runs both for minutes; their files have the build tag soak.
//
// A broken guarantee fails a run. A target that depends on the machine's speed,
// such as how soon enforcement returns, is printed if missed, and fails only with -strict.
package soak
