package redisstore_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// A recorder is a client's hook that watches the pipelines which run scripts.
type recorder struct {
	// These run around each of them, if they are set.
	before, after func(key string)

	mu             sync.Mutex
	keys           []string
	inFlight, peak int
}

func (r *recorder) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (r *recorder) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (r *recorder) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, commands []redis.Cmder) error {
		var keys []string
		for _, cmd := range commands {
			if cmd.Name() == "evalsha" {
				keys = append(keys, fmt.Sprint(cmd.Args()[3]))
			}
		}
		if len(keys) > 0 {
			r.record(1, keys)
			defer r.record(-1, nil)
			if r.before != nil {
				r.before(keys[0])
			}
			if r.after != nil {
				defer r.after(keys[0])
			}
		}
		return next(ctx, commands)
	}
}

func (r *recorder) record(pipelines int, keys []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keys = append(r.keys, keys...)
	r.inFlight += pipelines
	r.peak = max(r.peak, r.inFlight)
}

// scriptKeys returns each script's first key, in the order of sending.
func (r *recorder) scriptKeys() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.keys)
}

func (r *recorder) mostInFlight() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.peak
}

// distant returns a store that is up, and whose Redis is a round trip away.
func distant(t *testing.T, roundTrip time.Duration, seen *recorder, opts ...redisstore.Option) *redisstore.Store {
	network, client := redistest.Start(t).Proxy()
	network.SetRoundTrip(roundTrip)
	client.AddHook(seen)
	s := newStore(t, client, opts...)
	awaitUp(t, s)
	return s
}

func TestCallsThatTheirClientsLeftAreRefunded(t *testing.T) {
	var leave atomic.Pointer[context.CancelFunc]
	seen := &recorder{before: func(key string) {
		if cancel := leave.Load(); cancel != nil && strings.HasSuffix(key, "{@}:main:") {
			(*cancel)()
		}
	}}
	s := distant(t, 5*time.Millisecond, seen, patient)
	l := harness.New(t, `{default: {limit: 20, window: 1h}, anonymous: {limit: 20, window: 1h}}`, tenantlimit.WithStore(s))
	served := 0
	for i := range 100 {
		// Every other client leaves just as its charge is sent, however slow the machine is.
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Millisecond)
		if i%2 == 0 {
			cancel()
			ctx, cancel = context.WithCancel(t.Context())
		}
		leave.Store(&cancel)
		if d, _, _ := l.Admit(ctx, tenantlimit.Call{}); d.Allowed {
			served++
		}
		cancel()
	}
	require.Less(t, served, 20)
	redistest.Await(t, "only the calls that were served count", func() bool { return used(t, s, "", per(20, time.Hour)) == int64(served) })
	assert.True(t, l.Decide(tenantlimit.Call{}).Allowed)
	assert.Zero(t, l.Metric("ratelimit.store.faults")[""])
}

func TestTheConcurrencyCapHoldsOverANetwork(t *testing.T) {
	t.Parallel()
	s := distant(t, time.Millisecond, new(recorder), patient)
	l := harness.New(t, `default: {limit: 100000, window: 1h, concurrency: 5}`, tenantlimit.WithStore(s))
	var served atomic.Int64
	admit := func() (release func()) {
		d, release, err := l.Admit(t.Context(), tenantlimit.Call{Tenant: "acme"})
		assert.NoError(t, err)
		if d.Allowed {
			served.Add(1)
		}
		return release
	}
	atOnce(1000, func(int) { admit()() })
	quick := served.Load()
	atOnce(300, func(int) { t.Cleanup(admit()) })

	assert.EqualValues(t, 5, served.Load()-quick)
	assert.Zero(t, l.Metric("ratelimit.store.faults")[""])
	redistest.Await(t, "the refused calls are refunded", func() bool { return used(t, s, "acme", per(100_000, time.Hour)) == served.Load() })
}

// A distantConn adds a round trip to each request.
type distantConn struct {
	net.Conn
	roundTrip time.Duration
}

func (c distantConn) Write(p []byte) (int, error) {
	time.Sleep(c.roundTrip)
	return c.Conn.Write(p)
}

// inVirtualTime runs test with a client of a real Redis. Virtual time stands still while a
// reply is awaited, so each takes exactly one round trip, however slow the machine is.
func inVirtualTime(t *testing.T, roundTrip time.Duration, seen *recorder, test func(*testing.T, *redis.Client)) {
	server := redistest.Start(t)
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return distantConn{conn, roundTrip}, nil
	}
	synctest.Test(t, func(t *testing.T) {
		// The pool never runs out, since a wait for it uses timers that go-redis shares with tests on the real clock.
		client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: dial, PoolSize: 100}))
		client.AddHook(seen)
		test(t, client)
	})
}

