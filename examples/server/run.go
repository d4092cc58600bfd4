package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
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

	options := []tenantlimit.Option{tenantlimit.WithMeterProvider(metrics.provider), tenantlimit.WithCallFunc(setUser)}
	var adminOptions []admin.Option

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

		overrides, err := redisoverrides.New(redisClient, policies)
		if err != nil {
			return err
		}
		defer overrides.Close()
		adminOptions = append(adminOptions, admin.WithSharedOverrides(overrides))
	}

	limiter, err := tenantlimit.New(policies, options...)
	if err != nil {
		return err
	}
	defer limiter.Close()

	var madeUpToken string
	if c.adminToken == "" {
		madeUpToken = rand.Text()
	}
	adminHandler, err := newAdmin(limiter, cmp.Or(c.adminToken, madeUpToken), adminOptions...)
	if err != nil {
		return err
	}
	defer adminHandler.Close()

	ls, err := listen(ctx, c)
	defer ls.close()
	if err != nil {
		return err
	}
	conn, err := dialForGateway(reachable(ls.grpc.Addr()))
	if err != nil {
		return err
	}
	defer conn.Close()
	handler, err := newHTTPHandler(ctx, conn, metrics.handler)
	if err != nil {
		return err
	}

	printBanner(out, ls, c.policyPath, c.redis.Describe(redisClient), madeUpToken, metrics)
	// The gateway stops first, because its requests need the gRPC server to finish.
	return serve(ctx,
		httpServer(handler, ls.http),
		httpServer(adminHandler, ls.admin),
		grpcServer(newGRPCServer(c.tokens, limiter), ls.grpc),
	)
}

// newAdmin has one token for everything. A real server would give each operator
// their own, since the log names the token.
func newAdmin(limiter *tenantlimit.Limiter, token string, opts ...admin.Option) (*admin.Handler, error) {
	authorize, err := admin.BearerTokens(admin.Token{Name: "operator", Secret: token, Access: admin.Write})
	if err != nil {
		return nil, fmt.Errorf("TENANTLIMIT_TOKEN: %w", err)
	}
	return admin.New(limiter, authorize, opts...)
}
