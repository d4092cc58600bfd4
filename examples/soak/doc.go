// Package soak runs two limited servers on one Redis under everything at once:
// unary and stream traffic, tenant churn, policy reloads, overrides and Redis
// faults. `make soak` runs it for minutes; its files have the build tag soak.
package soak
