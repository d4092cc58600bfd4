package pace_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/pace"
)

const unaryPath = "/test.v1.Echo/Unary"

// A handler and a sender are the two ends of a call that carries a text.
type (
	handler func(ctx context.Context, text string) error
	sender  func(ctx context.Context, text string) error
)

// A transport starts a server in the bubble, and returns a way to make clients of it, as the tenant acme.
type transport func(t *testing.T, l *harness.Limiter, handle handler, delay func()) func(*pace.Pacer) sender

var transports = map[string]transport{"grpc": overGRPC, "gateway": overGateway, "httplimit": overHTTP}

func noDelay() {}

func pacedClient(server *harness.Server, p *pace.Pacer) testpb.EchoClient {
	return server.Client(grpc.WithChainUnaryInterceptor(p.UnaryClientInterceptor()), grpc.WithChainStreamInterceptor(p.StreamClientInterceptor()))
}

func overGRPC(t *testing.T, l *harness.Limiter, handle handler, delay func()) func(*pace.Pacer) sender {
	network := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		delay()
		defer delay()
		return next(tenantlimit.ContextWithTenant(ctx, "acme"), req)
	}
	server := harness.ServeInBubble(t, l.Limiter, grpc.ChainUnaryInterceptor(network))
	server.Before = handle
	return func(p *pace.Pacer) sender {
		client := pacedClient(server, p)
		return func(ctx context.Context, text string) error { return harness.Unary(ctx, client, text).Err }
	}
}

func gatewayTo(t *testing.T, server *harness.Server) http.Handler {
	mux := runtime.NewServeMux(gateway.ServeMuxOption())
	require.NoError(t, testpb.RegisterEchoHandlerClient(t.Context(), mux, server.Client(gateway.DialOptions()...)))
	return mux
}

func overGateway(t *testing.T, l *harness.Limiter, handle handler, delay func()) func(*pace.Pacer) sender {
	server := harness.ServeInBubble(t, l.Limiter)
	server.Before = handle
	return posters(serveHTTP(t, gatewayTo(t, server), delay))
}

func overHTTP(t *testing.T, l *harness.Limiter, handle handler, delay func()) func(*pace.Pacer) sender {
	return posters(serveHTTP(t, httplimit.Middleware(l.Limiter)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		text := strings.TrimSuffix(strings.TrimPrefix(string(body), `{"text":"`), `"}`)
		if d, refused := tenantlimit.FromError(handle(r.Context(), text)); refused {
			httplimit.Refuse(w, l.Limiter, d)
		}
	})), delay))
}

// serveHTTP serves on a pipe, and returns a transport that reaches it at any host.
func serveHTTP(t *testing.T, h http.Handler, delay func()) http.RoundTripper {
	listener := &pipeListener{accepted: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{ReadHeaderTimeout: time.Hour, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		delay()
		defer delay()
		r.Header.Set("Authorization", "acme")
		h.ServeHTTP(w, r.WithContext(tenantlimit.ContextWithTenant(r.Context(), "acme")))
	})}
	go func() { _ = server.Serve(listener) }()
	next := &http.Transport{MaxIdleConnsPerHost: 256, DialContext: listener.dial}
	t.Cleanup(func() {
		next.CloseIdleConnections()
		assert.NoError(t, server.Close())
	})
	return next
}

// A pipeListener connects by net.Pipe. A bufconn can apply a deadline after it has
// been cleared, which makes net/http cancel the connection's next request.
type pipeListener struct {
	accepted chan net.Conn
	closed   chan struct{}
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.accepted <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	close(l.closed) // An http.Server closes its listener once.
	return nil
}

func (*pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }

func posters(next http.RoundTripper) func(*pace.Pacer) sender {
	return func(p *pace.Pacer) sender {
		paced := p.Transport(next)
		return func(ctx context.Context, text string) error {
			return post(ctx, paced, unaryPath, strings.NewReader(`{"text":"`+text+`"}`))
		}
	}
}

// post returns an error that has the status and the body, unless the status is 200.
func post(ctx context.Context, via http.RoundTripper, path string, body io.Reader) error {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://api.test"+path, body)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Transport: via}).Do(r)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, text)
	}
	return err
}

func refusals(l *harness.Limiter) (n int64) {
	for labels, count := range l.Metric("ratelimit.decisions") {
		if strings.Contains(labels, "denied") {
			n += count
		}
	}
	return n
}

// A batch is a number of calls, which workers share. The workers are split among the pacers.
type batch struct {
	policy                 string
	options                []tenantlimit.Option
	calls, workers, pacers int
	// work and latency are means. The latency is of each way.
	work, latency time.Duration
	// change replaces the policy after changeAt.
	change   string
	changeAt time.Duration
}

// run checks that each call was handled once, and returns the time taken and the number of refusals.
func (b batch) run(t *testing.T, over transport) (took time.Duration, refused int64) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	sleepAbout := func(mean time.Duration) {
		mu.Lock()
		factor := 0.5 + random.Float64()
		mu.Unlock()
		time.Sleep(time.Duration(factor * float64(mean)))
	}
	handled := map[string]int{}
	l := harness.New(t, b.policy, b.options...)
	connect := over(t, l, func(_ context.Context, text string) error {
		sleepAbout(b.work)
		mu.Lock()
		defer mu.Unlock()
		handled[text]++
		return nil
	}, func() { sleepAbout(b.latency) })

	start := time.Now()
	var next atomic.Int64
	var workers sync.WaitGroup
	pacers := max(b.pacers, 1)
	for range pacers {
		send := connect(pace.New())
		for range b.workers / pacers {
			workers.Go(func() {
				for n := next.Add(1); n <= int64(b.calls); n = next.Add(1) {
					if !assert.NoError(t, send(t.Context(), fmt.Sprint(n))) {
						return
					}
				}
			})
		}
	}
	if b.change != "" {
		time.Sleep(b.changeAt)
		l.Replace(b.change)
	}
	workers.Wait()

	require.Len(t, handled, b.calls)
	for text, times := range handled {
		require.Equal(t, 1, times, "call %s", text)
	}
	return time.Since(start), refusals(l)
}