func TestNoCallFailsOpenOverALongRoundTrip(t *testing.T) {
	for _, roundTrip := range []time.Duration{20 * time.Millisecond, 30 * time.Millisecond} {
		t.Run(roundTrip.String(), func(t *testing.T) {
			seen := new(recorder)
			inVirtualTime(t, roundTrip, seen, func(t *testing.T, client *redis.Client) {
				s := newStore(t, client)
				awaitUp(t, s)
				var faults atomic.Int64
				atOnce(1000, func(i int) {
					time.Sleep(time.Duration(i) * time.Second / 2000)
					if _, err := try(s, fmt.Sprint(i%100), per(1000, time.Hour)); err != nil {
						faults.Add(1)
					}
				})
				assert.Zero(t, faults.Load())
				assert.GreaterOrEqual(t, seen.mostInFlight(), 8)
				assert.LessOrEqual(t, seen.mostInFlight(), 10)
			})
		})
	}
}

// The second call has the store open more connections. One of its pings takes
// the only one there is, and leaves the first call to set up another.
func TestACallThatLosesItsConnectionToAPingIsStillDecided(t *testing.T) {
	const roundTrip = 25 * time.Millisecond
	var sending atomic.Bool
	seen := &recorder{before: func(key string) {
		if strings.HasSuffix(key, "{@first}:main:") {
			sending.Store(true)
			time.Sleep(roundTrip / 5)
		}
	}}
	inVirtualTime(t, roundTrip, seen, func(t *testing.T, client *redis.Client) {
		require.NoError(t, client.Ping(t.Context()).Err())
		s := newStore(t, client)
		time.Sleep(4 * roundTrip) // The warm-up ends, so that no second connection is opened.
		awaitUp(t, s)

		var calls sync.WaitGroup
		decide := func(group string) {
			_, err := try(s, group, per(1, time.Hour))
			assert.NoError(t, err, group)
		}
		calls.Go(func() { decide("first") })
		synctest.Wait()
		require.True(t, sending.Load())
		calls.Go(func() { decide("second") })
		calls.Wait()
		require.NoError(t, s.Status().Err)
	})
}

func TestACollectionOfMetricsIsCompleteOverANetwork(t *testing.T) {
	s := distant(t, 5*time.Millisecond, new(recorder), patient)
	l := harness.New(t, `default: {limit: 10, window: 1h}`, tenantlimit.WithStore(s), tenantlimit.WithMaxSeries(10_000))
	atOnce(1000, func(i int) {
		_, _, err := l.Admit(t.Context(), tenantlimit.Call{Tenant: fmt.Sprint(i)})
		assert.NoError(t, err)
	})
	remaining := l.Metric("ratelimit.remaining")
	for i := range 1000 {
		require.EqualValues(t, 9, remaining[fmt.Sprintf("main %d named", i)], "tenant %d", i)
	}
}

// A client cannot tell that the server has closed a TLS connection until it uses it.
func TestConnectionsThatTheServerTimesOutAreNotUsed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		before, after int // These are the sizes of the bursts on each side of the pause.
		maxIdle       time.Duration
		fifo          bool
	}{
		"one connection":            {before: 1, after: 1},
		"after a burst":             {before: 2000, after: 1},
		"between bursts":            {before: 2000, after: 2000, maxIdle: 2 * time.Second},
		"between bursts, with FIFO": {before: 2000, after: 2000, maxIdle: 2 * time.Second, fifo: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, options := redistest.StartTLS(t, "timeout 6")
			options.ConnMaxIdleTime, options.PoolFIFO = c.maxIdle, c.fifo
			client := redistest.Closing(t, redis.NewClient(options))
			s := newStore(t, client, patient)
			spent, roomy := per(1, time.Hour), per(store.MaxLimit, time.Hour)
			take(t, s, "spent", spent)
			var faults atomic.Int64
			burst := func(calls int) {
				atOnce(calls, func(i int) {
					if _, err := try(s, fmt.Sprint(i), roomy); err != nil {
						faults.Add(1)
					}
				})
			}
			burst(c.before)
			// Blocking commands fill the pool, however quickly the burst went.
			atOnce(min(c.before, 16), func(int) { client.Do(t.Context(), "blpop", "nothing", "0.2") })

			awaitIdleTimeout(t, server)
			require.NoError(t, s.Status().Err)
			for range 10 {
				assert.False(t, take(t, s, "spent", spent).Allowed)
				assert.True(t, take(t, s, "within", roomy).Allowed)
			}
			burst(c.after)
			assert.Zero(t, faults.Load())
			assert.EqualValues(t, 10, used(t, newStore(t, server.Client(), patient), "within", roomy))
		})
	}
}

// awaitIdleTimeout waits until the server has closed the connections that are idle from now on.
func awaitIdleTimeout(t *testing.T, server *redistest.Server) {
	// The server counts in whole seconds, so this connection is the last to go.
	time.Sleep(2 * time.Second)
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Addr)
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
}
