package httplimit_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/internal/testkit/uploads"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

const megabyte = 1 << 20

// behindProxy limits next, for a server whose earlier middleware wraps each body and rewrites each address.
func behindProxy(l *harness.Limiter, next http.HandlerFunc) http.Handler {
	limited := httplimit.Middleware(l.Limiter)(next)
	var requests atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r = r.WithContext(tenantlimit.ContextWithTenant(r.Context(), r.Header.Get("Authorization")))
		r.Body = http.MaxBytesReader(w, r.Body, 1<<40)
		r.RemoteAddr = fmt.Sprintf("192.0.2.1:%d", requests.Add(1))
		limited.ServeHTTP(w, r)
	})
}

func checksum(r io.Reader) string {
	hash := crc32.NewIEEE()
	n, err := io.Copy(hash, r)
	return fmt.Sprint(n, hash.Sum32(), err)
}

func sendChecksum(w http.ResponseWriter, r *http.Request) { w.Header().Set("Sum", checksum(r.Body)) }

// noise is the same bytes for the same seed. No part of it is like another.
func noise(seed, size int) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{byte(seed)}), int64(size))
}

func newUpload(ctx context.Context, server *httptest.Server, tenant string, body io.Reader) *http.Request {
	r, _ := http.NewRequestWithContext(ctx, post, server.URL, body) // The verb and the URL are valid.
	r.Header.Set("Authorization", tenant)
	return r
}

// send gives a status of 0 if the request fails.
func send(server *httptest.Server, r *http.Request) response {
	got, err := server.Client().Do(r)
	if err != nil {
		return response{body: err.Error()}
	}
	defer got.Body.Close()
	body, _ := io.ReadAll(got.Body)
	return response{got.StatusCode, got.Header, string(body)}
}

func sendInBackground(server *httptest.Server, r *http.Request) <-chan response {
	result := make(chan response, 1)
	go func() { result <- send(server, r) }()
	return result
}

func assertMemoryIsFreed(t *testing.T) {
	assert.Eventually(t, func() bool { return httplimit.BytesReadAhead() == 0 }, 20*time.Second, time.Millisecond)
}

func TestUploadsThatShareAConnectionAreAllServedWhole(t *testing.T) {
	for name, load := range map[string]struct {
		callers, tenants, size int
		useTLS, unknownLength  bool
	}{
		"2 MB":                {callers: 8, tenants: 1, size: 2 * megabyte},
		"TLS":                 {callers: 8, tenants: 1, size: 2 * megabyte, useTLS: true},
		"unknown length":      {callers: 8, tenants: 1, size: 2*megabyte + 1, unknownLength: true},
		"several tenants":     {callers: 12, tenants: 6, size: megabyte},
		"many, with 40 KB":    {callers: 200, tenants: 1, size: 40 << 10},
		"many, with one byte": {callers: 200, tenants: 3, size: 1},
	} {
		t.Run(name, func(t *testing.T) {
			const calls = 3
			server := uploads.Serve(t, behindProxy(harness.New(t, uploads.FourPlaces), sendChecksum), load.useTLS, nil)
			statuses := uploads.Run(load.callers, calls, http.StatusOK, func(caller int) int {
				r := newUpload(t.Context(), server, strconv.Itoa(caller%load.tenants), noise(caller, load.size))
				if !load.unknownLength {
					r.ContentLength = int64(load.size)
				}
				got := send(server, r)
				if got.status == http.StatusOK {
					assert.Equal(t, checksum(noise(caller, load.size)), got.header.Get("Sum"))
				}
				return got.status
			})
			assert.Equal(t, map[int]int{http.StatusOK: load.callers * calls}, statuses)
			assertMemoryIsFreed(t)
		})
	}
}

// A sharedConnection has one place, which an upload keeps while it waits for the rest of its body.
type sharedConnection struct {
	*httptest.Server
	limiter *harness.Limiter
	// finishFirst sends the rest, which is more than the connection's window, and checks that it is served.
	finishFirst func()
}

