package e2e_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
)

const adminToken = "TENANTLIMIT_TOKEN=a-secret-for-tests"

// noPauseAtExit spares each program the second that the race detector sleeps by default.
const noPauseAtExit = "GORACE=atexit_sleep_ms=0"

// A process is a running examples/server.
type process struct {
	// addrs is keyed by the names in the server's banner.
	addrs map[string]string
	stop  func()
}

func startProcess(t *testing.T, bin, redis string) process {
	const free = "127.0.0.1:0"
	cmd := exec.CommandContext(context.Background(), filepath.Join(bin, "server"),
		"-grpc", free, "-http", free, "-admin", free, "-redis", redis, "-policy", "../server/limits.yaml")
	cmd.Env = []string{noPauseAtExit, adminToken}
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	p := process{addrs: map[string]string{}, stop: sync.OnceFunc(func() {
		assert.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, cmd.Wait())
	})}
	t.Cleanup(p.stop)
	for lines := bufio.NewScanner(stdout); lines.Scan() && lines.Text() != ""; {
		words := strings.Fields(lines.Text())
		p.addrs[words[0]] = words[1]
	}
	require.Contains(t, p.addrs, "admin")
	return p
}

// limit makes a call as acme, and returns the limit that governed it.
func (p process) limit(t *testing.T) string {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+p.addrs["HTTP"]+"/v1/search", http.NoBody)
	require.NoError(t, err)
	req.Header.Set("Authorization", "Bearer acme-token")
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	return resp.Header.Get("X-RateLimit-Limit")
}

func TestAnOverrideGovernsAFleet(t *testing.T) {
	redis, bin := redistest.Start(t), t.TempDir()
	// Built as this test was, the programs find their dependencies in the build cache.
	race := "-race=" + strconv.FormatBool(slow.RaceDetector)
	output, err := exec.CommandContext(t.Context(), "go", "build", race, "-o", bin, "../server", "github.com/tenantlimit/tenantlimit/cmd/tenantlimit").CombinedOutput()
	require.NoError(t, err, "%s", output)
	fleet := []process{startProcess(t, bin, redis.Addr), startProcess(t, bin, redis.Addr)}
	await := func(want string) {
		for _, p := range fleet {
			redistest.Await(t, "the limit is "+want, func() bool { return p.limit(t) == want })
		}
	}
	await("5")

	setLimit := func(end ...string) {
		set := exec.CommandContext(t.Context(), filepath.Join(bin, "tenantlimit"), "set", "acme", "--limit", "9000", "--reason", "launch")
		set.Args = append(set.Args, end...)
		set.Env = []string{noPauseAtExit, adminToken, "TENANTLIMIT_URL=" + fleet[0].addrs["admin"]}
		output, err := set.CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.Contains(t, string(output), "[whole fleet]")
	}
	setLimit("--until", time.Now().Add(time.Hour).Format(time.RFC3339))
	await("9000")

	for i := range fleet {
		fleet[i].stop()
		fleet[i] = startProcess(t, bin, redis.Addr)
		assert.NotEqual(t, "5", fleet[i].limit(t), "the first call after a restart")
	}
	await("9000")

	shortenedAt := time.Now().Truncate(time.Second)
	setLimit("--for", "4s")
	await("5")
	assert.GreaterOrEqual(t, time.Since(shortenedAt), 4*time.Second, "the override ended early")
}
