package hold_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

var authenticated = tenantlimit.WithTenantFunc(tenantOfRPC)

// A protocol starts a server, and returns a function that opens one connection to it.
type protocol func(n node, network string) (connect func() client)

var protocols = map[string]protocol{
	"HTTP1": func(n node, network string) func() client {
		addr := n.serveHTTP(network)
		return func() client { return poster(http1(n.t, addr, 1), "body") }
	},
	"HTTP2": func(n node, network string) func() client {
		addr := n.serveHTTP(network)
		return func() client { return poster(http2(n.t, addr), "body") }
	},
	"gRPC": func(n node, network string) func() client {
		addr := n.serveGRPC(network)
		return func() client { return caller(dial(n.t, addr), "body") }
	},
}

func eachProtocol(t *testing.T, test func(t *testing.T, name string, n node, connect func() client)) {
	for name, serve := range protocols {
		for _, network := range []string{"tcp", "unix"} {
			t.Run(name+" "+network, func(t *testing.T) {
				n := newNode(t, "0", authenticated)
				test(t, name, n, serve(n, network))
			})
		}
	}
}

func TestALoopOnItsOwnConnectionIsHeldBesideAnotherTenantOfItsHost(t *testing.T) {
	eachProtocol(t, func(t *testing.T, _ string, n node, connect func() client) {
		quiet := connect()
		quiet.mustServe(t, "quiet")
		connect().flood(t, "loud", 1)
		n.awaitWaiting(1)
		quiet.mustServe(t, "quiet")
		connect().mustServe(t, "")
		connect().flood(t, "loud", 1)
		n.awaitWaiting(2)
		assert.EqualValues(t, 2, n.everHeld())
	})
}

func TestNothingIsHeldOnAConnectionThatHasCarriedAnotherCallersCall(t *testing.T) {
	for _, other := range []string{"quiet", ""} {
		eachProtocol(t, func(t *testing.T, _ string, n node, connect func() client) {
			conn := connect()
			conn.mustServe(t, other)
			conn.flood(t, "loud", 4)
			n.awaitRefusals()
			assert.Zero(t, n.everHeld())
		})
	}
}

func TestAnotherTenantsFirstCallEndsOnlyThatConnectionsHolds(t *testing.T) {
	eachProtocol(t, func(t *testing.T, name string, n node, connect func() client) {
		if name == "HTTP1" {
			return // Such a connection carries one call at a time.
		}
		shared := connect()
		shared.flood(t, "loud", 20)
		connect().flood(t, "loud", 3)
		n.awaitWaiting(23)
		shared.mustServe(t, "quiet")
		n.awaitWaiting(3)
		n.awaitRefusals()
		assert.EqualValues(t, 23, n.everHeld())
	})
}

func TestAnAnonymousFloodDelaysNoOtherAnonymousCallerOfAUnixSocket(t *testing.T) {
	n := node{harness.New(t, "default: {limit: 0}\nrefusals: {hold: 1m}"), t}
	connect := protocols["gRPC"](n, "unix")
	connect().flood(t, "", 2)
	n.awaitWaiting(2)
	assert.False(t, connect()(t.Context(), ""))
	assert.EqualValues(t, 2, n.everHeld())
}

func TestAHealthCheckDoesNotMakeAConnectionShared(t *testing.T) {
	n := newNode(t, "0")
	conn := harness.Serve(t, n.Limiter.Limiter).Dial()
	_, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), new(grpc_health_v1.HealthCheckRequest))
	require.NoError(t, err)
	caller(conn, "").flood(t, "loud", 2)
	n.awaitWaiting(2)
}

// proxy puts a reverse proxy before a server, and returns a client of it.
func proxy(t *testing.T, upstream http.RoundTripper, addsHeaders bool) client {
	addr := serveHTTP(t, "tcp", &httputil.ReverseProxy{
		Transport: upstream,
		ErrorLog:  log.New(io.Discard, "", 0),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: "upstream.test"})
			if addsHeaders {
				r.SetXForwarded()
			}
		},
	})
	return poster(http1(t, addr, 100), "")
}

