package e2e_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

func TestOtelgrpcsSpansHaveTheDecision(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	traced := otelgrpc.NewServerHandler(otelgrpc.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))
	client := harness.Serve(t, harness.New(t, `default: {limit: 1, window: 1h}`).Limiter, grpc.StatsHandler(traced)).Client()
	nthSpan := func(n int) []attribute.KeyValue {
		redistest.Await(t, "the span has ended", func() bool { return len(spans.Ended()) > n })
		return spans.Ended()[n].Attributes()
	}

	_, err := client.Unary(harness.As(t, "acme"), new(testpb.Note))
	require.NoError(t, err)
	assert.Subset(t, nthSpan(0), []attribute.KeyValue{attribute.String("tenant.id", "acme"), attribute.String("ratelimit.outcome", "allowed")})

	stream, err := client.Download(harness.As(t, "acme"), new(testpb.Note))
	require.NoError(t, err)
	_, err = stream.Recv()
	require.Error(t, err)
	assert.Subset(t, nthSpan(1), []attribute.KeyValue{
		attribute.String("tenant.id", "acme"), attribute.String("ratelimit.outcome", "denied"),
		attribute.String("ratelimit.rule", "main"), attribute.String("ratelimit.reason", "rate"),
	})
}
