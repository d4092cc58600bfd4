package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetrichttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
)

// metrics is where the limiter's measurements go.
type metrics struct {
	provider *sdkmetric.MeterProvider
	// handler is nil unless Prometheus is to scrape.
	handler     http.Handler
	description string
}

// newMetrics follows the standard OTEL_* variables. The exporters and the SDK
// read the rest of them: headers, TLS, the interval and the resource.
func newMetrics(ctx context.Context) (metrics, error) {
	switch name := exporterName(); name {
	case "prometheus":
		return prometheusMetrics()
	case "otlp":
		return otlpMetrics(ctx)
	case "none":
		return metrics{provider: sdkmetric.NewMeterProvider(), description: "off"}, nil
	default:
		return metrics{}, fmt.Errorf("OTEL_METRICS_EXPORTER is %q: use prometheus, otlp or none", name)
	}
}

func exporterName() string {
	if name := os.Getenv("OTEL_METRICS_EXPORTER"); name != "" {
		return name
	}
	if otlpSetting("ENDPOINT") != "" {
		return "otlp"
	}
	return "prometheus"
}

// otlpSetting prefers the variable for metrics to the one for every signal.
func otlpSetting(name string) string {
	return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_METRICS_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
}

func prometheusMetrics() (metrics, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return metrics{}, err
	}
	return metrics{
		provider:    sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter)),
		handler:     promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		description: "Prometheus, at /metrics",
	}, nil
}

func otlpMetrics(ctx context.Context) (metrics, error) {
	var exporter sdkmetric.Exporter
	var err error
	protocol := cmp.Or(otlpSetting("PROTOCOL"), "http/protobuf")
	switch protocol {
	case "http/protobuf":
		exporter, err = otlpmetrichttp.New(ctx)
	case "grpc":
		exporter, err = otlpmetricgrpc.New(ctx)
	default:
		err = fmt.Errorf("the OTLP protocol is %q: use http/protobuf or grpc", protocol)
	}
	if err != nil {
		return metrics{}, err
	}
	return metrics{
		provider:    sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter))),
		description: "OTLP over " + protocol,
	}, nil
}

// flush exports what has not been sent, even if ctx has ended, and stops the provider.
func (m metrics) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if err := m.provider.Shutdown(ctx); err != nil {
		return fmt.Errorf("flush metrics: %w", err)
	}
	return nil
}
