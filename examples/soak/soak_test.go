//go:build soak

package soak

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.uber.org/goleak"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

var length = flag.Duration("length", 4*time.Minute, "how long each run lasts: three minutes or more, for memory to level off")

var strict = flag.Bool("strict", false, "fail if a run misses a target that depends on the machine's speed")

// expect reports a missed target. A stall of the machine can cause a miss, so only -strict fails it.
func expect(t *testing.T, met bool, target string, args ...any) {
	t.Helper()
	if met {
		return
	}
	t.Logf("MISSED its target: %s", fmt.Sprintf(target, args...))
	if *strict {
		t.Fail()
	}
}

const memoryCap = 512 << 20

// Reloads change only the tenants reloaded-N, so the others' budgets hold throughout.
const (
	window      = 2 * time.Second
	floodLimit  = 400
	uploadLimit = 100
	inFlightCap = 4
)

func policyText(version int) []byte {
	return fmt.Appendf(nil, `
capacity: {concurrency: %[8]s}
default: {limit: 50, window: %[1]v, concurrency: 8, rules: [{name: each, per: method, limit: 40, window: %[1]v}]}
tenants:
  flood: {limit: %[2]d, concurrency: unlimited, rules: [{name: each, disabled: true}]}
  steady: {limit: 1000, rules: [{name: each, limit: 1000}]}
  uploader: {unlimited: true, messages: {limit: %[3]d, window: %[1]v}}
  hog: {unlimited: true, concurrency: %[4]d}
  reloaded-%[5]d: {limit: %[6]d, window: %[7]dms}
`, window, floodLimit, uploadLimit, inFlightCap, version%3, version%60, 500+version%5*1000, []string{"64", "200"}[version%2])
}

// A node is one server, and a client of it.
type node struct {
	*tenantlimit.Limiter
	client testpb.EchoClient
	// overrides is nil with the memory store.
	overrides admin.SharedOverrides
	metrics   sdkmetric.Reader
}

func startNode(t *testing.T, policyPath string, client *redis.Client, w *recorder, opts ...redisstore.Option) *node {
	policies, err := policyfile.Watch(t.Context(), policyPath)
	require.NoError(t, err)
	n := &node{metrics: sdkmetric.NewManualReader()}
	options := []tenantlimit.Option{
		tenantlimit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(n.metrics))),
		tenantlimit.WithDecisionFunc(w.noteFault),
	}
	if client != nil {
		counters, err := redisstore.New(client, opts...)
		require.NoError(t, err)
		overrides, err := redisoverrides.New(client, policies)
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, errors.Join(overrides.Close(), counters.Close())) })
		n.overrides, options = overrides, append(options, tenantlimit.WithStore(counters))
	}
	n.Limiter, err = tenantlimit.New(policies, options...)
	require.NoError(t, err)
	console, err := admin.New(n.Limiter, func(*http.Request, admin.Access) (string, error) { return "", admin.ErrForbidden })
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, errors.Join(console.Close(), n.Close())) })

	server := harness.Serve(t, n.Limiter)
	server.Before = w.handler()
	n.client = server.Client()
	return n
}

// fillPeaks shows a node as many tenants as it keeps peaks for. Until it has that many, each new tenant
// takes more memory, which would look like a leak for as long as the traffic took to reach the bound.
func (n *node) fillPeaks(t *testing.T) {
	const tenants, callers = 100_000, 20
	var calling sync.WaitGroup
	for caller := range callers {
		calling.Go(func() {
			for i := caller; i < tenants; i += callers {
				_, release, _ := n.Admit(t.Context(), tenantlimit.Call{Tenant: fmt.Sprint("early-", i), Method: "/early"})
				release()
			}
		})
	}
	calling.Wait()
}

func TestMain(m *testing.M) {
	flag.Parse()
	if *relayTo != "" {
		if err := relay(*relayTo); err != nil {
			log.Fatal(err)
		}
		return
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	debug.SetMemoryLimit(memoryCap)
	goleak.VerifyTestMain(m)
}

func TestSoak(t *testing.T) {
	t.Run("memory", func(t *testing.T) { soak(t, nil) })
	t.Run("redis", func(t *testing.T) { soak(t, redistest.Start(t, "maxmemory 256mb")) })
}

func soak(t *testing.T, server *redistest.Server) {
	path, w := filepath.Join(t.TempDir(), "limits.yaml"), newRecorder(t)
	require.NoError(t, os.WriteFile(path, policyText(0), 0o600))
	var nodes []*node
	var network *redistest.Proxy
	if server == nil {
		nodes = []*node{startNode(t, path, nil, w)}
	} else {
		var throughProxy *redis.Client
		network, throughProxy = server.Proxy()
		nodes = []*node{startNode(t, path, throughProxy, w), startNode(t, path, server.Client(), w, redisstore.WithLeases())}
	}

	for _, n := range nodes {
		n.fillPeaks(t)
	}

	ctx, stop := context.WithTimeout(t.Context(), *length)
	defer stop()
	var running sync.WaitGroup
	startTraffic(ctx, &running, nodes, w)
	running.Go(func() { reload(ctx, t, path) })
	running.Go(func() { override(ctx, nodes) })
	var heaps []uint64
	running.Go(func() {
		every(ctx, 5*time.Second, func(int) {
			runtime.GC()
			var m runtime.MemStats
			runtime.ReadMemStats(&m)
			heaps = append(heaps, m.HeapAlloc)
			if !assert.Less(t, m.HeapAlloc, uint64(memoryCap)) {
				stop()
			}
			assert.Less(t, runtime.NumGoroutine(), 500)
			assert.NotEmpty(t, harness.Collect(t, nodes[0].metrics, "ratelimit.decisions"))
		})
	})
	if server != nil {
		breakRedis(ctx, server, network, w)
	}
	running.Wait()

	w.check()
	for _, n := range nodes {
		redistest.Await(t, "no place under a concurrency cap is held", func() bool {
			usage, _ := n.Usage(t.Context(), tenantlimit.Call{Tenant: "hog"})
			return usage.Budgets[len(usage.Budgets)-1].Remaining == inFlightCap
		})
		health := n.Policies().Health()
		assert.Greater(t, min(health.Reloads, health.Failures), int64(5))
	}
	// The admin handler remembers a tenant for 70 s, so the first half is left out.
	third, fourth := slices.Max(heaps[len(heaps)/2:len(heaps)*3/4]), slices.Max(heaps[len(heaps)*3/4:])
	t.Logf("the heap peaked at %d KB in the third quarter and %d KB in the fourth", third>>10, fourth>>10)
	assert.Less(t, fourth, third+third/10+1<<20, "memory is not flat")
}
