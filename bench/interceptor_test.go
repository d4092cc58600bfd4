package bench

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/go-chi/httprate"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/ratelimit"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
)

// Limit is the same job for go-grpc-middleware's interceptor: find the tenant,
// decide, count, and set the three headers.
func (h *homemade) Limit(ctx context.Context) error {
	tenant, _ := tenantlimit.TenantFromContext(ctx)
	now := time.Now()
	l, ok := h.allow(tenant, now)
	if !ok {
		return errors.New("rate limit exceeded")
	}
	left := l.TokensAt(now)
	whole := now.Add(time.Duration((roomy - left) / float64(l.Limit()) * float64(time.Second)))
	return grpc.SetHeader(ctx, metadata.Pairs(
		"x-ratelimit-limit", strconv.Itoa(roomy),
		"x-ratelimit-remaining", strconv.Itoa(int(left)),
		"x-ratelimit-reset", strconv.FormatInt(whole.Unix()+1, 10)))
}

// A transportStream takes headers at the cost that grpc-go's own does: it copies
// them under a lock.
type transportStream struct {
	grpc.ServerTransportStream
	mu     sync.Mutex
	header metadata.MD
}

func (s *transportStream) SetHeader(md metadata.MD) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.header = metadata.Join(s.header, md)
	return nil
}

func BenchmarkInterceptor(b *testing.B) {
	ready := metadata.Pairs("x-ratelimit-limit", "1", "x-ratelimit-remaining", "1", "x-ratelimit-reset", "1")
	for _, c := range []struct {
		name      string
		intercept grpc.UnaryServerInterceptor
	}{
		{"tenantlimit", newLimiter(b, oneBudget).UnaryServerInterceptor()},
		{"go-grpc-middleware", ratelimit.UnaryServerInterceptor(newHomemade(b))},
		{"only-SetHeader", func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
			return nil, grpc.SetHeader(ctx, ready)
		}},
	} {
		b.Run("limiter="+c.name, func(b *testing.B) {
			info := &grpc.UnaryServerInfo{FullMethod: method}
			handler := func(context.Context, any) (any, error) { return nil, nil }
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				stream := new(transportStream)
				var calls []context.Context
				for _, tenant := range names(100) {
					calls = append(calls, tenantlimit.ContextWithTenant(grpc.NewContextWithServerTransportStream(ctx, stream), tenant))
				}
				for i := 0; pb.Next(); i++ {
					stream.header = nil
					if _, err := c.intercept(calls[i%len(calls)], nil, info, handler); err != nil || len(stream.header) != 3 {
						b.Errorf("got %v and headers %v", err, stream.header)
					}
				}
			})
		})
	}
}

// discard is a ResponseWriter that keeps only its headers.
type discard struct{ header http.Header }

func (d *discard) Header() http.Header         { return d.header }
func (d *discard) Write(p []byte) (int, error) { return len(p), nil }
func (d *discard) WriteHeader(int)             {}

func BenchmarkHTTP(b *testing.B) {
	byTenant := httprate.WithKeyFuncs(func(r *http.Request) (string, error) {
		tenant, _ := tenantlimit.TenantFromContext(r.Context())
		return tenant, nil
	})
	for name, middleware := range map[string]func(http.Handler) http.Handler{
		"tenantlimit": httplimit.Middleware(newLimiter(b, oneBudget)),
		"httprate":    httprate.NewRateLimiter(roomy, time.Minute, byTenant).Handler,
	} {
		b.Run("limiter="+name, func(b *testing.B) {
			handler := middleware(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				var requests []*http.Request
				for _, tenant := range names(100) {
					requests = append(requests, httptest.NewRequestWithContext(tenantlimit.ContextWithTenant(ctx, tenant), http.MethodGet, "/v1/search", nil))
				}
				w := &discard{http.Header{}}
				for i := 0; pb.Next(); i++ {
					clear(w.header)
					handler.ServeHTTP(w, requests[i%len(requests)])
					if len(w.header) != 3 {
						b.Errorf("got headers %v", w.header)
					}
				}
			})
		})
	}
}
