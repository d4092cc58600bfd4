package redisstore

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

// A scriptedRedis is a client's hook that gives the replies that a test has chosen,
// and never dials. It lets this node's side be tested in virtual time, with no
// server. Every call has one counter.
type scriptedRedis struct {
	pipelines atomic.Int64

	mu    sync.Mutex
	free  int64
	delay time.Duration
	err   error
	ops   []op // These are the scripts that were run, apart from probes.
}

func (*scriptedRedis) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*scriptedRedis) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(context.Context, redis.Cmder) error { return errors.New("only pipelines are scripted") }
}

func (r *scriptedRedis) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(_ context.Context, commands []redis.Cmder) error {
		r.pipelines.Add(1)
		delay, err := r.answer(commands)
		time.Sleep(delay)
		return err
	}
}

// answer grants every advance. A counter with nothing free has one slot, which lasts a window.
func (r *scriptedRedis) answer(commands []redis.Cmder) (time.Duration, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return r.delay, r.err
	}
	for _, cmd := range commands {
		if cmd.Name() != "evalsha" {
			continue
		}
		key, packed := cmd.Args()[3].(string), cmd.Args()[4].([]byte)
		if !strings.HasSuffix(key, ":probe") {
			r.ops = append(r.ops, op(packed[0]))
		}
		extra, limit, window := wire.Uint32(packed[5:]), double(packed[13:]), double(packed[21:])
		var slots []byte
		if r.free == 0 {
			slots = appendDoubles(nil, 0, 0, limit)
		}
		b := appendDoubles(append(wire.AppendUint32(nil, extra), 0), r.free, window, 1, 1)
		b = append(wire.AppendUint32(b, uint32(len(slots))), slots...)
		cmd.(command).SetVal(string(b))
	}
	return r.delay, nil
}

func (r *scriptedRedis) set(delay time.Duration, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delay, r.err = delay, err
}

// ran returns the operations since it was last called.
func (r *scriptedRedis) ran() []op {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	ops := r.ops
	r.ops = nil
	return ops
}

// scripted returns a store that has warmed up, on a Redis where so many units are always free.
func scripted(t *testing.T, free int64, opts ...Option) (*Store, *scriptedRedis) {
	server, client := &scriptedRedis{free: free}, redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
	client.AddHook(server)
	s, err := New(client, opts...)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, s.Close())
		assert.NoError(t, client.Close())
	})
	synctest.Wait()
	return s, server
}

// An errorReply is a [redis.Error].
type errorReply string

func (e errorReply) Error() string { return string(e) }
func (errorReply) RedisError()     {}

func takeOne(ctx context.Context, s *Store, limit int64) (store.Result, error) {
	results := make([]store.Result, 1)
	err := s.Take(ctx, "g", perMinute(limit, 1), results)
	return results[0], err
}

func TestASilentRedisCostsOneTimeoutAndIsProbedUntilItAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := scripted(t, 10)
		server.set(time.Second, nil)
		start := time.Now()
		for range 3 {
			_, err := takeOne(t.Context(), s, 10)
			require.ErrorContains(t, err, "no reply within 50ms")
			assert.Equal(t, 50*time.Millisecond, time.Since(start))
		}
		require.Error(t, s.Status().Err)

		server.set(0, nil)
		time.Sleep(time.Second)
		r, err := takeOne(t.Context(), s, 10)
		require.NoError(t, err)
		assert.Equal(t, store.Result{Allowed: true, Remaining: 9, ResetAfter: time.Minute}, r)
	})
}

