package redisstore

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
)

// A yieldingRedis replies at once, but each reply then waits three times for a CPU.
type yieldingRedis struct{ scriptedRedis }

func (r *yieldingRedis) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	answer := r.scriptedRedis.ProcessPipelineHook(next)
	return func(ctx context.Context, commands []redis.Cmder) error {
		for range 3 {
			runtime.Gosched()
		}
		return answer(ctx, commands)
	}
}

// busyNode returns a store in a process that has one CPU, and goroutines that spin on it. The scheduler gives
// each of them at least 10 ms, so one wait for the CPU is longer than the timeout.
//
// These tests need the real scheduler, but not a quick machine. However long a wait for the CPU lasts, the store
// counts at most 10 ms of it against Redis. There is no other process to wait for, and no bound on the whole wait.
func busyNode(t *testing.T) (*Store, *yieldingRedis) {
	if testing.Short() {
		t.Skip("-short leaves out the tests that keep the CPU busy")
	}
	server := &yieldingRedis{scriptedRedis: scriptedRedis{free: 10}}
	client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"}))
	client.AddHook(server)
	s, err := New(client, WithTimeout(100*time.Millisecond), func(o *options) { o.longestWait = time.Hour })
	require.NoError(t, err)

	processors := runtime.GOMAXPROCS(1)
	var done atomic.Bool
	var spinners sync.WaitGroup
	for range 12 {
		spinners.Go(func() {
			for !done.Load() {
				continue
			}
		})
	}
	t.Cleanup(func() {
		done.Store(true)
		spinners.Wait()
		runtime.GOMAXPROCS(processors)
		assert.NoError(t, s.Close())
	})
	return s, server
}

func TestABusyNodeIsNotTakenForADeadRedis(t *testing.T) {
	s, _ := busyNode(t)
	for range 3 {
		r, err := takeOne(t.Context(), s, 10)
		require.NoError(t, err)
		assert.True(t, r.Allowed)
	}
}

// Calls that fail open make a flooded node busier, so it must not wait for a lull.
func TestABusyNodeEnforcesAgainOnceRedisIsBack(t *testing.T) {
	s, server := busyNode(t)
	server.set(0, errors.New("connection refused"))
	_, err := takeOne(t.Context(), s, 10)
	require.ErrorContains(t, err, "connection refused")

	server.set(0, nil)
	redistest.Await(t, "Redis decides a call", func() bool {
		_, err := takeOne(t.Context(), s, 10)
		return err == nil
	})
}
