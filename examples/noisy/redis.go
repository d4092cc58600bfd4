package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// redisTimeout is far above the store's default, so that a busy machine does
// not end the run.
const redisTimeout = 3 * time.Second

func reach(ctx context.Context, client *redis.Client) error {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	if err := client.Ping(ctx).Err(); err != nil {
		return fmt.Errorf("cannot reach Redis at %s: %w", client.Options().Addr, err)
	}
	return nil
}

// A strictStore ends the run at Redis's first fault. The limiter would fail
// open, which is right for a server but would make the figures mislead.
type strictStore struct {
	*redisstore.Store
	abort context.CancelCauseFunc
}

func (s strictStore) Take(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	err := s.Store.Take(ctx, group, counters, results)
	if err != nil && ctx.Err() == nil {
		s.abort(fmt.Errorf("stopped because Redis failed during the run: %w", err))
	}
	return err
}
