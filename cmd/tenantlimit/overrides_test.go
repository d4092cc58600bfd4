package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// A grpcNode is one of a fleet, with a gRPC server and its admin routes.
type grpcNode struct {
	shell
	limiter *harness.Limiter
	client  testpb.EchoClient
}

func startGRPCNode(t *testing.T, server *redistest.Server) grpcNode {
	sh, l := startNode(t, server)
	l.Replace(`
default:
  limit: 100000
  window: 1h
  rules:
    - {name: exports, methods: /a.B/Export, concurrency: 5, fleet: true}`)
	return grpcNode{sh, l, harness.Serve(t, l.Limiter).Client()}
}

// tried is how many streams openAtOnce tries to open.
const tried = 6

// openAtOnce returns how many streams the tenant can have open together. It ends them before it returns.
func (n grpcNode) openAtOnce(tenant string) int {
	var open []testpb.Echo_ChatClient
	for range tried {
		stream, err := n.client.Chat(harness.As(n.t, tenant))
		require.NoError(n.t, err)
		_ = stream.Send(&testpb.Note{Text: "x"}) // The status comes with the reply.
		if _, err := stream.Recv(); err != nil {
			require.Equal(n.t, codes.ResourceExhausted, status.Code(err), err)
			break
		}
		open = append(open, stream)
	}
	for _, stream := range open {
		require.NoError(n.t, stream.CloseSend())
		require.NoError(n.t, harness.Drain(stream).Err)
	}
	return len(open)
}

func (n grpcNode) awaitOverrides(count int) {
	n.t.Helper()
	redistest.Await(n.t, "the node has the change", func() bool { return len(n.limiter.Set.Overrides()) == count })
}

func (s shell) set(code int, args string) string {
	s.t.Helper()
	return s.run(code, strings.Fields("set --for 1h --reason backfill "+args)...)
}

func TestACapReachesEveryNode(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := startGRPCNode(t, server), startGRPCNode(t, server)

	assert.Regexp(t, `^acme: 4 in flight per node until .* \[whole fleet\]\n.*already in flight`, a.set(0, "acme --concurrency 4"))
	b.awaitOverrides(1)
	for _, n := range []grpcNode{a, b, startGRPCNode(t, server)} {
		assert.Equal(t, 4, n.openAtOnce("acme"))
		assert.Equal(t, tried, n.openAtOnce("globex"))
	}

	b.set(0, "acme --block")
	a.awaitOverrides(2)
	assert.Zero(t, a.openAtOnce("acme"))
	assert.Regexp(t, `(?s)blocked until.*4 in flight per node until.*concurrency +4 in flight +override`, a.run(0, "get", "acme"))
	a.run(0, "clear", "acme", "--rule", "main")
	assert.Equal(t, 4, a.openAtOnce("acme"))

	assert.Contains(t, a.set(0, "acme --limit 5000 --concurrency 2"), "limit 5000 and 2 in flight per node")
	assert.Equal(t, 2, a.openAtOnce("acme"))
	assert.NotContains(t, b.run(0, "clear", "acme"), "still has")
	a.awaitOverrides(0)
	assert.Equal(t, tried, a.openAtOnce("acme"))
}

func TestACapOnAFleetsRuleHoldsAcrossTheFleet(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := startGRPCNode(t, server), startGRPCNode(t, server)
	a.set(0, "acme --rule exports --concurrency 1")
	b.awaitOverrides(1)

	export := tenantlimit.Call{Tenant: "acme", Method: "/a.B/Export"}
	d, release, err := a.limiter.Admit(t.Context(), export)
	require.NoError(t, err)
	require.True(t, d.Allowed)
	assert.Zero(t, b.limiter.Offer(1, export))
	release()
	assert.Equal(t, 1, b.limiter.Offer(1, export))
}

func TestThisNodeOutlastsAnOutageOfRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := startGRPCNode(t, server), startGRPCNode(t, server)
	a.set(0, "acme --concurrency 4")
	b.awaitOverrides(1)

	server.Kill()
	assert.Contains(t, a.set(1, "acme --concurrency 1"), "--this-node")
	assert.Regexp(t, `\(this node only\) until .* \[this node\]`, a.set(0, "acme --concurrency 1 --this-node"))
	a.set(0, "flood --block --this-node")
	assert.Zero(t, a.openAtOnce("flood"))
	a.set(0, "brief --block --this-node")
	assert.Contains(t, a.run(1, "clear", "brief"), "--this-node is cleared")

	server.Start()
	late := startGRPCNode(t, server)
	late.awaitOverrides(1)
	redistest.Await(t, "the node reaches Redis again", func() bool {
		var out strings.Builder
		args := strings.Fields("set acme --concurrency 3 --for 1h --reason backfill")
		run(t.Context(), args, func(name string) string { return a.env[name] }, &out, &out)
		return strings.Contains(out.String(), "takes precedence here")
	})
	redistest.Await(t, "the fleet has its own cap", func() bool { return late.openAtOnce("acme") == 3 })
	assert.Equal(t, tried, late.openAtOnce("flood"))
	assert.Equal(t, 1, a.openAtOnce("acme"))
	assert.Regexp(t, `(?s)1 in flight per node \(this node only\).*1 in force, for the whole fleet.\n2 for this node only`, a.run(0, "overrides"))
	assert.Contains(t, a.run(0, "get", "flood"), "blocked (this node only)")

	assert.Contains(t, a.run(0, "clear", "acme", "--this-node"), "The fleet's override applies here")
	assert.Equal(t, 3, a.openAtOnce("acme"))
	assert.Contains(t, a.run(0, "clear", "flood"), "override cleared")
	assert.Equal(t, tried, a.openAtOnce("flood"))
}

func TestThisNodeAsksNothingOfRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := startGRPCNode(t, server)
	// A request to a frozen Redis would time out, and leave the store failing.
	server.Freeze()
	defer server.Thaw()
	n.set(0, "acme --limit 5 --concurrency 1 --this-node")
	assert.Len(t, n.limiter.Set.Overrides(), 2)
	n.run(0, "clear", "acme", "--this-node")
	assert.Empty(t, n.limiter.Set.Overrides())
	assert.NoError(t, n.limiter.StoreStatus().Err)
}

func TestAMistakeInACapChangesNothing(t *testing.T) {
	sh, l := connect(t)
	for args, want := range map[string]string{
		"--concurrency 0":                        "block the tenant",
		"--concurrency -1":                       "out of range",
		"--limit 9 --concurrency 2000000000":     "out of range",
		"--concurrency 2 --rule missing":         "not one of the tenant's rules",
		"--concurrency 2 --rule r --key user=an": "cannot come with a concurrency",
		"--limit 2 --rule concurrency":           "is a cap",
	} {
		assert.Contains(t, sh.set(1, "acme "+args), want)
	}
	assert.Empty(t, l.Set.Overrides())
}