func shareConnection(t *testing.T, config *http.HTTP2Config, next http.HandlerFunc, opts ...tenantlimit.Option) sharedConnection {
	l := harness.New(t, onePlace, opts...)
	server := uploads.Serve(t, behindProxy(l, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "first" {
			sendChecksum(w, r)
		} else {
			next(w, r)
		}
	}), false, config)
	body, rest := io.Pipe()
	first := sendInBackground(server, newUpload(t.Context(), server, "first", body))
	require.Eventually(t, func() bool { return l.CapacityStatus().InUse == 1 }, 20*time.Second, time.Millisecond)
	t.Cleanup(func() { assertMemoryIsFreed(t) })

	return sharedConnection{server, l, func() {
		_, err := io.Copy(rest, noise(0, 3*megabyte))
		require.NoError(t, err)
		require.NoError(t, rest.Close())
		assert.Equal(t, checksum(noise(0, 3*megabyte)), (<-first).header.Get("Sum"))
	}}
}

func awaitReadAhead(t *testing.T, bytes int) {
	t.Helper()
	require.Eventually(t, func() bool { return httplimit.BytesReadAhead() >= bytes }, 20*time.Second, time.Millisecond)
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func liveHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestAnUploadThatDoesNotFitGivesWay(t *testing.T) {
	c := shareConnection(t, nil, sendChecksum)
	quiet := sendInBackground(c.Server, newUpload(t.Context(), c.Server, "quiet", noise(1, 2*megabyte)))
	awaitReadAhead(t, 2*megabyte)

	refused := send(c.Server, newUpload(t.Context(), c.Server, "huge", endless{}))
	assert.Equal(t, http.StatusTooManyRequests, refused.status)
	assert.Contains(t, refused.body, "the server is full")
	assert.Contains(t, []string{"1", "2"}, refused.header.Get("Retry-After"))
	assert.Equal(t, "1", refused.header.Get("X-Ratelimit-Limit"), "the pool's places")
	assert.Contains(t, fmt.Sprint(c.limiter.Metric("ratelimit.decisions")), "capacity", "the metrics count it")
	usage, err := c.limiter.Usage(t.Context(), tenantlimit.Call{Tenant: "huge"})
	require.NoError(t, err)
	assert.EqualValues(t, 99, usage.Budgets[0].Remaining, "it is not charged")

	c.finishFirst()
	assert.Equal(t, checksum(noise(1, 2*megabyte)), (<-quiet).header.Get("Sum"))
}

func TestTheMemoryForEndlessUploadsIsBounded(t *testing.T) {
	c := shareConnection(t, nil, sendChecksum)
	before := liveHeap()
	done := make(chan map[int]int, 1)
	go func() {
		done <- uploads.Run(8, 1, 0, func(caller int) int {
			return send(c.Server, newUpload(t.Context(), c.Server, strconv.Itoa(caller), endless{})).status
		})
	}()
	peak := 0
	for len(done) == 0 {
		peak = max(peak, liveHeap()-before)
		time.Sleep(5 * time.Millisecond)
	}
	t.Logf("the heap grew by %d MB", peak/megabyte)
	assert.Less(t, peak, 160*megabyte)
	assert.Equal(t, map[int]int{http.StatusTooManyRequests: 8}, <-done)
	c.finishFirst()
}

func TestAHugeUploadThatStallsNobodyWaitsUnread(t *testing.T) {
	const size = 80 * megabyte
	l := harness.New(t, onePlace)
	server := uploads.Serve(t, behindProxy(l, sendChecksum), false, nil)
	release := takeThePlace(t, l)
	result := sendInBackground(server, newUpload(t.Context(), server, "huge", io.LimitReader(endless{}, size)))
	awaitWaiting(t, l, 1)
	assert.Never(t, func() bool { return httplimit.BytesReadAhead() > 0 || len(result) > 0 }, 100*time.Millisecond, time.Millisecond)
	release()
	assert.True(t, strings.HasPrefix((<-result).header.Get("Sum"), fmt.Sprint(size, " ")))
}

func TestAnUploadThatWaitsOnlyForRedisIsLeftUnread(t *testing.T) {
	const size = 80 * megabyte
	redis := redistest.Start(t)
	store, err := redisstore.New(redis.Client(), redisstore.WithTimeout(20*time.Second))
	require.NoError(t, err)
	t.Cleanup(func() { _ = store.Close() })
	c := shareConnection(t, nil, sendChecksum, tenantlimit.WithStore(store))
	c.limiter.Replace(uploads.FourPlaces)

	redis.Freeze()
	result := sendInBackground(c.Server, newUpload(t.Context(), c.Server, "huge", noise(1, size)))
	assert.Never(t, func() bool { return httplimit.BytesReadAhead() > 0 || len(result) > 0 }, 100*time.Millisecond, time.Millisecond)
	redis.Thaw()
	assert.Equal(t, checksum(noise(1, size)), (<-result).header.Get("Sum"))
	c.finishFirst()
}

func TestNothingIsReadAheadIfEveryStreamHasItsOwnWindow(t *testing.T) {
	c := shareConnection(t, uploads.WindowForEveryStream(), ok)
	result := sendInBackground(c.Server, newUpload(t.Context(), c.Server, "huge", endless{}))
	awaitWaiting(t, c.limiter, 1)
	assert.Never(t, func() bool { return httplimit.BytesReadAhead() > 0 }, 50*time.Millisecond, time.Millisecond)
	c.finishFirst()
	assert.Equal(t, http.StatusOK, (<-result).status)
}

func TestABodyThatWasPartlyReadAheadReachesItsHandler(t *testing.T) {
	started := make(chan struct{})
	c := shareConnection(t, nil, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, http.Header{"Signature": nil}, r.Trailer)
		head := make([]byte, 4)
		_, err := io.ReadFull(r.Body, head)
		assert.NoError(t, err)
		close(started)
		tail, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		w.Header().Set("Got", string(head)+string(tail)+r.Trailer.Get("Signature"))
	})
	body, client := io.Pipe()
	r := newUpload(t.Context(), c.Server, "slow", body)
	r.Trailer = http.Header{"Signature": {"signed"}}
	result := sendInBackground(c.Server, r)
	_, _ = io.WriteString(client, "one ")
	awaitReadAhead(t, 1)

	c.finishFirst()
	<-started
	_, _ = io.WriteString(client, "two ")
	require.NoError(t, client.Close())
	assert.Equal(t, "one two signed", (<-result).header.Get("Got"))
}