func TestRecoveryIsAsQuickAfterALongOutage(t *testing.T) {
	for name, fault := range map[string]struct {
		delay time.Duration
		err   error
	}{
		"silent":      {delay: 5 * time.Second},
		"unreachable": {err: errors.New("connection refused")},
	} {
		for _, outage := range []time.Duration{0, 1250 * time.Millisecond, time.Minute} {
			t.Run(name+" for "+outage.String(), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s, server := scripted(t, 10)
					server.set(fault.delay, fault.err)
					_, err := takeOne(t.Context(), s, 10)
					require.Error(t, err)
					time.Sleep(outage)
					require.Error(t, s.Status().Err)

					server.set(0, nil)
					time.Sleep(time.Second)
					_, err = takeOne(t.Context(), s, 10)
					assert.NoError(t, err)
					time.Sleep(fault.delay) // The last silent requests end.
				})
			})
		}
	}
}

func TestARefusalIsRepeatedLocallyUntilAReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := scripted(t, 0)
		for elapsed := time.Duration(0); elapsed < time.Second; elapsed += 10 * time.Millisecond {
			r, err := takeOne(t.Context(), s, 10)
			require.NoError(t, err)
			require.False(t, r.Allowed)
			require.Equal(t, time.Minute-elapsed%(trustFor/2), r.RetryAfter)
			time.Sleep(10 * time.Millisecond)
		}
		assert.Equal(t, []op{opTake, opTake}, server.ran())

		require.NoError(t, s.Reset(t.Context(), "g", perMinute(10, 1)))
		assert.Zero(t, s.Status().Keys)
	})
}

func TestACallerWhoLeavesInFlightIsRefunded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := scripted(t, 10)
		server.set(10*time.Millisecond, nil)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		_, err := takeOne(ctx, s, 10)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		time.Sleep(time.Second)
		assert.Equal(t, []op{opTake, opRefund}, server.ran())
		assert.NoError(t, s.Status().Err)
	})
}

// The bubble fails the test if a goroutine is left in it.
func TestCloseWaitsForWorkThatNoCallerWaitsFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := scripted(t, 10)
		server.set(10*time.Millisecond, nil)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		_, err := takeOne(ctx, s, 10)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, s.Close())
		assert.Equal(t, []op{opTake, opRefund}, server.ran())
	})
}

func TestAnAdvanceSparesRoundTripsAndItsRestIsRefunded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := scripted(t, 10_000, WithLeases())
		for range 10 {
			r, err := takeOne(t.Context(), s, 10_000)
			require.NoError(t, err)
			require.True(t, r.Allowed)
		}
		assert.Equal(t, []op{opTake, opTake}, server.ran())
		time.Sleep(2 * time.Second)
		assert.Equal(t, []op{opRefund}, server.ran())
		assert.Zero(t, s.Status().Keys)
	})
}

func TestTheFallbackDecidesAndTheFaultNamesItsCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := scripted(t, 10, WithFallback())
		server.set(0, errorReply("NOAUTH Authentication required"))
		for _, want := range []bool{true, true, false} {
			r, err := takeOne(t.Context(), s, 2)
			require.ErrorIs(t, err, store.ErrDegraded)
			require.ErrorContains(t, err, "the client has no password")
			assert.Equal(t, want, r.Allowed)
		}
	})
}

func TestPipelinesKeepToTheClientsPool(t *testing.T) {
	for size, want := range map[int]int{3: 3, 100: maxPipelines} {
		client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0", PoolSize: size})
		client.AddHook(new(scriptedRedis))
		s, err := New(client)
		require.NoError(t, err)
		assert.Equal(t, want, s.main.connections.limit)
		require.NoError(t, s.Close())
		require.NoError(t, client.Close())
	}
}

func TestAChoreRunsOnlyWhileItHasWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := scripted(t, 10)
		c := newChore()
		var steps atomic.Int64
		s.spawn(func() { s.runChore(c, time.Second, func() bool { return steps.Add(1)%3 != 0 }) })
		for _, want := range []int64{0, 3, 6} {
			time.Sleep(time.Minute)
			assert.Equal(t, want, steps.Load())
			c.wake()
		}
	})
}

func TestASpentBudgetIsForgottenAfterItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := scripted(t, 0)
		for range 2 {
			_, err := takeOne(t.Context(), s, 10)
			require.NoError(t, err)
			assert.Equal(t, 1, s.Status().Keys)
			time.Sleep(time.Minute + 2*sweepEvery)
			assert.Zero(t, s.Status().Keys)
		}
	})
}

func TestAFlusherServesManyCallsAndEndsWhenTheyDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := scripted(t, 10)
		spare := func() int {
			synctest.Wait()
			s.main.mu.Lock()
			defer s.main.mu.Unlock()
			return s.main.spareFlushers
		}
		for range 10 {
			_, err := takeOne(t.Context(), s, 10)
			require.NoError(t, err)
			assert.Equal(t, 1, spare())
		}
		time.Sleep(2 * watchTick)
		assert.Zero(t, spare())
	})
}

func TestADamagedReplyIsAFault(t *testing.T) {
	r := request{op: opTake, key: keyFor("g", perMinute(10, 1)), costs: []int64{1}}
	decode := func(b []byte) error {
		cmd := r.command(t.Context(), newScript(counterLua), true, time.Now)
		cmd.SetVal(string(b))
		_, err := r.decode(cmd)
		return err
	}
	// Four units are in a closed slot, and six are in the open one.
	slots := append(appendDoubles(nil, 0, 0, 6), 100, 4)
	whole := slices.Concat(wire.AppendUint32(appendDoubles(make([]byte, 5), 0, 1000, 1, 1), uint32(len(slots))), slots)
	require.NoError(t, decode(whole))
	for size := range whole {
		require.ErrorIs(t, decode(whole[:size]), errMalformed)
	}
	whole[len(whole)-1]++
	require.ErrorIs(t, decode(whole), errCorruptSlots)
}

func TestAnEstimateIsAnsweredFromARecentReplyAndAPeekIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := scripted(t, 0)
		results := make([]store.Result, 1)
		for range 3 {
			require.NoError(t, s.Estimate(t.Context(), "g", perMinute(10, 1), results))
			assert.Equal(t, time.Minute, results[0].RetryAfter)
		}
		require.NoError(t, s.Peek(t.Context(), "g", perMinute(10, 1), results))
		time.Sleep(trustFor)
		require.NoError(t, s.Estimate(t.Context(), "g", perMinute(10, 1), results))
		assert.Equal(t, []op{opSnapshot, opPeek, opSnapshot}, server.ran())
	})
}

func TestCallsThatShareAPlaceInTheCacheKeepTheirOwnKeys(t *testing.T) {
	s := &Store{options: options{prefix: "test"}}
	for i := range 3 * len(s.keys) {
		group := strconv.Itoa(i)
		c := newCall(opTake, group, perMinute(10, 1), nil)
		key := s.keyOf(&c)
		require.Equal(t, []string{"test:v1:{@" + group + "}:main:"}, key.redisKeys)
		require.Same(t, key, s.keyOf(&c))
	}
}

// The shortest idle timeout that Redis allows is a second.
func TestAnIdleStoreUsesItsConnectionMoreThanOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, server := scripted(t, 10)
		for range 100 {
			before := server.pipelines.Load()
			time.Sleep(time.Second - time.Millisecond)
			require.Greater(t, server.pipelines.Load(), before)
		}
	})
}

func TestARedisThatIsSlowerThanTheTimeoutIsNotTakenToBeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := scripted(t, 10)
		server.set(60*time.Millisecond, nil)
		_, err := takeOne(t.Context(), s, 10)
		require.Error(t, err)
		for range 100 {
			time.Sleep(10 * time.Millisecond)
			require.Error(t, s.Status().Err)
		}
		require.ErrorContains(t, s.Status().Err, "a round trip takes 60ms")

		server.set(40*time.Millisecond, nil)
		time.Sleep(time.Second)
		assert.NoError(t, s.Status().Err)
	})
}
