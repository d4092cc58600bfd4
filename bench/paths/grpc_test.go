package paths

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/ratelimit"
	"golang.org/x/time/rate"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	tl "github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

type unary struct {
	name string
	make func(testing.TB) grpc.UnaryServerInterceptor
}

func ourUnary(text string, opts ...tl.Option) unary {
	return unary{"ours", func(tb testing.TB) grpc.UnaryServerInterceptor {
		return limiter(tb, text, opts...).UnaryServerInterceptor()
	}}
}

var ourUnaryNoHeaders = ourUnary(oneBudget, tl.WithoutHeaders())

type limitFunc func(context.Context) error

func (f limitFunc) Limit(ctx context.Context) error { return f(ctx) }

// standing is what a token bucket can tell a client.
type standing struct {
	remaining, reset string
	wait             time.Duration
}

func decideBucket(ctx context.Context, r *registry[*rate.Limiter]) (standing, bool) {
	tenant, _ := tl.TenantFromContext(ctx)
	e, now := r.find(tenant), time.Now()
	ok := e.count(e.state.AllowN(now, 1))
	left, each := e.state.TokensAt(now), float64(time.Second)/float64(e.state.Limit())
	whole := now.Add(time.Duration((float64(e.state.Burst()) - left) * each))
	return standing{strconv.Itoa(int(left)), strconv.FormatInt(whole.Unix()+1, 10), time.Duration((1 - left) * each)}, ok
}

func (s standing) retryAfter() string { return strconv.Itoa(int(s.wait/time.Second) + 1) }

var errLimited = errors.New("rate limit exceeded")

// middleware is go-grpc-middleware over x/time/rate, with our headers and trailers. It cannot
// send a status with details, so for those the same limiter has an interceptor of its own.
func middleware(limit int, details bool) unary {
	return unary{"grpc-middleware", func(testing.TB) grpc.UnaryServerInterceptor {
		r, limitText := buckets(limit, time.Hour), []string{strconv.Itoa(limit)}
		decide := func(ctx context.Context) (standing, error) {
			s, ok := decideBucket(ctx, r)
			md := metadata.MD{"x-ratelimit-limit": limitText, "x-ratelimit-remaining": {s.remaining}, "x-ratelimit-reset": {s.reset}}
			if ok {
				return s, grpc.SetHeader(ctx, md)
			}
			md["retry-after"] = []string{s.retryAfter()}
			md["grpc-retry-pushback-ms"] = []string{strconv.FormatInt(s.wait.Milliseconds(), 10)}
			_ = grpc.SetTrailer(ctx, md)
			return s, errLimited
		}
		if !details {
			return ratelimit.UnaryServerInterceptor(limitFunc(func(ctx context.Context) error {
				_, err := decide(ctx)
				return err
			}))
		}
		return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			s, err := decide(ctx)
			if err == nil {
				return next(ctx, req)
			}
			message := fmt.Sprintf("rate limit exceeded under rule main: retry in %ss", s.retryAfter())
			return nil, must(status.New(codes.ResourceExhausted, message).WithDetails(
				&errdetails.RetryInfo{RetryDelay: durationpb.New(s.wait)},
				&errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{{Subject: "main", Description: message, QuotaId: "main", QuotaValue: int64(limit)}}},
				&errdetails.ErrorInfo{Reason: "RATE_LIMIT_EXCEEDED", Domain: "example", Metadata: map[string]string{
					"rule": "main", "reason": "rate", "limit": limitText[0], "remaining": s.remaining, "reset": s.reset,
				}})).Err()
		}
	}}
}

var middlewareNoHeaders = unary{"grpc-middleware", func(tb testing.TB) grpc.UnaryServerInterceptor {
	decide := viaRate(roomy, time.Minute)(tb)
	return ratelimit.UnaryServerInterceptor(limitFunc(func(ctx context.Context) error {
		if tenant, _ := tl.TenantFromContext(ctx); !decide(tenant) {
			return errLimited
		}
		return nil
	}))
}}

// onlyMetadata is what grpc-go charges for metadata that was made in advance.
func onlyMetadata(refuses bool) unary {
	md := metadata.Pairs("x-ratelimit-limit", "1", "x-ratelimit-remaining", "1", "x-ratelimit-reset", "1")
	var err error
	if refuses {
		md = metadata.Join(md, metadata.Pairs("retry-after", "1", "grpc-retry-pushback-ms", "1"))
		err = status.Error(codes.ResourceExhausted, "")
	}
	return unary{"floor", func(testing.TB) grpc.UnaryServerInterceptor {
		return func(ctx context.Context, _ any, _ *grpc.UnaryServerInfo, _ grpc.UnaryHandler) (any, error) {
			_ = grpc.SetHeader(ctx, md)
			return nil, err
		}
	}}
}

var noLimiter = unary{"floor", func(testing.TB) grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		return next(ctx, req)
	}
}}

// A transportStream takes metadata as grpc-go's own does, by copying it under a lock.
type transportStream struct {
	grpc.ServerTransportStream
	mu sync.Mutex
	md metadata.MD
}

func (s *transportStream) SetHeader(md metadata.MD) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.md = metadata.Join(s.md, md)
	return nil
}

func (s *transportStream) SetTrailer(md metadata.MD) error { return s.SetHeader(md) }

// callContext has the layers that a server gives an authenticated call.
func callContext(tb testing.TB, stream grpc.ServerTransportStream, tenant string, md metadata.MD) context.Context {
	ctx := peer.NewContext(tb.Context(), &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1234}})
	ctx = metadata.NewIncomingContext(ctx, md)
	return tl.ContextWithTenant(grpc.NewContextWithServerTransportStream(ctx, stream), tenant)
}

