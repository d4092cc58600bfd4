package main

import (
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
	"github.com/tenantlimit/tenantlimit/internal/testkit/programs"
)

func TestEachTokenGetsItsBudget(t *testing.T) {
	s := start(t, testConfig(t))

	assert.Equal(t, map[int]int{401: 4}, s.search(t, "wrong-token", 4))
	assert.Equal(t, map[int]int{200: 3, 429: 1}, s.search(t, "", 4), "wrong tokens spend nothing")
	assert.Equal(t, map[int]int{200: 5, 429: 2}, s.search(t, "acme-token", 7))
	assert.Equal(t, map[int]int{200: 10, 429: 1}, s.search(t, "globex-token", 11), "the burst")
	assert.Equal(t, map[int]int{200: 20}, s.search(t, "ops-token", 20))
}

func TestRefusalThroughTheGateway(t *testing.T) {
	s := start(t, testConfig(t))
	s.search(t, "acme-token", 5)

	for _, path := range []string{"/v1/search", "/v1/reports/export"} {
		resp := s.get(t, path, "acme-token")
		assert.Equal(t, http.StatusTooManyRequests, resp.code, path)
		assert.Equal(t, "5", resp.header.Get("X-RateLimit-Limit"), path)
		assert.Equal(t, "0", resp.header.Get("X-RateLimit-Remaining"), path)
		assert.Contains(t, resp.body, "RATE_LIMIT_EXCEEDED", path)

		wait, err := strconv.Atoi(resp.header.Get("Retry-After"))
		require.NoError(t, err, path)
		assert.Positive(t, wait, path)
		assert.LessOrEqual(t, wait, 60, path)
	}
}

func TestHealthOutlastsTheBudget(t *testing.T) {
	s := start(t, testConfig(t))
	conn, err := grpc.NewClient(s.grpcAddr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	defer conn.Close()
	s.search(t, "", 3)

	_, err = shopv1.NewSearchClient(conn).Query(t.Context(), &shopv1.QueryRequest{})
	assert.Equal(t, codes.ResourceExhausted, status.Code(err), "gRPC and HTTP share a budget")

	health, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	assert.Equal(t, grpc_health_v1.HealthCheckResponse_SERVING, health.GetStatus())
}

func TestPrintedCommandsWork(t *testing.T) {
	programs.Find(t, "curl", "curl")
	s := start(t, testConfig(t))

	var commands []string
	for line := range strings.Lines(s.banner) {
		if strings.Contains(line, "curl ") {
			commands = append(commands, line)
		}
	}
	want := []string{
		`(?s)^HTTP/1.1 200 .*X-Ratelimit-Remaining: 4\r.*"anvil"`,
		`^200\n200\n200\n200\n429\n429\n$`,
		`(?s)^HTTP/1.1 429 .*Retry-After: \d+\r`,
		`(?s)^HTTP/1.1 200 .*"anvil".*"rocket skates".*"rope"`,
		`(?s)^HTTP/1.1 200 .*X-Ratelimit-Limit: 3\r.*"rope"`,
		`(?s)^HTTP/1.1 200 .*"open": ?true`,
		`(?s)^(.*"\$12.00"[^$]*HTTP 200\n){2}.*"skates"[^$]*user-tokens[^$]*HTTP 200\n[^$]*user-tokens[^$]*HTTP 429\n$`,
		`(?s)"rope".*"for".*"\$12.00"`,
		`ratelimit_outcome="denied".*tenant_id="acme".* 3\n`,
	}
	require.Len(t, commands, len(want))
	for i, command := range commands {
		output, err := exec.CommandContext(t.Context(), "sh", "-c", command).Output()
		require.NoError(t, err, command)
		assert.Regexp(t, want[i], string(output), command)
	}
}

func TestEditingThePolicyTakesEffect(t *testing.T) {
	c := testConfig(t)
	s := start(t, c)
	require.Equal(t, map[int]int{200: 5, 429: 1}, s.search(t, "acme-token", 6))

	require.NoError(t, os.WriteFile(c.policyPath, []byte("default: {limit: 8, window: 1m}\n"), 0o600))

	// Refusals are free, so the first call to pass is the sixth one counted.
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Equal(t, http.StatusOK, s.get(t, "/v1/search", "acme-token").code)
	}, 30*time.Second, 20*time.Millisecond)
	assert.Equal(t, map[int]int{200: 2, 429: 1}, s.search(t, "acme-token", 3))
}

func TestABusyPortStopsTheStart(t *testing.T) {
	c := testConfig(t)
	c.httpAddr = start(t, c).httpAddr
	assert.ErrorContains(t, run(t.Context(), c, io.Discard), "-http: listen")
}

func TestABadPolicyStopsTheStart(t *testing.T) {
	c := testConfig(t)
	require.NoError(t, os.WriteFile(c.policyPath, []byte("default:\n  limit: many\n  window: 1m\n"), 0o600))
	assert.ErrorContains(t, run(t.Context(), c, io.Discard), "limits.yaml:2:")
}

func TestDefaultPolicyPath(t *testing.T) {
	for _, dir := range []string{"../..", "..", "."} {
		t.Run(dir, func(t *testing.T) {
			t.Chdir(dir)
			assert.FileExists(t, defaultPolicyPath())
		})
	}
}

func TestReachable(t *testing.T) {
	assert.Equal(t, "localhost:80", reachable(&net.TCPAddr{IP: net.IPv6unspecified, Port: 80}))
	assert.Equal(t, "[::1]:80", reachable(&net.TCPAddr{IP: net.IPv6loopback, Port: 80}))
}
