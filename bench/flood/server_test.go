package flood

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/ratelimit"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/taplimit"
)

var limiters = []string{"go-grpc-middleware", "tenantlimit", "hold", "hold+tap"}

// These are calls a minute.
const quietLimit, loudLimit = 1_000_000, 10

// buckets is a limiter for go-grpc-middleware's interceptor.
type buckets map[string]*rate.Limiter

func (b buckets) Limit(ctx context.Context) error {
	if tenant, _ := tenantlimit.TenantFromContext(ctx); !b[tenant].Allow() {
		return errors.New("rate limit exceeded")
	}
	return nil
}

func authenticate(ctx context.Context) (context.Context, error) {
	return tenantlimit.ContextWithTenant(ctx, metadata.ValueFromIncomingContext(ctx, "authorization")[0]), nil
}

func limiterOptions(name string, l load) ([]grpc.ServerOption, error) {
	if name == "go-grpc-middleware" {
		limiter := buckets{"quiet": rate.NewLimiter(quietLimit/60.0, quietLimit), "loud": rate.NewLimiter(loudLimit/60.0, loudLimit)}
		return []grpc.ServerOption{grpc.ChainUnaryInterceptor(ratelimit.UnaryServerInterceptor(limiter))}, nil
	}
	limiter, err := newLimiter(name, l)
	if err != nil {
		return nil, err
	}
	options := []grpc.ServerOption{grpc.ChainUnaryInterceptor(limiter.UnaryServerInterceptor())}
	if strings.Contains(name, "tap") {
		options = append(options, grpc.InTapHandle(taplimit.Handle(limiter, "authorization")))
	}
	return options, nil
}

func newLimiter(name string, l load) (*tenantlimit.Limiter, error) {
	config := policy.Config{
		Default: policy.Policy{Budget: policy.PerMinute(quietLimit)},
		Tenants: map[string]policy.Policy{"loud": {Budget: policy.PerMinute(loudLimit)}},
	}
	if strings.Contains(name, "hold") {
		config.Refusals = policy.Refusals{Hold: time.Second, Shared: l.sharedHolds}
	}
	policies, err := policy.NewSet(config)
	if err != nil {
		return nil, err
	}
	return tenantlimit.New(policies)
}

// serve prints its address, and serves until the process ends.
func serve(limiter string, l load) error {
	if l.front == viaProxy || l.front == viaBareProxy {
		return serveLimitedHTTP(limiter, l)
	}
	options, err := limiterOptions(limiter, l)
	if err != nil {
		return err
	}
	if l.shared {
		options = append(options, grpc.MaxConcurrentStreams(100))
	}
	server := grpc.NewServer(append(options, grpc.UnaryInterceptor(auth.UnaryServerInterceptor(authenticate)))...)
	testpb.RegisterEchoServer(server, new(harness.Echo))
	return listenAnd(server.Serve)
}

// listenAnd prints the address that it gives to serve.
func listenAnd(serve func(net.Listener) error) error {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	return serve(listener)
}
