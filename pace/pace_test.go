package pace_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/pace"
	"github.com/tenantlimit/tenantlimit/taplimit"
)

const onePerMinute = "default: {limit: 1, window: 1m}\n"

func succeed(context.Context, string) error { return nil }

func overEach(t *testing.T, test func(t *testing.T, over transport)) {
	for name, over := range transports {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, over) }) })
	}
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestAClientWithinItsBudgetIsNotDelayed(t *testing.T) {
	overEach(t, func(t *testing.T, over transport) {
		send := over(t, harness.New(t, "default: {limit: 50, window: 1s}"), succeed, noDelay)(pace.New())
		timeOf := func(calls int) time.Duration {
			start := time.Now()
			var callers sync.WaitGroup
			for range calls {
				callers.Go(func() { assert.NoError(t, send(t.Context(), "")) })
			}
			callers.Wait()
			return time.Since(start)
		}
		for _, calls := range []int{50, 50, 120, 50, 50} {
			assert.Equal(t, calls > 50, timeOf(calls) > 0, "%d calls", calls)
			time.Sleep(1050 * ms)
		}
	})
}

func TestCallersGoInOrder(t *testing.T) {
	overEach(t, func(t *testing.T, over transport) {
		order := make(chan string, 8)
		send := over(t, harness.New(t, onePerMinute), func(_ context.Context, text string) error {
			order <- text
			return nil
		}, noDelay)(pace.New())
		for n := range cap(order) {
			go func() { assert.NoError(t, send(t.Context(), fmt.Sprint(n))) }()
			time.Sleep(ms)
		}
		for n := range cap(order) {
			assert.Equal(t, fmt.Sprint(n), <-order)
		}
		synctest.Wait()
	})
}

func TestACallThatCannotWaitIsRefusedAtOnce(t *testing.T) {
	overEach(t, func(t *testing.T, over transport) {
		l := harness.New(t, onePerMinute)
		connect := over(t, l, succeed, noDelay)
		send, start := connect(pace.New()), time.Now()
		require.NoError(t, send(t.Context(), ""))
		for range 5 {
			assert.ErrorContains(t, send(within(t, 10*time.Second), ""), "under rule main: retry in 60s")
		}
		assert.EqualValues(t, 1, refusals(l), "the others were told without asking")
		assert.ErrorContains(t, connect(pace.New(pace.WithMaxWait(time.Second)))(t.Context(), ""), "retry in 60s")

		l.Replace("default: {limit: 0}")
		assert.ErrorContains(t, connect(pace.New())(t.Context(), ""), "blocked")
		l.Replace(onePerMinute + "costs: {" + unaryPath + ": 2}")
		assert.ErrorContains(t, connect(pace.New())(t.Context(), ""), "costs more")
		assert.Zero(t, time.Since(start))

		l.Replace("default: {limit: 100, window: 1m}")
		time.Sleep(5 * time.Second)
		assert.NoError(t, send(within(t, time.Second), ""), "a probe finds that the limit was raised")
		assert.NoError(t, send(within(t, time.Second), ""))
	})
}

func TestCostlyCallsLearnAtOnceThatTheyCannotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, "default: {limit: 10, window: 4s}\ncosts: {"+unaryPath+": 10}")
		send := overGRPC(t, l, succeed, noDelay)(pace.New())
		require.NoError(t, send(t.Context(), ""))
		require.NoError(t, send(t.Context(), ""))
		start := time.Now()
		assert.Equal(t, codes.ResourceExhausted, status.Code(send(within(t, 500*ms), "")))
		assert.Zero(t, time.Since(start))
	})
}

func TestACallerMayLeaveTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		send := overGRPC(t, harness.New(t, onePerMinute), succeed, noDelay)(pace.New())
		require.NoError(t, send(t.Context(), ""))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		start := time.Now()
		assert.Equal(t, codes.Canceled, status.Code(send(ctx, "")))
		assert.Equal(t, time.Second, time.Since(start))
		assert.NoError(t, send(within(t, 61*time.Second), ""))
	})
}

func TestAHandledCallIsNotSentAgain(t *testing.T) {
	overEach(t, func(t *testing.T, over transport) {
		downstream := harness.ServeInBubble(t, harness.New(t, onePerMinute).Limiter).Client()
		require.NoError(t, harness.Unary(t.Context(), downstream, "").Err)
		other := harness.New(t, onePerMinute)
		other.Offer(1, tenantlimit.Call{})

		for name, cause := range map[string]error{
			"its own":   other.Decide(tenantlimit.Call{}).Err(),
			"passed on": harness.Unary(t.Context(), downstream, "").Err,
		} {
			var runs atomic.Int64
			l := harness.New(t, "default: {limit: 100, window: 1s}", tenantlimit.WithoutHeaders())
			send := over(t, l, func(context.Context, string) error {
				runs.Add(1)
				return cause
			}, noDelay)(pace.New())
			assert.ErrorContains(t, send(within(t, time.Hour), ""), "rate limit exceeded", name)
			assert.EqualValues(t, 1, runs.Load(), name)
		}
	})
}

