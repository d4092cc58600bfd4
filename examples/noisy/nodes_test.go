package main

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
)

func TestInMemoryEachNodeAllowsABudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := inMemory()
		s.nodes = 4
		var out strings.Builder
		require.NoError(t, run(t.Context(), s, &out))

		assert.Regexp(t, `Without the limiter +sent.*\n +noisy +1000 +\d+ +\(\d\d%\) +0 +[1-9]\d+ `, out.String(), "more nodes add no capacity")
		assert.Regexp(t, `With the limiter +sent.*\n +noisy +1000 +400 +\(40%\) +600 +0 `, out.String())
		assert.Regexp(t, `noisy was served 4.0x its budget.\nEach of the 4 nodes .*\nAdd -redis`, out.String())
	})
}

func TestInRedisTheNodesShareABudget(t *testing.T) {
	s := newScenario()
	s.nodes, s.duration = 4, time.Second
	client := redistest.Start(t).Client()

	began := time.Now()
	got, err := s.playLimited(t.Context(), io.Discard, client)
	require.NoError(t, err)
	// A stall raises the bound, so it cannot fail the test.
	windows := int(time.Since(began)/time.Second) + 1

	assert.GreaterOrEqual(t, got["noisy"].served(), s.budget)
	assert.LessOrEqual(t, got["noisy"].served(), windows*s.budget)
	assert.Equal(t, 25, got["acme"].served())
}

func TestReportWithRedis(t *testing.T) {
	addr := redistest.Start(t, "requirepass hunter2").Addr
	s := newScenario()
	s.nodes, s.duration = 2, time.Second
	s.redis.Addr, s.redis.Leases = "redis://:hunter2@"+addr, true
	var out strings.Builder
	require.NoError(t, run(t.Context(), s, &out))

	assert.Contains(t, out.String(), "counted in Redis at "+addr+", with leases")
	assert.Contains(t, out.String(), "The 2 nodes count together in Redis")
	assert.NotContains(t, out.String(), "hunter2")
}

func TestAnAbsentRedisStopsTheStart(t *testing.T) {
	s := newScenario()
	s.redis.Addr = "127.0.0.1:" + redistest.FreePort(t)
	var out strings.Builder
	assert.ErrorContains(t, run(t.Context(), s, &out), "cannot reach Redis at "+s.redis.Addr)
	assert.Empty(t, out.String())
}

func TestLosingRedisStopsTheRun(t *testing.T) {
	server := redistest.Start(t)
	client := server.Client()
	require.NoError(t, reach(t.Context(), client))
	server.Kill()

	_, err := newScenario().playLimited(t.Context(), io.Discard, client)
	assert.ErrorContains(t, err, "Redis failed during the run")
}
