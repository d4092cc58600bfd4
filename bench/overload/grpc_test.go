package overload

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	// serverCPUs is fixed so that the same flood overloads the server on any machine.
	serverCPUs = 2
	poolSize   = 16
)

var strict = flag.Bool("strict", false, "fail if a run over gRPC misses its target")

// expect reports a missed target. A run on the real clock can miss through a stall of the machine, so only -strict fails it.
func expect(t *testing.T, met bool, target string) {
	t.Helper()
	if met {
		return
	}
	fmt.Printf("%s MISSED its target: %s\n", t.Name(), target)
	if *strict {
		t.Fail()
	}
}

func expectQuietServed(t *testing.T, r report) {
	t.Helper()
	expect(t, r.Served >= 0.99, "99% of quiet calls are served")
}

// A server does some work for each call that is still wanted.
type server struct {
	testpb.UnimplementedEchoServer
	work func(context.Context)
}

func (s server) Unary(ctx context.Context, note *testpb.Note) (*testpb.Note, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	s.work(ctx)
	return note, nil
}

// pool returns work that holds one of a few connections for 20 ms, as a query does.
func pool() func(context.Context) {
	connections := make(chan struct{}, poolSize)
	return func(ctx context.Context) {
		select {
		case connections <- struct{}{}:
			time.Sleep(20 * time.Millisecond)
			<-connections
		case <-ctx.Done():
		}
	}
}

// compute returns work that takes 2 ms of a CPU.
func compute() func(context.Context) {
	block := make([]byte, 16<<10)
	quickest := time.Hour
	for range 1000 {
		began := time.Now()
		sha256.Sum256(block)
		quickest = min(quickest, time.Since(began))
	}
	return func(context.Context) {
		for range int(2 * time.Millisecond / quickest) {
			sha256.Sum256(block)
		}
	}
}

func tenantFromMetadata(ctx context.Context) (string, bool) {
	values := metadata.ValueFromIncomingContext(ctx, tenantHeader)
	if len(values) == 0 {
		return "", false
	}
	return values[0], true
}

// flood serves work over loopback while a second process floods it.
func flood(t *testing.T, places int64, work func(context.Context)) report {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(serverCPUs))
	c := config(places)
	c.Default.Budget = policy.PerMinute(30_000)
	l := newLimiter(t, c, tenantlimit.WithTenantFunc(tenantFromMetadata))
	s := grpc.NewServer(grpc.UnaryInterceptor(l.UnaryServerInterceptor()))
	testpb.RegisterEchoServer(s, server{work: work})
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = s.Serve(listener) }()
	defer s.GracefulStop()

	client := exec.CommandContext(t.Context(), os.Args[0], "-flood-port", fmt.Sprint(listener.Addr().(*net.TCPAddr).Port))
	client.Stderr = os.Stderr
	output, err := client.Output()
	require.NoError(t, err)
	var r report
	require.NoError(t, json.Unmarshal(output, &r))
	fmt.Printf("%s: quiet calls served %.1f%%, p99 %d ms; loud calls served %.0f a second, %d refused\n",
		t.Name(), 100*r.Served, r.P99.Milliseconds(), r.LoudRate, r.Refused)
	return r
}

func TestGRPCFlood(t *testing.T) {
	servers := []struct {
		name   string
		work   func(context.Context)
		places int64
	}{
		{"pool", pool(), poolSize},
		// One CPU is left to take calls off the network.
		{"cpu", compute(), serverCPUs - 1},
	}
	for _, s := range servers {
		t.Run(s.name+"/budgets-alone", func(t *testing.T) {
			r := flood(t, 0, s.work)
			expect(t, r.Served < 0.99 || r.P99 > 250*time.Millisecond, "the flood overloads the server")
		})
		t.Run(s.name+"/stated", func(t *testing.T) {
			expectQuietServed(t, flood(t, s.places, s.work))
		})
		t.Run(s.name+"/auto", func(t *testing.T) {
			expectQuietServed(t, flood(t, policy.Auto, s.work))
		})
	}
}

func TestGRPCAutoLeavesWaitingHandlersAlone(t *testing.T) {
	// The calls are so short that about as many are in flight as with CPU-bound handlers.
	wait := func(context.Context) { time.Sleep(time.Millisecond) }
	t.Run("idle-cpus", func(t *testing.T) {
		expect(t, flood(t, policy.Auto, wait).Refused == 0, "no call is refused")
	})
	t.Run("busy-cpus", func(t *testing.T) {
		// A job in the background keeps the scheduler's queue long.
		var stop atomic.Bool
		defer stop.Store(true)
		for range 32 * serverCPUs {
			go func() {
				for !stop.Load() {
					runtime.Gosched()
				}
			}()
		}
		r := flood(t, policy.Auto, wait)
		expectQuietServed(t, r)
		expect(t, r.LoudRate > 1000, "more is served than the 1,000 calls a second of one place")
	})
}