func TestAHandlerNeedNotWaitForASilentClient(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"returns": ok,
		"closes the body": func(_ http.ResponseWriter, r *http.Request) {
			assert.NoError(t, r.Body.Close())
			_, err := r.Body.Read(make([]byte, 1))
			assert.Error(t, err)
		},
		"sets a deadline": func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, http.NewResponseController(w).SetReadDeadline(time.Now()))
			_, err := io.ReadAll(r.Body)
			assert.Error(t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := shareConnection(t, nil, handler)
			body, client := io.Pipe()
			defer client.Close()
			result := sendInBackground(c.Server, newUpload(t.Context(), c.Server, "silent", body))
			awaitReadAhead(t, 1)
			c.finishFirst()
			assert.Equal(t, http.StatusOK, (<-result).status)
		})
	}
}

func TestAnUploadThatIsCancelledLeavesTheQueueAndItsMemory(t *testing.T) {
	c := shareConnection(t, nil, func(http.ResponseWriter, *http.Request) { t.Error("it was handled") })
	ctx, cancel := context.WithCancel(t.Context())
	sendInBackground(c.Server, newUpload(ctx, c.Server, "gone", noise(1, 2*megabyte)))
	awaitReadAhead(t, 2*megabyte)
	cancel()
	awaitWaiting(t, c.limiter, 0)
	assertMemoryIsFreed(t)
	c.finishFirst()
}

func TestAnUploadThatDoesNotWaitAllocatesNoMoreThanAnyRequest(t *testing.T) {
	if testing.CoverMode() != "" || slow.RaceDetector {
		t.Skip("instrumented code allocates more")
	}
	limited := httplimit.Middleware(harness.New(t, uploads.FourPlaces).Limiter)(ok)
	allocations := func(protoMajor int) float64 {
		r := httptest.NewRequestWithContext(t.Context(), post, "/", strings.NewReader("body"))
		r.ProtoMajor = protoMajor
		return testing.AllocsPerRun(500, func() { limited.ServeHTTP(httptest.NewRecorder(), r) })
	}
	assert.LessOrEqual(t, allocations(2), allocations(1))
}
