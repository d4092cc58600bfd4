// Package harness gives this module's tests real servers to run against.
package harness

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// Echo answers a note with itself. The note "fail" gets codes.Unavailable.
type Echo struct {
	testpb.UnimplementedEchoServer

	Calls atomic.Int64
	// Before runs on each note, if it is set.
	Before func(ctx context.Context, text string) error
	// OnChat replaces Chat, if it is set.
	OnChat func(testpb.Echo_ChatServer) error
}

func (e *Echo) handleNote(ctx context.Context, n *testpb.Note) error {
	e.Calls.Add(1)
	switch {
	case n.GetText() == "fail":
		return status.Error(codes.Unavailable, "try again")
	case e.Before != nil:
		return e.Before(ctx, n.GetText())
	}
	return nil
}

// Unary returns the note.
func (e *Echo) Unary(ctx context.Context, n *testpb.Note) (*testpb.Note, error) {
	return n, e.handleNote(ctx, n)
}

// Download sends each word of the note.
func (e *Echo) Download(n *testpb.Note, stream testpb.Echo_DownloadServer) error {
	err := e.handleNote(stream.Context(), n)
	for word := range strings.FieldsSeq(n.GetText()) {
		if err == nil {
			err = stream.Send(&testpb.Note{Text: word})
		}
	}
	return err
}

// Upload returns the notes joined.
func (e *Echo) Upload(stream testpb.Echo_UploadServer) error {
	var all strings.Builder
	err := e.forEachNote(stream.Context(), stream.Recv, func(n *testpb.Note) error {
		all.WriteString(n.GetText())
		return nil
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(&testpb.Note{Text: all.String()})
}

// Chat returns each note.
func (e *Echo) Chat(stream testpb.Echo_ChatServer) error {
	if e.OnChat != nil {
		return e.OnChat(stream)
	}
	return e.forEachNote(stream.Context(), stream.Recv, stream.Send)
}

func (e *Echo) forEachNote(ctx context.Context, recv func() (*testpb.Note, error), use func(*testpb.Note) error) error {
	for {
		n, err := recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = e.handleNote(ctx, n)
		}
		if err == nil {
			err = use(n)
		}
		if err != nil {
			return err
		}
	}
}

// A Server is Echo and gRPC health, behind authentication and a limiter.
type Server struct {
	Echo
	GRPC *grpc.Server
	t    *testing.T
	addr string
	dial []grpc.DialOption
}

// Serve starts a Server on loopback.
func Serve(t *testing.T, l *tenantlimit.Limiter, opts ...grpc.ServerOption) *Server {
	return ServeChain(t, withLimiter(l, opts)...)
}

// ServeChain starts a Server on loopback, with only the interceptors in opts.
func ServeChain(t *testing.T, opts ...grpc.ServerOption) *Server {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return serve(t, listener, opts)
}

// ServeInBubble starts a Server on a pipe, which testing/synctest can wait on.
func ServeInBubble(t *testing.T, l *tenantlimit.Limiter, opts ...grpc.ServerOption) *Server {
	listener := bufconn.Listen(1 << 16)
	s := serve(t, listener, withLimiter(l, opts))
	s.dial = append(s.dial, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return listener.DialContext(ctx)
	}))
	return s
}

func withLimiter(l *tenantlimit.Limiter, opts []grpc.ServerOption) []grpc.ServerOption {
	return append(opts,
		grpc.ChainUnaryInterceptor(authUnary, l.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(authStream, l.StreamServerInterceptor()))
}

func serve(t *testing.T, listener net.Listener, opts []grpc.ServerOption) *Server {
	s := &Server{t: t, addr: listener.Addr().String()}
	s.dial = append(s.dial, grpc.WithTransportCredentials(insecure.NewCredentials()))
	server := grpc.NewServer(append(opts, grpc.WaitForHandlers(true))...)
	s.GRPC = server
	testpb.RegisterEchoServer(server, &s.Echo)
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return s
}

// Dial connects to the server until the test ends.
func (s *Server) Dial(opts ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+s.addr, slices.Concat(s.dial, opts)...)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// Client is an Echo client on a new connection.
func (s *Server) Client(opts ...grpc.DialOption) testpb.EchoClient {
	return testpb.NewEchoClient(s.Dial(opts...))
}

// As returns a context whose calls authenticate as tenant.
func As(t *testing.T, tenant string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", tenant)
}

func authenticate(ctx context.Context) context.Context {
	if tokens := metadata.ValueFromIncomingContext(ctx, "authorization"); len(tokens) > 0 {
		return tenantlimit.ContextWithTenant(ctx, tokens[0])
	}
	return ctx
}

func authUnary(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	return handler(authenticate(ctx), req)
}

func authStream(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return handler(srv, authenticated{ss})
}

type authenticated struct{ grpc.ServerStream }

func (s authenticated) Context() context.Context { return authenticate(s.ServerStream.Context()) }