func onlyAToken() metadata.MD { return metadata.Pairs("authorization", "token") }

func inProcess(u unary) side {
	return inProcessWith(u, func(int) metadata.MD { return onlyAToken() })
}

// inProcessWith is given each tenant's incoming metadata, by the tenant's index.
func inProcessWith(u unary, metadataOf func(tenant int) metadata.MD) side {
	return side{u.name, func(tb testing.TB, tenants []string) func() job {
		intercept, info := u.make(tb), &grpc.UnaryServerInfo{FullMethod: method}
		handler := func(context.Context, any) (any, error) { return nil, nil }
		return func() job {
			stream := &new(struct {
				transportStream
				_ [64]byte // This keeps the callers' streams off each other's cache lines.
			}).transportStream
			var calls []context.Context
			for i, tenant := range tenants {
				calls = append(calls, callContext(tb, stream, tenant, metadataOf(i)))
			}
			return func(i int) bool {
				stream.md = nil
				_, err := intercept(calls[i%len(calls)], nil, info, handler)
				return err == nil
			}
		}
	}}
}

func ourInProcess(text string) side { return inProcess(ourUnary(text)) }

type echo struct{ testpb.UnimplementedEchoServer }

func (echo) Unary(context.Context, *testpb.Note) (*testpb.Note, error) { return new(testpb.Note), nil }

// serve starts a server on loopback, and returns its address.
func serve(tb testing.TB, interceptors ...grpc.UnaryServerInterceptor) string {
	server := grpc.NewServer(grpc.ChainUnaryInterceptor(interceptors...))
	testpb.RegisterEchoServer(server, echo{})
	listener := must(new(net.ListenConfig).Listen(bg, "tcp", "127.0.0.1:0"))
	go func() { _ = server.Serve(listener) }()
	tb.Cleanup(server.Stop)
	return listener.Addr().String()
}

func dial(tb testing.TB, address string, opts ...grpc.DialOption) *grpc.ClientConn {
	conn := must(grpc.NewClient(address, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...))
	tb.Cleanup(func() { check(conn.Close()) })
	return conn
}

func tenantFromRequest(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
	return next(tl.ContextWithTenant(ctx, req.(*testpb.Note).GetText()), req)
}

// loopback times whole RPCs, with the client in the same process.
func loopback(u unary) side {
	return side{u.name, func(tb testing.TB, tenants []string) func() job {
		client := testpb.NewEchoClient(dial(tb, serve(tb, tenantFromRequest, u.make(tb))))
		return func() job {
			return func(i int) bool {
				_, err := client.Unary(bg, &testpb.Note{Text: tenants[i%len(tenants)]})
				return err == nil
			}
		}
	}}
}

// An idleStream has a message whenever it is asked, and takes any at once.
type idleStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s idleStream) Context() context.Context  { return s.ctx }
func (idleStream) SetHeader(metadata.MD) error { return nil }
func (idleStream) SetTrailer(metadata.MD)      {}
func (idleStream) RecvMsg(any) error           { return nil }
func (idleStream) SendMsg(any) error           { return nil }

func recv(s grpc.ServerStream) error { return s.RecvMsg(nil) }
func send(s grpc.ServerStream) error { return s.SendMsg(nil) }

// onStreams gives each caller an open stream for each tenant.
func onStreams(name string, start func(testing.TB) grpc.StreamServerInterceptor, use func(grpc.ServerStream) error) side {
	return side{name, func(tb testing.TB, tenants []string) func() job {
		intercept, info := start(tb), &grpc.StreamServerInfo{FullMethod: "/demo.v1.Api/Chat", IsClientStream: true, IsServerStream: true}
		var open sync.WaitGroup
		tb.Cleanup(open.Wait)
		return func() job {
			var streams []grpc.ServerStream
			for _, tenant := range tenants {
				opened, inner := make(chan grpc.ServerStream), idleStream{ctx: callContext(tb, nil, tenant, onlyAToken())}
				open.Go(func() {
					_ = intercept(nil, inner, info, func(_ any, s grpc.ServerStream) error {
						opened <- s
						<-s.Context().Done()
						return nil
					})
				})
				streams = append(streams, <-opened)
			}
			return func(i int) bool { return use(streams[i%len(streams)]) == nil }
		}
	}}
}

func ourStream(text string) func(testing.TB) grpc.StreamServerInterceptor {
	return func(tb testing.TB) grpc.StreamServerInterceptor { return limiter(tb, text).StreamServerInterceptor() }
}

// A pacedStream paces what it receives, and looks for a block before it sends.
type pacedStream struct {
	grpc.ServerStream
	tenant  string
	bucket  *rate.Limiter
	blocked *sync.Map
}

func (s *pacedStream) RecvMsg(m any) error {
	if err := s.ServerStream.RecvMsg(m); err != nil || s.bucket.Allow() {
		return err
	}
	return s.bucket.Wait(s.Context())
}

func (s *pacedStream) SendMsg(m any) error {
	if _, blocked := s.blocked.Load(s.tenant); blocked {
		return errLimited
	}
	return s.ServerStream.SendMsg(m)
}

func stockStream(testing.TB) grpc.StreamServerInterceptor {
	r, blocked := buckets(roomy, time.Minute), new(sync.Map)
	blocked.Store("spammer", true)
	return func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		tenant, _ := tl.TenantFromContext(ss.Context())
		return next(srv, &pacedStream{ss, tenant, r.find(tenant).state, blocked})
	}
}
