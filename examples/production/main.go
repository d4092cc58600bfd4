// Production is one node of a fleet, with a policy file, Redis, metrics, the admin routes and an orderly shutdown.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/exporters/otlp/otlpmetric/otlpmetricgrpc"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

var (
	policyPath = flag.String("policy", "limits.yaml", "the policy file")
	redisAddr  = flag.String("redis", "", "Redis's host:port (required)")
	grpcAddr   = flag.String("grpc", "127.0.0.1:50051", "where to serve gRPC")
	adminPort  = flag.String("admin-port", "8081", "the loopback port of the admin routes")
)

func main() {
	flag.Parse()
	if *redisAddr == "" {
		log.Fatal("-redis is required")
	}
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// run serves until a signal arrives. Each part is made after the parts that it
// uses, so the deferred calls close it before them.
func run() (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	policies, err := policyfile.Watch(ctx, *policyPath)
	if err != nil {
		return err
	}

	exporter, err := otlpmetricgrpc.New(ctx) // reads OTEL_EXPORTER_OTLP_ENDPOINT
	if err != nil {
		return err
	}
	meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewPeriodicReader(exporter)))
	defer func() { err = errors.Join(err, meters.Shutdown(context.Background())) }()

	client := redis.NewClient(&redis.Options{Addr: *redisAddr, Password: os.Getenv("REDIS_PASSWORD")})
	defer client.Close()

	counters, err := redisstore.New(client)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, counters.Close()) }()

	overrides, err := redisoverrides.New(client, policies)
	if err != nil {
		return err
	}
	defer overrides.Close()

	limiter, err := tenantlimit.New(policies, tenantlimit.WithStore(counters), tenantlimit.WithMeterProvider(meters))
	if err != nil {
		return err
	}
	defer limiter.Close()

	authorize, err := admin.BearerTokens(admin.Token{Name: "on-call", Secret: os.Getenv("TENANTLIMIT_TOKEN"), Access: admin.Write})
	if err != nil {
		return fmt.Errorf("TENANTLIMIT_TOKEN: %w", err)
	}
	routes, err := admin.New(limiter, authorize, admin.WithSharedOverrides(overrides))
	if err != nil {
		return err
	}
	defer routes.Close()

	// Authentication comes first, because it tells the limiter who the tenant is.
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(auth.UnaryServerInterceptor(authenticate), limiter.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(auth.StreamServerInterceptor(authenticate), limiter.StreamServerInterceptor()),
		grpc.WaitForHandlers(true), // so that no handler outlives the limiter
	)
	registerServices(server)
	if err := limiter.CheckMethods(server); err != nil {
		log.Print(err) // not fatal, since the policy may name a method that is yet to be deployed
	}
	return serve(ctx, server, routes)
}

// serve returns once ctx has ended or a server has failed, and the calls in flight are over.
func serve(ctx context.Context, server *grpc.Server, routes http.Handler) error {
	var network net.ListenConfig
	adminListener, err := network.Listen(ctx, "tcp", "127.0.0.1:"+*adminPort)
	if err != nil {
		return err
	}
	failed := make(chan error, 2)
	adminServer := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	go func() { failed <- adminServer.Serve(adminListener) }()
	defer adminServer.Close()

	grpcListener, err := network.Listen(ctx, "tcp", *grpcAddr)
	if err != nil {
		return err
	}
	go func() { failed <- server.Serve(grpcListener) }()
	log.Printf("serving gRPC on %s and the admin routes on http://%s/", grpcListener.Addr(), adminListener.Addr())

	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	cutOff := time.AfterFunc(10*time.Second, server.Stop) // some streams never end by themselves
	defer cutOff.Stop()
	server.GracefulStop()
	return err
}
