// Package soak runs two limited servers on one Redis under everything at once:
// unary and stream traffic, tenant churn, policy reloads, overrides and Redis
// faults. A second run keeps Redis healthy and makes the tenants hostile.
// `make soak` runs both for minutes; their files have the build tag soak.
package soak
