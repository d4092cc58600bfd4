package observability_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// scrapeEveryState drives a limiter through every outcome, kind of tenant and
// failure, and returns what Prometheus would read.
func scrapeEveryState(t *testing.T) string {
	t.Helper()
	const maxSeries = 64
	ctx, silent := t.Context(), slog.New(slog.DiscardHandler)

	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	require.NoError(t, err)
	policies, err := policy.NewSet(policy.Config{
		Default: policy.Policy{Budget: policy.PerHour(1)},
		Tenants: map[string]policy.Policy{
			"trial": {Shadow: new(true)},
			"ruled": {Rules: []policy.Rule{{Name: "capacity", Budget: policy.PerHour(0)}}},
		},
		Capacity: policy.Capacity{
			Concurrency: 1, Wait: new(time.Millisecond),
			Pools: []policy.Pool{{Name: "search", Methods: []string{"/shop.v1.Search/*"}}},
		},
		Refusals: policy.Refusals{Hold: time.Second},
	}, policy.WithLogger(silent))
	require.NoError(t, err)
	memory, err := store.NewMemory()
	require.NoError(t, err)
	defer memory.Close()
	flaky := &flakyStore{Store: memory}
	limiter, err := tenantlimit.New(policies,
		tenantlimit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))),
		tenantlimit.WithStore(flaky), tenantlimit.WithStoreTimeout(time.Minute),
		tenantlimit.WithName("edge"), tenantlimit.WithMaxSeries(maxSeries), tenantlimit.WithLogger(silent))
	require.NoError(t, err)
	defer limiter.Close()

	call := func(tenant string, want tenantlimit.Outcome) {
		t.Helper()
		d, release, err := limiter.Admit(ctx, tenantlimit.Call{Tenant: tenant, Method: "/shop.v1.Search/Query"})
		release()
		require.Equal(t, want, d.Outcome, "tenant %q, error %v", tenant, err)
	}
	for _, tenant := range []string{"acme", ""} {
		call(tenant, tenantlimit.OutcomeAllowed)
		call(tenant, tenantlimit.OutcomeDenied)
	}
	call("trial", tenantlimit.OutcomeAllowed)
	call("trial", tenantlimit.OutcomeShadowDenied)
	call("ruled", tenantlimit.OutcomeDenied)
	_, err = limiter.Take(ctx, "key", 1, tenantlimit.Quota{Name: "direct", Budget: policy.PerHour(1)})
	require.NoError(t, err)

	_, release, err := limiter.Admit(ctx, tenantlimit.Call{Tenant: "holder", Method: "/shop.v1.Search/Query"})
	require.NoError(t, err)
	call("waiter", tenantlimit.OutcomeDenied)
	release()

	flaky.err = store.ErrDegraded
	call("acme", tenantlimit.OutcomeDenied)
	flaky.err = errors.New("down")
	call("globex", tenantlimit.OutcomeFailedOpen)
	flaky.err = nil

	for i := range maxSeries {
		call(fmt.Sprint("tenant-", i), tenantlimit.OutcomeAllowed)
	}
	require.NoError(t, policies.SetOverride(policy.Override{
		Tenant: "acme", Budget: policy.PerHour(10), Reason: "launch", Until: time.Now().Add(time.Hour),
	}))
	require.Error(t, policies.Replace(policy.Config{}))

	response := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).
		ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, "/metrics", nil))
	require.Equal(t, http.StatusOK, response.Code, response.Body.String())
	return response.Body.String()
}

// A flakyStore counts, and then returns err.
type flakyStore struct {
	store.Store
	err error
}

func (s *flakyStore) Take(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	return errors.Join(s.Store.Take(ctx, group, counters, results), s.err)
}