func limited(l *harness.Limiter, next http.Handler) http.Handler {
	return httplimit.Middleware(l.Limiter)(next)
}

var nothing = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func TestA429ThatAHandlerCopiesIsNotSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: "downstream.test"})
		proxy.Transport = serveHTTP(t, limited(harness.New(t, onePerMinute), nothing), noDelay)
		front := harness.New(t, "default: {limit: 100, window: 1s}", tenantlimit.WithoutHeaders())
		via := pace.New().Transport(serveHTTP(t, limited(front, proxy), noDelay))
		require.NoError(t, post(t.Context(), via, "/", nil))
		assert.ErrorContains(t, post(t.Context(), via, "/", nil), "429")
	})
}

func TestTheInnerOfTwoLimitersIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		both := limited(harness.New(t, "default: {limit: 100, window: 1s}"), limited(harness.New(t, onePerMinute), nothing))
		via := pace.New().Transport(serveHTTP(t, both, noDelay))
		require.NoError(t, post(t.Context(), via, "/", nil))
		assert.NoError(t, post(t.Context(), via, "/", nil))
	})
}

func TestABodyThatCannotBeReplayedIsNotSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		via := pace.New().Transport(serveHTTP(t, limited(harness.New(t, onePerMinute), nothing), noDelay))
		once := func() io.Reader { return io.MultiReader(strings.NewReader("text")) }
		require.NoError(t, post(t.Context(), via, "/", once()))
		assert.ErrorContains(t, post(t.Context(), via, "/", once()), "RATE_LIMIT_EXCEEDED", "the 429 has its body")
		assert.NoError(t, post(t.Context(), via, "/", once()), "the next waits before it is sent")
	})
}

func TestAnother429IsReturnedWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := strings.Repeat("slow down ", 5000)
		via := pace.New().Transport(serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", "1")
			http.Error(w, text, http.StatusTooManyRequests)
		}), noDelay))
		assert.ErrorContains(t, post(t.Context(), via, "/", nil), text)
	})
}

func TestARuleHoldsUpOnlyItsMethods(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, "default: {limit: 100, window: 1s, rules: [{name: exports, methods: [/exports/*], limit: 1, window: 1m}]}")
		via := pace.New().Transport(serveHTTP(t, limited(l, nothing), noDelay))
		var exports sync.WaitGroup
		for n := range 5 {
			exports.Go(func() { assert.NoError(t, post(t.Context(), via, fmt.Sprint("/exports/", n), nil)) })
			synctest.Wait()
		}
		assert.EqualValues(t, 1, refusals(l), "paths that differ by an id share what is learned")

		start := time.Now()
		assert.NoError(t, post(t.Context(), via, "/search", nil))
		assert.Zero(t, time.Since(start))
		exports.Wait()
	})
}

func TestNothingIsLostToATap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, onePerMinute)
		server := harness.ServeInBubble(t, l.Limiter, grpc.InTapHandle(taplimit.Handle(l.Limiter, "authorization")))
		client := server.Dial(grpc.WithUnaryInterceptor(func(ctx context.Context, method string, req, resp any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			// Pacers that share nothing are refused often enough to count as a flood.
			return pace.New().UnaryClientInterceptor()(ctx, method, req, resp, cc, invoke, opts...)
		}))
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { assert.NoError(t, harness.Unary(harness.As(t, "acme"), testpb.NewEchoClient(client), "").Err) })
			synctest.Wait()
		}
		callers.Wait()
	})
}

// direct calls a handler with no connection between.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	return w.Result(), nil
}

func TestMemoryIsBoundedWhateverThePaths(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		via := pace.New().Transport(direct{limited(harness.New(t, "default: {limit: 500, window: 1s}"), nothing)})
		letters := func(digit rune) rune { return digit - '0' + 'a' }
		heapAfter := func(from, to int) int64 {
			for n := from; n < to; n++ {
				require.NoError(t, post(t.Context(), via, "/"+strings.Map(letters, fmt.Sprint(n)), nil))
			}
			runtime.GC()
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		before := heapAfter(0, 10_000)
		assert.Less(t, heapAfter(10_000, 40_000)-before, int64(512<<10))
		runtime.KeepAlive(via)
	})
}

func TestNothingHeavyIsLinked(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	assert.Contains(t, string(out), "errdetails", "or no status in a 429 could be read")
	assert.NotRegexp(t, "redis|yaml|grpc-gateway|otel/sdk", string(out))
}
