package connect_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"

	"github.com/tenantlimit/tenantlimit"
	example "github.com/tenantlimit/tenantlimit/examples/connect"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

type note = testpb.Note

const (
	unaryProcedure  = testpb.Echo_Unary_FullMethodName
	streamProcedure = testpb.Echo_Download_FullMethodName
)

func serve(t *testing.T, l *harness.Limiter) *httptest.Server {
	mux := http.NewServeMux()
	mux.Handle(unaryProcedure, connect.NewUnaryHandler(unaryProcedure,
		func(_ context.Context, r *connect.Request[note]) (*connect.Response[note], error) {
			assert.Equal(t, 1, l.CapacityStatus().InUse)
			return connect.NewResponse(r.Msg), nil
		}))
	mux.Handle(streamProcedure, connect.NewServerStreamHandler(streamProcedure,
		func(ctx context.Context, r *connect.Request[note], stream *connect.ServerStream[note]) error {
			assert.Zero(t, l.CapacityStatus().InUse)
			for range 10 {
				if d, _ := tenantlimit.Charge(ctx, "tokens", 40); !d.Allowed {
					return example.Error(d.Err())
				}
				if err := stream.Send(r.Msg); err != nil {
					return err
				}
			}
			return nil
		}))
	server := httptest.NewUnstartedServer(example.Limit(l.Limiter, streamProcedure)(mux))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

// waitOf returns the wait in a refusal.
func waitOf(t *testing.T, err error) time.Duration {
	t.Helper()
	refusal, ok := errors.AsType[*connect.Error](err)
	require.True(t, ok, err)
	require.Equal(t, connect.CodeResourceExhausted, refusal.Code(), err)
	detail, err := refusal.Details()[0].Value()
	require.NoError(t, err)
	return detail.(*errdetails.RetryInfo).GetRetryDelay().AsDuration()
}

func TestAConnectClientGetsResourceExhaustedWithTheWait(t *testing.T) {
	for protocol, opts := range map[string][]connect.ClientOption{
		"connect": nil, "json": {connect.WithProtoJSON()}, "grpc": {connect.WithGRPC()}, "grpc-web": {connect.WithGRPCWeb()},
	} {
		t.Run(protocol, func(t *testing.T) {
			server := serve(t, harness.New(t, `
capacity: {concurrency: 8}
default:
  limit: 2
  window: 1h
  rules: [{name: tokens, methods: [/test.v1.Echo/Download], unit: tokens, limit: 100, window: 10m}]`))
			unary := func() error {
				_, err := connect.NewClient[note, note](server.Client(), server.URL+unaryProcedure, opts...).CallUnary(t.Context(), connect.NewRequest(new(note)))
				return err
			}
			download := func() (received int, err error) {
				stream, err := connect.NewClient[note, note](server.Client(), server.URL+streamProcedure, opts...).CallServerStream(t.Context(), connect.NewRequest(new(note)))
				require.NoError(t, err)
				defer stream.Close()
				for stream.Receive() {
					received++
				}
				return received, stream.Err()
			}
			const slack = float64(time.Minute)

			received, err := download()
			assert.Equal(t, 2, received)
			assert.InDelta(t, 10*time.Minute, waitOf(t, err), slack, "the stream ends once it is overdrawn")
			require.NoError(t, unary())

			err = unary()
			assert.InDelta(t, time.Hour, waitOf(t, err), slack)
			refusal, _ := errors.AsType[*connect.Error](err)
			assert.NotEmpty(t, refusal.Meta().Get("Retry-After"))
			received, err = download()
			assert.Zero(t, received)
			assert.InDelta(t, time.Hour, waitOf(t, err), slack)
		})
	}
}
