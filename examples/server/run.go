package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// run serves until ctx ends, then drains the calls in flight and flushes the
// metrics.
func run(ctx context.Context, c config, out io.Writer) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	policies, err := policyfile.Watch(ctx, c.policyPath)
	if err != nil {
		return fmt.Errorf("load the policy: %w", err)
	}

	metrics, err := newMetrics(ctx)
	if err != nil {
		return fmt.Errorf("set up metrics: %w", err)
	}
	defer func() { err = errors.Join(err, metrics.flush(ctx)) }()

	options := []tenantlimit.Option{tenantlimit.WithMeterProvider(metrics.provider)}

	// The deferred calls close the limiter, then the store, then the client,
	// which the store needs to give its leases back.
	redisClient, err := c.redis.Client()
	if err != nil {
		return err
	}
	if redisClient != nil {
		defer redisClient.Close()
		store, err := c.redis.Store(redisClient)
		if err != nil {
			return err
		}
		defer store.Close()
		options = append(options, tenantlimit.WithStore(store))
	}

	limiter, err := tenantlimit.New(policies, options...)
	if err != nil {
		return err
	}
	defer limiter.Close()

	var network net.ListenConfig
	grpcListener, err := network.Listen(ctx, "tcp", c.grpcAddr)
	if err != nil {
		return fmt.Errorf("-grpc: %w", err)
	}
	defer grpcListener.Close()
	httpListener, err := network.Listen(ctx, "tcp", c.httpAddr)
	if err != nil {
		return fmt.Errorf("-http: %w", err)
	}
	defer httpListener.Close()

	conn, err := dialForGateway(reachable(grpcListener.Addr()))
	if err != nil {
		return err
	}
	defer conn.Close()
	handler, err := newHTTPHandler(ctx, conn, metrics.handler)
	if err != nil {
		return err
	}

	printBanner(out, grpcListener.Addr(), httpListener.Addr(), c.policyPath, c.redis.Describe(redisClient), metrics)
	// The gateway stops first, because its requests need the gRPC server to finish.
	return serve(ctx,
		httpServer(handler, httpListener),
		grpcServer(newGRPCServer(c.tokens, limiter), grpcListener),
	)
}

// reachable returns an address at which this machine can dial a listener. It
// differs only for a listener on every interface.
func reachable(addr net.Addr) string {
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		return fmt.Sprintf("localhost:%d", tcp.Port)
	}
	return addr.String()
}
