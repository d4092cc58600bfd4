package main

import (
	"context"
	"crypto/rand"
	"io"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// playLimited is playPolicy with the scenario's budget for every tenant.
func (s scenario) playLimited(ctx context.Context, progress io.Writer, redisClient *redis.Client) (results, error) {
	return s.playPolicy(ctx, progress, redisClient, policy.Config{Default: policy.Policy{Budget: policy.PerSecond(int64(s.budget))}})
}

// playPolicy is play with a limiter and a store on each node. They count in
// memory if redisClient is nil.
func (s scenario) playPolicy(ctx context.Context, progress io.Writer, redisClient *redis.Client, config policy.Config) (results, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)

	policies, err := policy.NewSet(config)
	if err != nil {
		return nil, err
	}
	// A random prefix keeps other runs from spending these budgets.
	prefix := "tenantlimit-noisy-" + rand.Text()

	limiters := make([]grpc.UnaryServerInterceptor, s.nodes)
	for node := range limiters {
		var options []tenantlimit.Option
		if redisClient != nil {
			store, err := s.redis.Store(redisClient, redisstore.WithPrefix(prefix), redisstore.WithTimeout(redisTimeout))
			if err != nil {
				return nil, err
			}
			defer store.Close()
			options = append(options, tenantlimit.WithStore(strictStore{store, abort}))
		}
		limiter, err := tenantlimit.New(policies, options...)
		if err != nil {
			return nil, err
		}
		defer limiter.Close()
		limiters[node] = limiter.UnaryServerInterceptor()
	}
	return s.play(ctx, progress, limiters...)
}