func TestAKnownProxyGivesUpOnlyAsManyConnectionsAsSharedAllows(t *testing.T) {
	listed := tenantlimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.1/32"))
	for _, shared := range []int64{0, 3} {
		for _, addsHeaders := range []bool{true, false} {
			t.Run(fmt.Sprint(shared, addsHeaders), func(t *testing.T) {
				var opts []tenantlimit.Option
				if !addsHeaders {
					opts = append(opts, listed)
				}
				n := newNode(t, fmt.Sprint(shared), opts...)
				addr := n.serveHTTP("tcp")
				front := proxy(t, http1(t, addr, 8), addsHeaders)
				front.flood(t, "loud", 16)
				n.awaitRefusals()
				for range 20 {
					front.mustServe(t, "quiet")
				}
				assert.Equal(t, shared, n.everHeld())
				assert.Equal(t, shared, n.waiting())

				if addsHeaders {
					poster(http1(t, addr, 1), "").flood(t, "loud", 1)
					n.awaitWaiting(shared + 1) // A direct caller on the proxy's host is held all the same.
				}
			})
		}
	}
}

func TestAProxyThatAddsNoHeadersIsKnownByItsFirstSharedConnection(t *testing.T) {
	for _, network := range []string{"tcp", "unix"} {
		t.Run(network, func(t *testing.T) {
			n := newNode(t, "0")
			front := proxy(t, http1(t, n.serveHTTP(network), 8), false)
			front.flood(t, "loud", 7)
			n.awaitWaiting(7)

			// The pool has one connection left, and two tenants use it in turn.
			front.mustServe(t, "quiet")
			front.mustServe(t, "other")
			n.awaitWaiting(0)
			front.flood(t, "loud", 16)
			n.awaitRefusals()
			front.mustServe(t, "quiet")
			assert.EqualValues(t, 7, n.everHeld())
		})
	}
}

// Nothing shows that this pool is a proxy's until another tenant's call has got through it.
func TestAFloodThatFillsAnUnknownProxysPoolIsHeldOnlyUntilAnotherTenantGetsThrough(t *testing.T) {
	n := node{harness.New(t, "default: {limit: 1000, window: 1h}\ntenants: {loud: {limit: 0}}\nrefusals: {hold: 200ms}"), t}
	front := proxy(t, http1(t, n.serveHTTP("tcp"), 8), false)
	front.flood(t, "loud", 16)
	n.await("holds", func() bool { return n.everHeld() >= 8 })
	front.mustServe(t, "quiet")
	n.awaitRefusals()
	held := n.everHeld()
	n.awaitRefusals()
	assert.Equal(t, held, n.everHeld())
	assert.Zero(t, n.waiting())
}

func TestAProxyThatKeepsNoConnectionsIsKnownByItsHost(t *testing.T) {
	n := newNode(t, "0")
	upstream := http1(t, n.serveHTTP("tcp"), 8)
	upstream.DisableKeepAlives = true
	front := proxy(t, upstream, false)
	front.flood(t, "loud", 7)
	n.awaitWaiting(7)
	front.mustServe(t, "quiet")
	n.awaitWaiting(0)
	n.awaitRefusals()
	assert.EqualValues(t, 7, n.everHeld())
}

func TestHTTP10IsTakenForAProxy(t *testing.T) {
	n := newNode(t, "0")
	rawClient(n.serveHTTP("tcp"), "GET / HTTP/1.0\r\n").flood(t, "loud", 2)
	n.awaitRefusals()
	assert.Zero(t, n.everHeld())
}

func TestTheGatewayGivesUpOnlyAsManyStreamsAsSharedAllows(t *testing.T) {
	for _, shared := range []int64{0, 5} {
		t.Run(fmt.Sprint(shared), func(t *testing.T) {
			n := newNode(t, fmt.Sprint(shared), authenticated)
			conn := dial(t, n.serveGRPC("tcp", grpc.MaxConcurrentStreams(8)), gateway.DialOptions()...)
			mux := runtime.NewServeMux(gateway.ServeMuxOption())
			require.NoError(t, testpb.RegisterEchoHandler(t.Context(), mux, conn))
			front := poster(http1(t, serveHTTP(t, "tcp", mux), 100), "{}")
			front.flood(t, "loud", 16)
			n.awaitRefusals()
			front.mustServe(t, "quiet")
			assert.Equal(t, shared, n.everHeld())
			assert.Equal(t, shared, n.waiting())
		})
	}
}

func TestUploadsPassHeldBodiesOnASharedHTTP2Connection(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for real holds")
	}
	n := newNode(t, "500")
	conn := http2(t, n.serveHTTP("tcp"))
	upload := poster(conn, strings.Repeat("x", 2<<20))
	upload.mustServe(t, "quiet")
	poster(conn, strings.Repeat("x", 64<<10)).flood(t, "loud", 32)
	n.awaitRefusals()
	upload.mustServe(t, "quiet")
	assert.EqualValues(t, 4, n.waiting(), "they have a quarter of the window")
}
