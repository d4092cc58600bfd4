package hold_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// patience bounds every wait. It is shorter than the hold, so a call that succeeds has not waited for one to run out.
const patience = 25 * time.Second

// A node is a limiter that refuses every call of the tenant "loud", and holds for a minute.
type node struct {
	*harness.Limiter
	t *testing.T
}

func newNode(t *testing.T, shared string, opts ...tenantlimit.Option) node {
	const budgets = "default: {limit: 1000000, window: 1h}\ntenants: {loud: {limit: 0}}\n"
	return node{harness.New(t, budgets+"refusals: {hold: 1m, shared: "+shared+"}", opts...), t}
}

func (n node) waiting() int64  { return n.Metric("ratelimit.refusals.waiting")[""] }
func (n node) everHeld() int64 { return n.Metric("ratelimit.refusals.held")[""] }

func (n node) await(what string, condition func() bool) {
	n.t.Helper()
	require.Eventually(n.t, condition, patience, 2*time.Millisecond, what)
}

func (n node) awaitWaiting(want int64) {
	n.t.Helper()
	n.await("the number of held calls", func() bool { return n.waiting() == want })
}

// awaitRefusals returns once a flood has had many more refusals than go free.
func (n node) awaitRefusals() {
	n.t.Helper()
	decisions := func() (sum int64) {
		for _, count := range n.Metric("ratelimit.decisions") {
			sum += count
		}
		return sum
	}
	before := decisions()
	n.await("refusals", func() bool { return decisions() > before+300 })
}

// A client makes one call for a tenant, which is anonymous if it is "", and reports whether it was served.
type client func(ctx context.Context, tenant string) (served bool)

// flood starts callers that retry at once until the test ends.
func (c client) flood(t *testing.T, tenant string, callers int) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	for range callers {
		running.Go(func() {
			for t.Context().Err() == nil {
				c(t.Context(), tenant)
			}
		})
	}
}

func (c client) mustServe(t *testing.T, tenant string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	require.True(t, c(ctx, tenant))
}

func listen(t *testing.T, network string) net.Listener {
	addr := "127.0.0.1:0"
	if network == "unix" {
		t.Chdir(t.TempDir()) // A socket's path must be short.
		addr = "socket"
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), network, addr)
	require.NoError(t, err)
	return listener
}

func serveHTTP(t *testing.T, network string, handler http.Handler) net.Addr {
	server := &http.Server{Handler: handler, Protocols: new(http.Protocols), ReadHeaderTimeout: patience}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	allowManyHeaders(server)
	listener := listen(t, network)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return listener.Addr()
}

// serveHTTP starts a limited server, whose handler reads the whole body.
func (n node) serveHTTP(network string) net.Addr {
	limited := httplimit.Middleware(n.Limiter.Limiter)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
	}))
	return serveHTTP(n.t, network, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limited.ServeHTTP(w, r.WithContext(tenantlimit.ContextWithTenant(r.Context(), r.Header.Get("Authorization"))))
	}))
}

// http1 returns a pool of at most size connections to addr.
func http1(t *testing.T, addr net.Addr, size int) *http.Transport {
	transport := &http.Transport{
		MaxConnsPerHost:     size,
		MaxIdleConnsPerHost: size,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, addr.Network(), addr.String())
		},
	}
	t.Cleanup(transport.CloseIdleConnections)
	return transport
}

// http2 returns one connection to addr.
func http2(t *testing.T, addr net.Addr) *http.Transport {
	transport := http1(t, addr, 1)
	transport.Protocols = new(http.Protocols)
	transport.Protocols.SetUnencryptedHTTP2(true)
	return transport
}

func poster(transport http.RoundTripper, body string) client {
	return func(ctx context.Context, tenant string) bool {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://api.test/test.v1.Echo/Unary", strings.NewReader(body))
		req.Header.Set("Authorization", tenant)
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body)
		return resp.StatusCode == http.StatusOK
	}
}

// rawClient sends each request on a new connection. head is its first line and any headers.
func rawClient(addr net.Addr, head string) client {
	return func(ctx context.Context, tenant string) bool {
		conn, err := new(net.Dialer).DialContext(ctx, addr.Network(), addr.String())
		if err != nil {
			return false
		}
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		_, _ = io.WriteString(conn, head+"Authorization: "+tenant+"\r\n\r\n")
		line, _ := bufio.NewReader(conn).ReadString('\n')
		return strings.Contains(line, " 200 ")
	}
}

func tenantOfRPC(ctx context.Context) (string, bool) {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, "authorization"), ""), true
}

// serveGRPC needs a node that was made with tenantOfRPC.
func (n node) serveGRPC(network string, opts ...grpc.ServerOption) net.Addr {
	opts = append(opts, grpc.ChainUnaryInterceptor(n.UnaryServerInterceptor()), grpc.StreamInterceptor(n.StreamServerInterceptor()))
	server, listener := grpc.NewServer(opts...), listen(n.t, network)
	testpb.RegisterEchoServer(server, new(harness.Echo))
	go func() { _ = server.Serve(listener) }()
	n.t.Cleanup(server.Stop)
	return listener.Addr()
}

func dial(t *testing.T, addr net.Addr, opts ...grpc.DialOption) *grpc.ClientConn {
	opts = append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, addr.Network(), addr.String())
		}))
	conn, err := grpc.NewClient("passthrough:///api.test", opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return conn
}

func as(ctx context.Context, tenant string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, "authorization", tenant)
}

func caller(conn *grpc.ClientConn, text string) client {
	return func(ctx context.Context, tenant string) bool {
		_, err := testpb.NewEchoClient(conn).Unary(as(ctx, tenant), &testpb.Note{Text: text})
		return err == nil
	}
}
