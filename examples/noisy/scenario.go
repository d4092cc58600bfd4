package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit/examples/internal/redisflag"
	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
)

// A scenario is some servers and the load on them.
type scenario struct {
	capacity capacity
	// patience is how long a caller waits, beyond the time that its call's work takes.
	patience time.Duration
	// budget is the calls a second that each tenant is allowed.
	budget  int
	tenants []tenant
	// duration is the length of one phase.
	duration time.Duration
	nodes    int
	redis    redisflag.Flags

	listen      func(context.Context) (net.Listener, error)
	dialOptions []grpc.DialOption
}

type tenant struct {
	name string
	// rate is the calls a second that the tenant sends.
	rate int
	// callers, in place of a rate, each send a call as soon as their last has come back.
	callers int
	// serviceTime is how long each of its calls takes. Zero means the server's usual.
	serviceTime time.Duration
	// locked makes each of its calls keep a worker until the phase is over, as if it waited for a locked row.
	locked bool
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
		tenants:  []tenant{{name: "noisy", rate: 10 * budget}, {name: "acme", rate: 25}, {name: "globex", rate: 20}, {name: "initech", rate: 15}},
		// This is far above the longest wait in the queue. It only keeps the run from hanging.
		patience: 5 * time.Second,
		duration: 7 * time.Second,
		nodes:    1,
		listen: func(ctx context.Context) (net.Listener, error) {
			return new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		},
	}
}

func (s scenario) isQuiet(t tenant) bool { return t.rate <= s.budget }

const maxNodes = 64

func (s scenario) validate() error {
	switch {
	case s.duration < time.Second:
		return fmt.Errorf("-duration must be at least 1s, not %v", s.duration)
	case s.nodes < 1 || s.nodes > maxNodes:
		return fmt.Errorf("-nodes must be from 1 to %d, not %d", maxNodes, s.nodes)
	}
	return nil
}

// play sends the tenants' load to new servers, and waits for every reply. It
// takes a limiter for each node, or none.
func (s scenario) play(ctx context.Context, progress io.Writer, limiters ...grpc.UnaryServerInterceptor) (results, error) {
	// The lock outlasts the patience of the last caller that it could hold up.
	lockTime := s.duration + s.patience + s.capacity.serviceTime
	clients := make([]client, len(s.tenants))
	for i, t := range s.tenants {
		clients[i] = client{tenant: t, seed: uint64(i), timeout: s.patience + cmp.Or(t.serviceTime, s.capacity.serviceTime)}
		if t.locked {
			clients[i].timeout += lockTime
		}
	}

	backend := newSearch(s.capacity, time.Now().Add(lockTime))
	for node := range s.nodes {
		listener, err := s.listen(ctx)
		if err != nil {
			return nil, err
		}
		var interceptors []grpc.UnaryServerInterceptor
		if len(limiters) > 0 {
			interceptors = append(interceptors, limiters[node])
		}
		server := newServer(backend, s.tenants, interceptors...)
		// A failure to serve shows as failed calls.
		go func() { _ = server.Serve(listener) }()
		defer server.Stop()

		for i := range clients {
			conn, err := dial(listener.Addr(), s.dialOptions)
			if err != nil {
				return nil, err
			}
			defer conn.Close()
			clients[i].nodes = append(clients[i].nodes, shopv1.NewSearchClient(conn))
		}
	}

	board := newScoreboard()
	var sending sync.WaitGroup
	for _, c := range clients {
		if c.tenant.rate > 0 {
			sending.Go(func() { c.send(ctx, s.duration, board) })
		}
		for range c.tenant.callers {
			sending.Go(func() { c.retry(ctx, s.duration, board) })
		}
	}
	printProgress(ctx, progress, s.duration, board)
	sending.Wait()
	return board.snapshot(), context.Cause(ctx)
}
