package httplimit_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/test/bufconn"

	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

// A floodedServer refuses every request, and has used up the refusals that go at once.
type floodedServer struct {
	*http.Server
	t      *testing.T
	client *http.Client
}

func startFloodedServer(t *testing.T, server *http.Server, http2 bool) *floodedServer {
	l, listener := harness.New(t, "default: {limit: 0, window: 1m}\nrefusals: {hold: 10s}"), bufconn.Listen(1<<20)
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(!http2)
	server.Protocols.SetUnencryptedHTTP2(http2)
	server.Handler = httplimit.Middleware(l.Limiter)(http.NotFoundHandler())
	go func() { _ = server.Serve(listener) }()
	transport := &http.Transport{
		Protocols: server.Protocols,
		// bufconn can apply a deadline after it has been cleared, which would cancel the next request.
		DisableKeepAlives: !http2,
		DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return listener.DialContext(ctx) },
	}
	t.Cleanup(func() {
		transport.CloseIdleConnections()
		_ = server.Close()
	})
	s := &floodedServer{server, t, &http.Client{Transport: transport}}
	for range 10 {
		held, _ := s.post("", nil)
		require.Zero(t, held)
	}
	return s
}

func (s *floodedServer) post(body string, header http.Header) (held time.Duration, retryAfter string) {
	req, _ := http.NewRequestWithContext(s.t.Context(), http.MethodPost, "http://in-memory/", strings.NewReader(body))
	req.Header = header
	start := time.Now()
	resp, err := s.client.Do(req)
	if !assert.NoError(s.t, err) {
		return 0, ""
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	assert.Equal(s.t, http.StatusTooManyRequests, resp.StatusCode)
	return time.Since(start), resp.Header.Get("Retry-After")
}

func TestHowLongARequestIsHeld(t *testing.T) {
	large := strings.Repeat("x", 300_000)
	for name, c := range map[string]struct {
		http2        bool
		writeTimeout time.Duration
		header       http.Header
		body         string
		held         time.Duration
		retryAfter   string
	}{
		"HTTP/1":               {body: large, held: 10 * time.Second, retryAfter: "50"},
		"HTTP/2":               {http2: true, body: "small", held: 10 * time.Second, retryAfter: "50"},
		"HTTP/2, a large body": {http2: true, body: large, retryAfter: "60"},
		"WriteTimeout":         {writeTimeout: 5 * time.Second, held: 2 * time.Second, retryAfter: "58"},
		"Grpc-Timeout":         {header: http.Header{"Grpc-Timeout": {"6000m"}}, held: 3 * time.Second, retryAfter: "57"},
		"Connect-Timeout-Ms":   {header: http.Header{"Connect-Timeout-Ms": {"2000"}}, held: time.Second, retryAfter: "59"},
	} {
		synctest.Test(t, func(t *testing.T) {
			held, retryAfter := startFloodedServer(t, &http.Server{WriteTimeout: c.writeTimeout}, c.http2).post(c.body, c.header)
			assert.Equal(t, c.held, held, name)
			assert.Equal(t, c.retryAfter, retryAfter, name)
		})
	}
}

func TestShutdownEndsAHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startFloodedServer(t, new(http.Server), false)
		go func() {
			time.Sleep(time.Second)
			assert.NoError(t, s.Shutdown(t.Context()))
		}()
		held, _ := s.post("", nil)
		assert.InDelta(t, 1.05, held.Seconds(), 0.06)
		time.Sleep(time.Second)
	})
}

func TestHeldBodiesTakeAQuarterOfAnHTTP2ConnectionsWindow(t *testing.T) {
	for window, wantHeld := range map[int]int64{0: 26, 100_000: 2} {
		synctest.Test(t, func(t *testing.T) {
			s := startFloodedServer(t, &http.Server{HTTP2: &http.HTTP2Config{MaxReceiveBufferPerConnection: window}}, true)
			var held atomic.Int64
			var flood sync.WaitGroup
			for range 200 {
				flood.Go(func() {
					if took, _ := s.post(strings.Repeat("x", 10_000), nil); took > 0 {
						held.Add(1)
					}
				})
			}
			flood.Wait()
			assert.Equal(t, wantHeld, held.Load())
		})
	}
}
