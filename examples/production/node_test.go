package main

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
)

const (
	adminToken = "a-token-for-these-tests"
	// beTheProgram is the variable that makes the test binary run main.
	beTheProgram = "PRODUCTION_TEST_MAIN"
)

func TestMain(m *testing.M) {
	if os.Getenv(beTheProgram) != "" {
		main()
		return
	}
	m.Run()
}

// A node is the program in a process of its own, with a collector for its metrics.
type node struct {
	process   *exec.Cmd
	conn      *grpc.ClientConn
	adminURL  string
	collector *collector
}

var banner = regexp.MustCompile(`serving gRPC on (\S+) and the admin routes on (\S+)\n`)

func startNode(t *testing.T, redis *redistest.Server, policyPath string) *node {
	t.Helper()
	collector, endpoint := startCollector(t)
	logPath := filepath.Join(t.TempDir(), "log")
	logFile, err := os.Create(logPath)
	require.NoError(t, err)
	defer logFile.Close()

	process := exec.CommandContext(t.Context(), os.Args[0],
		"-policy", policyPath, "-redis", redis.Addr, "-grpc", "127.0.0.1:0", "-admin-port", "0")
	process.Env = []string{
		beTheProgram + "=1",
		"TENANTLIMIT_TOKEN=" + adminToken,
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint,
		"OTEL_METRIC_EXPORT_INTERVAL=3600000", // so that only the shutdown exports
	}
	process.Stderr = logFile
	require.NoError(t, process.Start())
	t.Cleanup(func() {
		_ = process.Wait() // the end of the test's context has killed it
		if t.Failed() {
			text, _ := os.ReadFile(logPath)
			t.Logf("the node logged:\n%s", text)
		}
	})

	var addresses []string
	redistest.Await(t, "the node to serve", func() bool {
		text, _ := os.ReadFile(logPath)
		addresses = banner.FindStringSubmatch(string(text))
		return addresses != nil
	})
	conn, err := grpc.NewClient(addresses[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return &node{process: process, conn: conn, adminURL: addresses[2], collector: collector}
}

// A collector receives metrics over OTLP.
type collector struct {
	collectorpb.UnimplementedMetricsServiceServer

	mu      sync.Mutex
	metrics []*metricspb.Metric
}

func startCollector(t *testing.T) (_ *collector, endpoint string) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c := new(collector)
	server := grpc.NewServer()
	collectorpb.RegisterMetricsServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return c, "http://" + listener.Addr().String()
}

func (c *collector) Export(_ context.Context, req *collectorpb.ExportMetricsServiceRequest) (*collectorpb.ExportMetricsServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range req.GetResourceMetrics() {
		for _, scope := range resource.GetScopeMetrics() {
			c.metrics = append(c.metrics, scope.GetMetrics()...)
		}
	}
	return new(collectorpb.ExportMetricsServiceResponse), nil
}

// total adds up the points that have arrived for a counter.
func (c *collector) total(name string) (sum int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, metric := range c.metrics {
		if metric.GetName() != name {
			continue
		}
		for _, point := range metric.GetSum().GetDataPoints() {
			sum += point.GetAsInt()
		}
	}
	return sum
}
