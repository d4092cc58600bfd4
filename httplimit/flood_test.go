package httplimit_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/uploads"
)

func TestCallersThatRetryLargeUploadsAtOnceAreSlowed(t *testing.T) {
	for name, policy := range map[string]string{
		"the tenant's concurrency": "default: {limit: 1000000, window: 1h, concurrency: 4}",
		"the capacity":             "default: {limit: 1000000, window: 1h}\ncapacity: {concurrency: 4}",
	} {
		t.Run(name, func(t *testing.T) {
			const callers, wanted, size = 60, 100, 2 * megabyte
			server := uploads.Serve(t, behindProxy(harness.New(t, policy), sendChecksum), false, nil)
			sum := checksum(io.LimitReader(zeros{}, size))
			var served, refused atomic.Int64
			start := time.Now()
			uploads.Run(callers, 1, true, func(int) bool {
				for served.Load() < wanted && !t.Failed() {
					r := newUpload(t.Context(), server, "acme", io.LimitReader(zeros{}, size))
					r.ContentLength = size
					if got := send(server, r); got.status == http.StatusTooManyRequests {
						refused.Add(1)
					} else if assert.Equal(t, sum, got.header.Get("Sum"), got.body) {
						served.Add(1)
					}
				}
				return true
			})
			// In a second, a caller has four delayed refusals, and the connection has ten that are not.
			seconds := int64(time.Since(start)/time.Second) + 1
			assert.LessOrEqual(t, refused.Load(), seconds*(5*callers+10))
			assertMemoryIsFreed(t)
		})
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// A streamWriter takes a read deadline, as the writer of an HTTP/2 stream does.
type streamWriter struct{ header http.Header }

func (w streamWriter) Header() http.Header           { return w.header }
func (streamWriter) Write(p []byte) (int, error)     { return len(p), nil }
func (streamWriter) WriteHeader(int)                 {}
func (streamWriter) SetReadDeadline(time.Time) error { return nil }

func TestOnlyAFloodOfLargeUploadsIsDelayed(t *testing.T) {
	for name, test := range map[string]struct {
		length  int64
		timeout string
		want    time.Duration
	}{
		"large":            {length: megabyte, want: 250 * time.Millisecond},
		"unknown length":   {length: -1, want: 250 * time.Millisecond},
		"small":            {length: 1000},
		"a short deadline": {length: megabyte, timeout: "200m", want: 100 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				release := make(chan struct{})
				defer close(release)
				l := harness.New(t, "default: {limit: 1, window: 1h}")
				handler := behindProxy(l, func(http.ResponseWriter, *http.Request) { <-release })
				timeUpload := func() time.Duration {
					r, _ := http.NewRequestWithContext(t.Context(), post, "/", strings.NewReader("body"))
					r.ProtoMajor, r.ContentLength = 2, test.length
					r.Header.Set("Authorization", "acme")
					r.Header.Set("Grpc-Timeout", test.timeout)
					start := time.Now()
					handler.ServeHTTP(streamWriter{http.Header{}}, r)
					return time.Since(start)
				}
				go timeUpload()
				synctest.Wait()

				for range 10 {
					assert.Zero(t, timeUpload())
				}
				assert.Equal(t, test.want, timeUpload())
				time.Sleep(time.Second)
				assert.Zero(t, timeUpload(), "the flood is over")
			})
		})
	}
}
