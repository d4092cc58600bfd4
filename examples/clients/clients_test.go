package clients_test

import (
	"crypto/x509"
	_ "embed"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

//go:embed service_config.json
var serviceConfig string

const limits = "default: {limit: 1, window: 30s}\ntenants: {blocked: {limit: 0}}"

func call(t *testing.T, client testpb.EchoClient, tenant string) codes.Code {
	_, err := client.Unary(harness.As(t, tenant), &testpb.Note{})
	return status.Code(err)
}

func TestAStockClientWaitsOutARefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, limits)
		client := harness.ServeInBubble(t, l.Limiter).Client(grpc.WithDefaultServiceConfig(serviceConfig))
		start := time.Now()

		assert.Equal(t, codes.ResourceExhausted, call(t, client, "blocked"))
		assert.Zero(t, time.Since(start), "a blocked call is not retried")

		assert.Equal(t, codes.OK, call(t, client, "acme"))
		assert.Equal(t, codes.OK, call(t, client, "acme"))
		assert.InDelta(t, 30, time.Since(start).Seconds(), 1)
		assert.EqualValues(t, 1, l.Metric("ratelimit.decisions")["denied main acme named"])
	})
}

func TestABlockedTenantSpendsAChannelsRetryTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttled := strings.Replace(serviceConfig, "{", `{"retryThrottling": {"maxTokens": 10, "tokenRatio": 0.1},`, 1)
		client := harness.ServeInBubble(t, harness.New(t, limits).Limiter).Client(grpc.WithDefaultServiceConfig(throttled))
		require.Equal(t, codes.OK, call(t, client, "acme"))
		require.Equal(t, codes.OK, call(t, client, "acme"))

		for range 5 {
			call(t, client, "blocked")
		}
		assert.Equal(t, codes.ResourceExhausted, call(t, client, "acme"))
	})
}

// serveHTTP serves Echo and reflection through grpc.Server.ServeHTTP.
func serveHTTP(t *testing.T, l *harness.Limiter) *grpc.ClientConn {
	server := grpc.NewServer(grpc.UnaryInterceptor(l.UnaryServerInterceptor()), grpc.StreamInterceptor(l.StreamServerInterceptor()))
	testpb.RegisterEchoServer(server, new(harness.Echo))
	reflection.Register(server)
	front := httptest.NewUnstartedServer(server)
	front.EnableHTTP2 = true
	front.StartTLS()
	t.Cleanup(front.Close)

	roots := x509.NewCertPool()
	roots.AddCert(front.Certificate())
	conn, err := grpc.NewClient(front.Listener.Addr().String(),
		grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, "")), grpc.WithDefaultServiceConfig(serviceConfig))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return conn
}

func TestNothingIsRetriedUnderServeHTTP(t *testing.T) {
	client := testpb.NewEchoClient(serveHTTP(t, harness.New(t, limits)))
	require.Equal(t, codes.OK, call(t, client, ""))

	var trailer metadata.MD
	_, err := client.Unary(t.Context(), &testpb.Note{}, grpc.Trailer(&trailer))
	_, refused := tenantlimit.FromError(err)
	assert.True(t, refused)
	assert.Regexp(t, `^\d+$`, strings.Join(trailer["grpc-retry-pushback-ms"], ","), "a retry was invited")
}

func TestReflectionIsChargedUnlessExempt(t *testing.T) {
	for exempt, want := range map[string]codes.Code{
		"": codes.ResourceExhausted,
		"exempt: [/grpc.reflection.v1.ServerReflection/*, /grpc.reflection.v1alpha.ServerReflection/*]": codes.OK,
	} {
		conn := serveHTTP(t, harness.New(t, "default: {limit: 1, window: 1h}\n"+exempt))
		stream, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
		require.NoError(t, err)
		require.NoError(t, stream.Send(&grpc_reflection_v1.ServerReflectionRequest{
			MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{},
		}))
		_, err = stream.Recv()
		require.NoError(t, err)

		assert.Equal(t, want, call(t, testpb.NewEchoClient(conn), ""))
	}
}
