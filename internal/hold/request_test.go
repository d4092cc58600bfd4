package hold_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// statedBytes is what the manual says that one tenant's held calls may keep.
const statedBytes = 96 << 20

func memoryInUse() int64 {
	runtime.GC()
	runtime.GC() // The second empties the pools of buffers.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc + stats.StackInuse)
}

// keepFlooding uses up each second's free refusals, with calls whose deadlines are too near for a hold.
func keepFlooding(n node) {
	client(func(ctx context.Context, tenant string) bool {
		time.Sleep(time.Millisecond)
		permit, _ := n.Acquire(ctx, tenantlimit.Call{Tenant: tenant})
		defer permit.Release()
		ctx, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		return permit.Hold(ctx, nil).Allowed
	}).flood(n.t, "loud", 2)
}

// fill fails after maxUnheld unheld calls in a row, which is far more than a tenant's free refusals.
const maxUnheld = 1000

// fill adds calls one at a time until the tenant is past its bound and is let go. It returns how many were held.
func fill(n node, c client, measure func()) (held int64) {
	keepFlooding(n)
	unheld := 0
	for n.waiting() == held {
		var answered atomic.Bool
		go func() {
			c(n.t.Context(), "loud")
			answered.Store(true)
		}()
		n.await("a hold or an answer", func() bool { return n.everHeld() > held || answered.Load() })
		if n.everHeld() > held {
			held++
			unheld = 0
			measure()
		} else {
			unheld++
			require.Less(n.t, unheld, maxUnheld, "no call is being held")
		}
	}
	return held
}

// keepsRequests is an interceptor that needs the request afterwards, as one that logs it does.
var keepsRequests = grpc.UnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	defer runtime.KeepAlive(req)
	return next(ctx, req)
})

// decoded is a client that keeps a request as a server would have decoded it.
func decoded(n node, m proto.Message) client {
	wire, err := proto.Marshal(m)
	require.NoError(n.t, err)
	return func(ctx context.Context, tenant string) bool {
		req := m.ProtoReflect().New().Interface()
		assert.NoError(n.t, proto.Unmarshal(wire, req))
		permit, _ := n.Acquire(ctx, tenantlimit.Call{Tenant: tenant})
		defer permit.Release()
		defer runtime.KeepAlive(req)
		return permit.Hold(ctx, req).Allowed
	}
}

func TestHeldCallsStayWithinTheirStatedBytes(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves hundreds of megabytes")
	}
	large := strings.Repeat("x", 3<<20)
	for name, newClient := range map[string]func(node) client{
		"unary calls": func(n node) client { return caller(dial(n.t, n.serveGRPC("tcp", keepsRequests)), large) },
		"server streams": func(n node) client {
			echo := testpb.NewEchoClient(dial(n.t, n.serveGRPC("tcp"), grpc.WithDisableRetry()))
			return func(ctx context.Context, tenant string) bool {
				stream, err := echo.Download(as(ctx, tenant), &testpb.Note{Text: large})
				if err == nil {
					_, err = stream.Recv()
				}
				return err == nil
			}
		},
		"headers": func(n node) client {
			call := caller(dial(n.t, n.serveGRPC("tcp")), "")
			return func(ctx context.Context, tenant string) bool {
				return call(metadata.AppendToOutgoingContext(ctx, "padding", large), tenant)
			}
		},
		"empty messages": func(n node) client {
			list := &structpb.ListValue{Values: make([]*structpb.Value, 50_000)}
			for i := range list.Values {
				list.Values[i] = new(structpb.Value)
			}
			return decoded(n, list)
		},
		"strings that are rounded up": func(n node) client {
			list := new(structpb.ListValue)
			for range 100 {
				list.Values = append(list.Values, structpb.NewStringValue(large[:32<<10+1]))
			}
			return decoded(n, list)
		},
		"many HTTP headers": func(n node) client {
			addr := n.serveHTTP("tcp")
			var headers strings.Builder
			for i := range 60_000 {
				fmt.Fprintf(&headers, "H%d: x\r\n", i)
			}
			return rawClient(addr, "GET / HTTP/1.1\r\nHost: api.test\r\n"+headers.String())
		},
		"long keys": func(n node) client {
			return decoded(n, &structpb.Struct{Fields: map[string]*structpb.Value{large: {}}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t, "0", authenticated)
			c := newClient(n)
			c(t.Context(), "loud") // The connection's own buffers grow with its first call.
			before, peak := memoryInUse(), int64(0)
			held := fill(n, c, func() { peak = max(peak, memoryInUse()-before) })
			t.Logf("%d calls kept %d MB", held, peak>>20)
			assert.Greater(t, held, int64(5))
			assert.LessOrEqual(t, peak, int64(statedBytes))
		})
	}
}

func TestHeldClientStreamsWithFullWindowsStayWithinTheirStatedBytes(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves hundreds of megabytes")
	}
	// This is as far as grpc-go grows a window.
	const window, chunk = 16 << 20, 32 << 10
	n := newNode(t, "0", authenticated)
	addr := n.serveGRPC("tcp", grpc.InitialWindowSize(window), grpc.InitialConnWindowSize(window))
	echo := testpb.NewEchoClient(dial(t, addr, grpc.WithDisableRetry()))
	note := &testpb.Note{Text: strings.Repeat("x", chunk-16)}
	var sending atomic.Int64
	upload := func(ctx context.Context, tenant string) bool {
		sending.Add(1)
		stream, err := echo.Upload(as(ctx, tenant))
		for sent := 0; err == nil && sent < window; sent += chunk {
			err = stream.Send(note)
		}
		sending.Add(-1)
		return stream != nil && stream.RecvMsg(new(testpb.Note)) == nil
	}

	before, peak := memoryInUse(), int64(0)
	held := fill(n, upload, func() {
		n.await("a full window", func() bool { return sending.Load() == 0 })
		peak = max(peak, memoryInUse()-before)
	})
	t.Logf("%d streams kept %d MB", held, peak>>20)
	assert.Greater(t, peak, int64(statedBytes/2), "the windows were filled")
	assert.LessOrEqual(t, peak, int64(statedBytes))
}
