package bench

import (
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// serve starts a server on loopback. Even a bare one authenticates.
func serve(b *testing.B, interceptors ...grpc.UnaryServerInterceptor) testpb.EchoClient {
	authenticate := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		return next(tenantlimit.ContextWithTenant(ctx, req.(*testpb.Note).GetText()), req)
	}
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(authenticate), grpc.ChainUnaryInterceptor(interceptors...))
	testpb.RegisterEchoServer(server, new(harness.Echo))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	require.NoError(b, err)
	go func() { _ = server.Serve(listener) }()
	b.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	return testpb.NewEchoClient(conn)
}

// onlyHeaders limits nothing, and sets the same three headers with values that
// change as a limiter's do.
func onlyHeaders() grpc.UnaryServerInterceptor {
	var calls atomic.Int64
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if err := grpc.SetHeader(ctx, metadata.MD{
			"x-ratelimit-limit":     {"1000000000"},
			"x-ratelimit-remaining": {strconv.FormatInt(roomy-calls.Add(1)/rpcCallers, 10)},
			"x-ratelimit-reset":     {strconv.FormatInt(time.Now().Unix()+60, 10)},
		}); err != nil {
			return nil, err
		}
		return next(ctx, req)
	}
}

// Each of so many callers is a tenant of its own.
const rpcCallers = 16

// BenchmarkRPC gives throughput as a share of a bare server's. The difference is
// smaller than a shared machine's drift, so the servers take short turns, and the
// result is the median over the rounds. A second bare server shows the error.
func BenchmarkRPC(b *testing.B) {
	const each = 25
	units := []string{"", "%-another-bare", "%-without-headers", "%-with-headers", "%-only-headers"}
	clients := []testpb.EchoClient{
		serve(b), serve(b),
		serve(b, newLimiter(b, oneBudget, tenantlimit.WithoutHeaders()).UnaryServerInterceptor()),
		serve(b, newLimiter(b, oneBudget).UnaryServerInterceptor()),
		serve(b, onlyHeaders()),
	}
	turn := func(client testpb.EchoClient) float64 {
		start := time.Now()
		var running sync.WaitGroup
		for _, tenant := range names(rpcCallers) {
			running.Go(func() {
				for range each {
					if _, err := client.Unary(ctx, &testpb.Note{Text: tenant}); err != nil {
						b.Error(err)
					}
				}
			})
		}
		running.Wait()
		return time.Since(start).Seconds()
	}

	shares, took := make([][]float64, len(clients)), make([]float64, len(clients))
	random := rand.New(rand.NewPCG(1, 1))
	var ofOnlyHeaders []float64
	for b.Loop() {
		for _, i := range random.Perm(len(clients)) {
			took[i] = turn(clients[i])
		}
		for i := range clients {
			shares[i] = append(shares[i], 100*took[0]/took[i])
		}
		ofOnlyHeaders = append(ofOnlyHeaders, 100*took[4]/took[3])
	}
	b.ReportMetric(0, "ns/op")
	slices.Sort(ofOnlyHeaders)
	b.ReportMetric(ofOnlyHeaders[len(ofOnlyHeaders)/2], "%-with-headers-of-only-headers")
	for i := 1; i < len(clients); i++ {
		slices.Sort(shares[i])
		b.ReportMetric(shares[i][len(shares[i])/2], units[i])
	}
}
