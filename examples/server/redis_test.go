package main

import (
	"io"
	"net/http"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
)

// redisConfig has a window that no test outlasts.
func redisConfig(t *testing.T, addr string) config {
	t.Helper()
	c := testConfig(t)
	c.redis.Addr = addr
	require.NoError(t, os.WriteFile(c.policyPath, []byte("default: {limit: 5, window: 1h}\n"), 0o600))
	return c
}

// awaitRefusal calls until acme is refused. How many calls pass first is not
// fixed, since any that a stalled machine delays will fail open.
func (s running) awaitRefusal(t *testing.T) {
	t.Helper()
	redistest.Await(t, "acme is refused", func() bool {
		return s.get(t, "/v1/search", "acme-token").code == http.StatusTooManyRequests
	})
}

// decided returns the first reply to acme that did not fail open.
func (s running) decided(t *testing.T) (resp response) {
	t.Helper()
	redistest.Await(t, "Redis decides a call", func() bool {
		resp = s.get(t, "/v1/search", "acme-token")
		return resp.header.Get("X-RateLimit-Remaining") != ""
	})
	return resp
}

func TestTwoServersShareABudget(t *testing.T) {
	c := redisConfig(t, redistest.Start(t).Addr)
	first, second := start(t, c), start(t, c)

	assert.Equal(t, http.StatusOK, first.decided(t).code)
	first.awaitRefusal(t)
	assert.Equal(t, http.StatusTooManyRequests, second.decided(t).code)
	assert.Equal(t, map[int]int{200: 1}, second.search(t, "globex-token", 1))
}

func TestFailsOpenUntilRedisIsUp(t *testing.T) {
	redis := redistest.New(t)
	s := start(t, redisConfig(t, redis.Addr))
	assert.Equal(t, map[int]int{200: 20}, s.search(t, "acme-token", 20))

	redis.Start()
	assert.Equal(t, http.StatusOK, s.decided(t).code, "calls that failed open spent nothing")
	s.awaitRefusal(t)
}

func TestTheBannerNamesTheStore(t *testing.T) {
	assert.Contains(t, start(t, testConfig(t)).banner, "\nstore    memory\n")

	addr := redistest.Start(t, "requirepass hunter2").Addr
	c := redisConfig(t, "redis://:hunter2@"+addr+"/2")
	c.redis.Leases = true
	s := start(t, c)
	assert.Contains(t, s.banner, "\nstore    Redis at "+addr+", database 2, with leases")
	assert.NotContains(t, s.banner, "hunter2")
	assert.Equal(t, http.StatusOK, s.decided(t).code, "the password reaches Redis")
}

func TestLeasesNeedRedis(t *testing.T) {
	c := testConfig(t)
	c.redis.Leases = true
	assert.EqualError(t, run(t.Context(), c, io.Discard), "-leases needs -redis")
}
