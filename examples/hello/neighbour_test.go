package main

import (
	"context"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
)

// A database serves each call on one of its connections. acme's rows are locked, so its calls keep theirs.
type database struct {
	shopv1.UnimplementedSearchServer

	connections chan struct{}
	// arrived gets a value for each call of acme's that reaches the handler.
	arrived chan struct{}
}

func (d *database) Query(ctx context.Context, _ *shopv1.QueryRequest) (*shopv1.QueryResponse, error) {
	tenant, _ := tenantlimit.TenantFromContext(ctx)
	locked := tenant == "acme"
	if locked {
		d.arrived <- struct{}{}
	}
	select {
	case d.connections <- struct{}{}:
		defer func() { <-d.connections }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if locked {
		<-ctx.Done()
	}
	return &shopv1.QueryResponse{}, ctx.Err()
}

// connect returns a function that makes a call with the token, on a connection of its own.
func connect(t *testing.T, address net.Addr, token string) func(context.Context) error {
	conn, err := grpc.NewClient("passthrough:///"+address.String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, conn.Close()) })
	return func(ctx context.Context) error {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
		_, err := shopv1.NewSearchClient(conn).Query(ctx, &shopv1.QueryRequest{})
		return err
	}
}

func TestABlockedTenantWithinItsBudgetLeavesRoomForTheRest(t *testing.T) {
	const poolSize, blockedCalls = 16, 100
	db := &database{connections: make(chan struct{}, poolSize), arrived: make(chan struct{}, blockedCalls)}
	server := newServer()
	shopv1.RegisterSearchServer(server, db)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	acme, globex := connect(t, listener.Addr(), "acme-token"), connect(t, listener.Addr(), "globex-token")

	var calls sync.WaitGroup
	defer calls.Wait()
	// The deadline only keeps a failure from hanging.
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	require.NoError(t, globex(ctx))

	failures := make(chan error, blockedCalls)
	for range blockedCalls {
		calls.Go(func() { failures <- acme(ctx) })
	}
	// Each of acme's calls either blocks in the handler or is refused.
	for range blockedCalls {
		select {
		case <-db.arrived:
		case err := <-failures:
			refusal, _ := tenantlimit.FromError(err)
			require.Equal(t, tenantlimit.ReasonCapacity, refusal.Reason, err)
		}
	}

	for range 50 {
		require.NoError(t, globex(ctx))
	}
	assert.NotEmpty(t, db.connections, "acme's calls are still blocked")
}
