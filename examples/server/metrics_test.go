package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

func TestPrometheusCountsEveryDecision(t *testing.T) {
	s := start(t, testConfig(t))
	s.search(t, "acme-token", 7)
	s.search(t, "", 1)
	s.search(t, "wrong-token", 1)
	s.get(t, "/v1/reports/export", "globex-token")
	s.get(t, "/v1/status", "acme-token")

	scrape := s.get(t, "/metrics", "").body
	var decisions []string
	for line := range strings.SplitSeq(scrape, "\n") {
		if series, ok := strings.CutPrefix(line, "ratelimit_decisions_total"); ok {
			decisions = append(decisions, series)
		}
	}
	assert.ElementsMatch(t, []string{
		`{ratelimit_outcome="allowed",tenant_id="acme",tenant_kind="named"} 5`,
		`{ratelimit_outcome="denied",ratelimit_rule="main",tenant_id="acme",tenant_kind="named"} 2`,
		`{ratelimit_outcome="allowed",tenant_id="globex",tenant_kind="named"} 1`,
		`{ratelimit_outcome="allowed",tenant_kind="anonymous"} 1`,
	}, decisions)
	assert.Contains(t, scrape, `ratelimit_remaining{ratelimit_rule="main",tenant_id="acme",tenant_kind="named"} 0`)
}

func TestOTLPIsFlushedAtShutdown(t *testing.T) {
	for name, setUp := range map[string]func(*testing.T, *receiver){
		"http by default": func(t *testing.T, r *receiver) {
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", r.listenHTTP(t))
		},
		"grpc": func(t *testing.T, r *receiver) {
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", r.listenGRPC(t))
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
		},
		"variables for metrics win": func(t *testing.T, r *receiver) {
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
			t.Setenv("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL", "http/protobuf")
			t.Setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", r.listenHTTP(t)+"/v1/metrics")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := &receiver{decisions: map[decision]int64{}}
			setUp(t, r)
			c := testConfig(t)
			// Protobuf refuses invalid UTF-8, so sent as it is, this id would lose the whole batch.
			c.tokens["latin1-token"] = "caf\xe9"

			s := start(t, c)
			s.search(t, "acme-token", 7)
			s.search(t, "latin1-token", 1)
			assert.Equal(t, http.StatusNotFound, s.get(t, "/metrics", "").code)
			require.NoError(t, s.stop())

			r.mu.Lock()
			defer r.mu.Unlock()
			assert.Equal(t, map[decision]int64{
				{"acme", "allowed"}: 5,
				{"acme", "denied"}:  2,
				{"caf?", "allowed"}: 1,
			}, r.decisions)
		})
	}
}

func TestTheNamedExporterWins(t *testing.T) {
	assert.Equal(t, "prometheus", exporterName())
	t.Setenv("OTEL_METRICS_EXPORTER", "otlp")
	assert.Equal(t, "otlp", exporterName())

	r := &receiver{decisions: map[decision]int64{}}
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", r.listenHTTP(t))
	for name, code := range map[string]int{"prometheus": http.StatusOK, "none": http.StatusNotFound} {
		t.Setenv("OTEL_METRICS_EXPORTER", name)
		s := start(t, testConfig(t))
		s.search(t, "acme-token", 1)
		assert.Equal(t, code, s.get(t, "/metrics", "").code, name)
		require.NoError(t, s.stop())
		assert.Empty(t, r.decisions, name)
	}
}

func TestUnknownSettingsStopTheStart(t *testing.T) {
	t.Setenv("OTEL_METRICS_EXPORTER", "statsd")
	require.ErrorContains(t, run(t.Context(), testConfig(t), io.Discard), `"statsd": use prometheus, otlp or none`)

	t.Setenv("OTEL_METRICS_EXPORTER", "otlp")
	t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json")
	require.ErrorContains(t, run(t.Context(), testConfig(t), io.Discard), `"http/json": use http/protobuf or grpc`)
}

type decision struct{ tenant, outcome string }

// A receiver takes OTLP exports, and keeps the latest ratelimit.decisions.
type receiver struct {
	collectorpb.UnimplementedMetricsServiceServer

	mu        sync.Mutex
	decisions map[decision]int64
}

func (r *receiver) Export(_ context.Context, req *collectorpb.ExportMetricsServiceRequest) (*collectorpb.ExportMetricsServiceResponse, error) {
	r.record(req)
	return &collectorpb.ExportMetricsServiceResponse{}, nil
}

func (r *receiver) record(req *collectorpb.ExportMetricsServiceRequest) {
	for _, resource := range req.GetResourceMetrics() {
		for _, scope := range resource.GetScopeMetrics() {
			for _, m := range scope.GetMetrics() {
				if m.GetName() == "ratelimit.decisions" {
					r.recordDecisions(m.GetSum().GetDataPoints())
				}
			}
		}
	}
}

func (r *receiver) recordDecisions(points []*metricspb.NumberDataPoint) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, point := range points {
		attrs := map[string]string{}
		for _, attr := range point.GetAttributes() {
			attrs[attr.GetKey()] = attr.GetValue().GetStringValue()
		}
		// A repaired id ends in a hash.
		tenant, _, _ := strings.Cut(attrs["tenant.id"], "#")
		r.decisions[decision{tenant, attrs["ratelimit.outcome"]}] = point.GetAsInt()
	}
}

func (r *receiver) listenGRPC(t *testing.T) (url string) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s := grpc.NewServer()
	collectorpb.RegisterMetricsServiceServer(s, r)
	go func() { _ = s.Serve(listener) }()
	t.Cleanup(s.Stop)
	return "http://" + listener.Addr().String()
}

func (r *receiver) listenHTTP(t *testing.T) (url string) {
	t.Helper()
	s := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		assert.Equal(t, "/v1/metrics", req.URL.Path)
		body, err := io.ReadAll(req.Body)
		assert.NoError(t, err)
		var export collectorpb.ExportMetricsServiceRequest
		assert.NoError(t, proto.Unmarshal(body, &export))
		r.record(&export)
	}))
	t.Cleanup(s.Close)
	return s.URL
}
