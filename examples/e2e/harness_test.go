package e2e_test

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	ok      = codes.OK
	refused = codes.ResourceExhausted
)

// A middleware is a pair of interceptors.
type middleware struct {
	unary  grpc.UnaryServerInterceptor
	stream grpc.StreamServerInterceptor
}

func limiting(t *testing.T, perHour int64) middleware {
	t.Helper()
	policies, err := policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerHour(perHour)}})
	require.NoError(t, err)
	limiter, err := tenantlimit.New(policies)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, limiter.Close()) })
	return middleware{limiter.UnaryServerInterceptor(), limiter.StreamServerInterceptor()}
}

// serve connects to a new server on loopback. The first of chain is outermost.
func serve(t *testing.T, s shop, chain ...middleware) *grpc.ClientConn {
	t.Helper()
	var opts []grpc.ServerOption
	for _, m := range chain {
		opts = append(opts, grpc.ChainUnaryInterceptor(m.unary), grpc.ChainStreamInterceptor(m.stream))
	}
	server := grpc.NewServer(opts...)
	shopv1.RegisterSearchServer(server, s)
	shopv1.RegisterReportsServer(server, s)

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return conn
}

type shop struct {
	shopv1.UnimplementedSearchServer
	shopv1.UnimplementedReportsServer

	panicWith string
}

func (s shop) Query(context.Context, *shopv1.QueryRequest) (*shopv1.QueryResponse, error) {
	if s.panicWith != "" {
		panic(s.panicWith)
	}
	return &shopv1.QueryResponse{}, nil
}

func (s shop) Export(_ *shopv1.ExportRequest, stream grpc.ServerStreamingServer[shopv1.ExportResponse]) error {
	err := stream.Send(&shopv1.ExportResponse{})
	if s.panicWith != "" {
		panic(s.panicWith)
	}
	return err
}

// An rpc is one kind of call.
type rpc struct {
	service string
	call    func(context.Context, *grpc.ClientConn) error
}

func forEachRPC(t *testing.T, test func(*testing.T, rpc)) {
	t.Helper()
	t.Run("unary", func(t *testing.T) { test(t, rpc{"shop.v1.Search", query}) })
	t.Run("stream", func(t *testing.T) { test(t, rpc{"shop.v1.Reports", export}) })
}

func query(ctx context.Context, conn *grpc.ClientConn) error {
	_, err := shopv1.NewSearchClient(conn).Query(ctx, &shopv1.QueryRequest{})
	return err
}

func export(ctx context.Context, conn *grpc.ClientConn) error {
	stream, err := shopv1.NewReportsClient(conn).Export(ctx, &shopv1.ExportRequest{})
	for err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// repeat makes n calls, and returns their codes.
func (r rpc) repeat(t *testing.T, conn *grpc.ClientConn, token string, n int) []codes.Code {
	t.Helper()
	got := make([]codes.Code, n)
	for i := range got {
		got[i] = status.Code(r.call(as(t, token), conn))
	}
	return got
}

// as returns a context that sends token, unless it is empty.
func as(t *testing.T, token string) context.Context {
	t.Helper()
	if token == "" {
		return t.Context()
	}
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token)
}
