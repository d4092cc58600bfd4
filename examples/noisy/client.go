package main

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
)

// A client is one tenant, with a connection of its own to each node.
type client struct {
	tenant tenant
	// The nodes are called in turn.
	nodes []shopv1.SearchClient
	// seed makes every phase send at the same moments.
	seed    uint64
	timeout time.Duration
}

func dial(addr net.Addr, opts []grpc.DialOption) (*grpc.ClientConn, error) {
	plaintext := grpc.WithTransportCredentials(insecure.NewCredentials())
	return grpc.NewClient("passthrough:///"+addr.String(), append([]grpc.DialOption{plaintext}, opts...)...)
}

// send is an open loop: each call goes out when it is due, whether or not the
// earlier ones have come back, and is timed from then. A loop that waited for
// replies would ease off just when the server is in trouble, and hide the harm.
func (c client) send(ctx context.Context, duration time.Duration, board *scoreboard) {
	interval := time.Second / time.Duration(c.tenant.rate)
	// In lockstep, one tenant would always be first to a free place in the queue.
	jitter := rand.New(rand.NewPCG(c.seed, 0))

	var calls sync.WaitGroup
	defer calls.Wait()
	start := time.Now()
	for i := range duration / interval {
		due := start.Add(i*interval + time.Duration(jitter.Int64N(int64(interval))))
		if sleepUntil(ctx, due) != nil {
			return
		}
		calls.Go(func() { c.call(ctx, c.nodes[int(i)%len(c.nodes)], due, board) })
	}
}

// retry is one caller with no backoff.
func (c client) retry(ctx context.Context, duration time.Duration, board *scoreboard) {
	for start := time.Now(); time.Since(start) < duration && ctx.Err() == nil; {
		c.call(ctx, c.nodes[0], time.Now(), board)
	}
}

func (c client) call(ctx context.Context, node shopv1.SearchClient, due time.Time, board *scoreboard) {
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+c.tenant.token())
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	_, err := node.Query(ctx, &shopv1.QueryRequest{})
	board.record(c.tenant.name, time.Since(due), err)
}

func sleepUntil(ctx context.Context, t time.Time) error {
	select {
	case <-time.After(time.Until(t)):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
