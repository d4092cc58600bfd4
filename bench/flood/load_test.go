package flood

import (
	"context"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// A load is what the loud tenant does.
type load struct {
	name      string
	callers   int // Each of them retries at once.
	perSecond int // These calls are made whatever comes back.
	bytes     int
	shared    bool // The quiet tenant is on the same connection, which has 100 streams.
	front     front
	// sharedHolds is the policy's refusals.shared.
	sharedHolds int64
}

var loads = []load{
	{name: "silent"},
	{name: "256-retry", callers: 256},
	{name: "64-retry-1MB", callers: 64, bytes: 1_000_000},
	{name: "10000-a-second", perSecond: 10_000},
	{name: "256-retry-shared", callers: 256, shared: true},
	{name: "256-retry-gateway", callers: 256, front: viaGateway},
	{name: "256-retry-gateway-shared-500", callers: 256, front: viaGateway, sharedHolds: 500},
	{name: "64-retry-proxy", callers: 64, front: viaProxy},
	{name: "64-retry-bare-proxy", callers: 64, front: viaBareProxy},
}

func dial(addr string) (*grpc.ClientConn, error) {
	return grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
}

// A client makes one call for a tenant.
type client func(ctx context.Context, tenant string, note *testpb.Note) error

// connect returns a client of the server, or of what is in front of it, until ctx ends.
func (l load) connect(ctx context.Context, addr string) (client, error) {
	if l.front != direct {
		return httpClient(ctx, addr), nil
	}
	conn, err := dial(addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	conn.Connect()
	echo := testpb.NewEchoClient(conn)
	return func(ctx context.Context, tenant string, note *testpb.Note) error {
		_, err := echo.Unary(metadata.AppendToOutgoingContext(ctx, "authorization", tenant), note)
		return err
	}, nil
}

// send goes on until ctx ends.
func (l load) send(ctx context.Context, c client) {
	note := &testpb.Note{Text: strings.Repeat("x", l.bytes)}
	call := func(int) { _ = c(ctx, "loud", note) }
	var callers sync.WaitGroup
	for i := range l.callers {
		callers.Go(func() {
			for ctx.Err() == nil {
				call(i)
			}
		})
	}
	pace(ctx, l.perSecond, l.perSecond*3600, call)
	callers.Wait()
}

// pace starts n calls on time, however long each takes, and waits for them. Those of one millisecond go together.
func pace(ctx context.Context, perSecond, n int, call func(i int)) {
	var calls sync.WaitGroup
	start := time.Now()
	for i := 0; i < n && ctx.Err() == nil; i++ {
		due := time.Duration(i) * time.Second / time.Duration(perSecond)
		time.Sleep(due.Truncate(time.Millisecond) - time.Since(start))
		calls.Go(func() { call(i) })
	}
	calls.Wait()
}
