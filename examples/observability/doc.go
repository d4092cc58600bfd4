// Package observability holds a collector's configuration, Prometheus rules and
// a Grafana dashboard for tenantlimit. Its only code is their tests. See
// docs/metrics.md.
package observability
