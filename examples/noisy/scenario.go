package main

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit"
	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A scenario is a server and the load on it.
type scenario struct {
	capacity capacity
	budget   int // calls a second, for each tenant
	tenants  []tenant
	duration time.Duration // of one phase

	listen      func(context.Context) (net.Listener, error)
	dialOptions []grpc.DialOption
}

type tenant struct {
	name string
	rate int // calls a second
}

func (t tenant) token() string { return t.name + "-token" }

// newScenario sizes the server so that it could serve every tenant's whole
// budget, and queue them all if they came at once. So with the limiter no call
// should fail, even on a machine that stalls.
func newScenario() scenario {
	const budget = 50
	return scenario{
		capacity: capacity{workers: 8, serviceTime: 25 * time.Millisecond, queue: 200},
		budget:   budget,
		tenants:  []tenant{{"noisy", 10 * budget}, {"acme", 25}, {"globex", 20}, {"initech", 15}},
		duration: 7 * time.Second,
		listen: func(ctx context.Context) (net.Listener, error) {
			return new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		},
	}
}

func (s scenario) isQuiet(t tenant) bool { return t.rate <= s.budget }

// playLimited is play with a limiter in front of the handler.
func (s scenario) playLimited(ctx context.Context, progress io.Writer) (results, error) {
	policies, err := policy.NewSet(policy.Config{Default: policy.Policy{Budget: policy.PerSecond(int64(s.budget))}})
	if err != nil {
		return nil, err
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		return nil, err
	}
	defer limiter.Close()
	return s.play(ctx, progress, limiter.UnaryServerInterceptor())
}

// play sends the tenants' load to a new server, and waits for every reply.
func (s scenario) play(ctx context.Context, progress io.Writer, interceptors ...grpc.UnaryServerInterceptor) (results, error) {
	listener, err := s.listen(ctx)
	if err != nil {
		return nil, err
	}
	server := newServer(s.capacity, s.tenants, interceptors...)
	go func() { _ = server.Serve(listener) }() // a failure shows as failed calls
	defer server.Stop()

	clients := make([]client, len(s.tenants))
	for i, t := range s.tenants {
		conn, err := dial(listener.Addr(), s.dialOptions)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		clients[i] = client{tenant: t, search: shopv1.NewSearchClient(conn), seed: uint64(i)}
	}

	board := newScoreboard()
	var sending sync.WaitGroup
	for _, c := range clients {
		sending.Go(func() { c.send(ctx, s.duration, board) })
	}
	printProgress(ctx, progress, s.duration, board)
	sending.Wait()
	return board.snapshot(), context.Cause(ctx)
}
