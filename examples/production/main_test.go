package main

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
)

func TestTheGuideShowsThisProgram(t *testing.T) {
	guide, err := os.ReadFile("../../docs/guide.md")
	require.NoError(t, err)
	source, err := os.ReadFile("main.go")
	require.NoError(t, err)
	_, program, _ := strings.Cut(string(source), "\n")
	assert.Contains(t, string(guide), "```go\n"+program+"```")
}

func TestTwoNodesShareBudgetsAndOverridesAndFollowTheFile(t *testing.T) {
	redis := redistest.Start(t)
	path := filepath.Join(t.TempDir(), "limits.yaml")
	writePolicy(t, path, "default: {limit: 3, window: 1h}")
	first, second := startNode(t, redis, path), startNode(t, redis, path)

	// A call fails open if a busy machine makes Redis slow, so each step waits for its result.
	redistest.Await(t, "the first node to refuse", func() bool { return refused(first.call(t, "acme")) })
	redistest.Await(t, "the second node to see the usage", func() bool {
		var tenant struct {
			Budgets []struct{ Usage struct{ Used int64 } }
		}
		second.admin(t, http.MethodGet, "tenant?tenant=acme", "", &tenant)
		return tenant.Budgets[0].Usage.Used == 3
	})
	redistest.Await(t, "a stream to be refused", func() bool { return refused(listServices(first.openStream(t, "acme"))) })
	assert.NoError(t, second.call(t, "globex"))

	var reply struct{ Scope string }
	first.admin(t, http.MethodPut, "override?tenant=globex", `{"limit": 0, "for": "1h", "reason": "test"}`, &reply)
	assert.Equal(t, "fleet", reply.Scope)
	redistest.Await(t, "the block to reach the second node", func() bool {
		d, _ := tenantlimit.FromError(second.call(t, "globex"))
		return d.Reason == tenantlimit.ReasonBlocked
	})

	writePolicy(t, path, "default: {limit: 0, window: 1h}")
	redistest.Await(t, "the new file to be in force", func() bool {
		d, _ := tenantlimit.FromError(second.call(t, "acme"))
		return d.Reason == tenantlimit.ReasonBlocked
	})
}

func TestShutdownFinishesCallsAndLosesNoUsageOrMetrics(t *testing.T) {
	redis := redistest.Start(t)
	path := filepath.Join(t.TempDir(), "limits.yaml")
	writePolicy(t, path, "default: {limit: 100, period: month}")
	n := startNode(t, redis, path)

	stream := n.openStream(t, "acme")
	require.NoError(t, listServices(stream))
	require.NoError(t, n.call(t, "acme"))
	const served int64 = 2

	require.NoError(t, n.process.Process.Signal(syscall.SIGTERM))
	require.True(t, n.conn.WaitForStateChange(t.Context(), connectivity.Ready), "the node tells its clients to go elsewhere")

	assert.Equal(t, codes.Unavailable, status.Code(n.call(t, "acme")), "it takes no new call")
	require.NoError(t, listServices(stream), "a call in flight goes on")
	require.NoError(t, stream.CloseSend())
	_, err := stream.Recv()
	require.ErrorIs(t, err, io.EOF)
	require.NoError(t, n.process.Wait())

	assert.Equal(t, served, n.collector.total("ratelimit.decisions"))
	var record struct{ Totals []struct{ Used int64 } }
	startNode(t, redis, path).admin(t, http.MethodGet, "totals", "", &record)
	var recorded int64
	for _, total := range record.Totals {
		recorded += total.Used
	}
	assert.Equal(t, served, recorded)
}

func writePolicy(t *testing.T, path, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
}

func refused(err error) bool {
	_, ok := tenantlimit.FromError(err)
	return ok
}

func as(t *testing.T, tenant string) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+tenant+"-token")
}

func (n *node) call(t *testing.T, tenant string) error {
	_, err := shopv1.NewStatusClient(n.conn).Get(as(t, tenant), &shopv1.GetRequest{})
	return err
}

type reflectionStream = reflectionpb.ServerReflection_ServerReflectionInfoClient

func (n *node) openStream(t *testing.T, tenant string) reflectionStream {
	t.Helper()
	stream, err := reflectionpb.NewServerReflectionClient(n.conn).ServerReflectionInfo(as(t, tenant))
	require.NoError(t, err)
	return stream
}

func listServices(stream reflectionStream) error {
	// If the stream has ended, Recv says why.
	_ = stream.Send(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
	_, err := stream.Recv()
	return err
}

// admin calls an admin route, and decodes its JSON into reply.
func (n *node) admin(t *testing.T, method, route, body string, reply any) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, n.adminURL+route, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Authorization", "Bearer "+adminToken)
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	require.Equal(t, http.StatusOK, resp.StatusCode)
	require.NoError(t, json.NewDecoder(resp.Body).Decode(reply))
}
