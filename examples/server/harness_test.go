package main

import (
	"context"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestMain keeps the tests' metrics away from any collector that the
// environment names.
func TestMain(m *testing.M) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

// testConfig has free ports and its own copy of limits.yaml.
func testConfig(t *testing.T) config {
	t.Helper()
	limits, err := os.ReadFile("limits.yaml")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(path, limits, 0o600))
	return config{grpcAddr: "127.0.0.1:0", httpAddr: "127.0.0.1:0", adminAddr: "127.0.0.1:0", policyPath: path, tokens: maps.Clone(demoTokens)}
}

// A running server is known, as it is to a user, by what it printed.
type running struct {
	banner             string
	grpcAddr, httpAddr string
	// stop returns what run returned.
	stop func() error
}

func start(t *testing.T, c config) running {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	printed, done := make(writes, 1), make(chan error, 1)
	go func() { done <- run(ctx, c, printed) }()

	s := running{stop: sync.OnceValue(func() error {
		cancel()
		return <-done
	})}
	select {
	case s.banner = <-printed:
	case err := <-done:
		require.FailNow(t, "the server did not start", "%v", err)
	}
	t.Cleanup(func() { assert.NoError(t, s.stop()) })

	addrs := regexp.MustCompile(`^gRPC +(\S+)\nHTTP +(\S+)\n`).FindStringSubmatch(s.banner)
	require.NotNil(t, addrs, s.banner)
	s.grpcAddr, s.httpAddr = addrs[1], addrs[2]
	return s
}

type writes chan string

func (w writes) Write(p []byte) (int, error) {
	w <- string(p)
	return len(p), nil
}

type response struct {
	code   int
	header http.Header
	body   string
}

// get sends no Authorization header if token is empty.
func (s running) get(t require.TestingT, path, token string) response {
	req, err := http.NewRequestWithContext(context.Background(), http.MethodGet, "http://"+s.httpAddr+path, http.NoBody)
	require.NoError(t, err)
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return response{resp.StatusCode, resp.Header, string(body)}
}

// search makes n calls, and counts their status codes.
func (s running) search(t *testing.T, token string, n int) map[int]int {
	t.Helper()
	codes := map[int]int{}
	for range n {
		codes[s.get(t, "/v1/search", token).code]++
	}
	return codes
}
