// Package redisoverrides shares a [policy.Set]'s overrides among a fleet, through
// Redis or Valkey.
//
// Redis holds the truth, and each node copies it twice a second. While Redis is
// away a node keeps what it has, and still ends each override on time by its own
// clock. If Redis comes back empty, the nodes put the overrides back.
package redisoverrides

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/rediskey"
	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	pollInterval = 500 * time.Millisecond
	// requestTimeout bounds a request, and New's wait for the first copy.
	requestTimeout = time.Second
)

//go:embed write.lua
var writeLua string

var write = redis.NewScript(writeLua)

// A Store keeps a Set's overrides the same as those in Redis. Change them only
// through the Store: what is set on the Set directly may be undone at any time.
type Store struct {
	options
	client   redis.UniversalClient
	key      string
	policies *policy.Set

	// lock is held from asking Redis until the Set has the answer, so that an
	// old copy cannot undo a newer change. It is a channel so that a wait for it
	// can end with its context.
	lock chan struct{}
	// revision is that of the latest copy, or nil if there is none.
	revision *string
	// unreadable reports a record that the latest copy had to leave out.
	unreadable error

	err    atomic.Pointer[error]
	faults faultlog.Log
	stop   context.CancelFunc
	poller sync.WaitGroup
}

// An Option configures [New].
type Option func(*options)

type options struct {
	prefix string
	logger *slog.Logger
}

// WithPrefix sets how the key starts: up to 64 bytes, with no brace. The default
// is "tenantlimit".
func WithPrefix(prefix string) Option { return func(o *options) { o.prefix = prefix } }

// WithLogger sets where faults are logged. The default is [slog.Default].
// Changes go to the Set's logger.
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// New starts copying overrides to policies. It waits up to a second for the first
// copy, so that a node starts with them, but Redis need not be up. Close the
// Store before the client.
func New(client redis.UniversalClient, policies *policy.Set, opts ...Option) (*Store, error) {
	o := options{prefix: rediskey.DefaultPrefix}
	for _, opt := range opts {
		opt(&o)
	}
	if client == nil || policies == nil {
		return nil, errors.New("redisoverrides: the client or the policy set is nil")
	}
	if err := rediskey.CheckPrefix(o.prefix); err != nil {
		return nil, fmt.Errorf("redisoverrides: %w", err)
	}
	// By default, a Client ignores a context's deadline.
	if single, ok := client.(*redis.Client); ok {
		client = single.WithTimeout(requestTimeout)
	}

	ctx, stop := context.WithCancel(context.Background())
	s := &Store{options: o, client: client, key: o.prefix + ":v1:overrides", policies: policies, lock: make(chan struct{}, 1), stop: stop}
	s.err.Store(new(errors.New("redisoverrides: Redis has not answered yet")))
	tried := make(chan struct{})
	s.poller.Go(func() { s.poll(ctx, sync.OnceFunc(func() { close(tried) })) })
	select {
	case <-tried:
	case <-time.After(requestTimeout):
	}
	return s, nil
}

// Close stops copying and waits for that. The overrides in force run to their
// ends. It may be called more than once, and returns nil.
func (s *Store) Close() error {
	s.stop()
	s.poller.Wait()
	return nil
}

// Err reports why this node's copy may be out of date, or nil.
func (s *Store) Err() error { return *s.err.Load() }

// SetOverride puts o in force on this node at once, and on the others within a
// second. A mistake in o is a [policy.FieldError], and changes nothing. After any
// other error, Redis may or may not have it.
func (s *Store) SetOverride(ctx context.Context, o policy.Override) error {
	// Redis stores the end in milliseconds.
	o.Until = o.Until.Truncate(time.Millisecond)
	if err := s.policies.CheckOverride(o); err != nil {
		return err
	}
	return s.withLock(ctx, func(ctx context.Context) error {
		if err := s.refreshLocked(ctx); err != nil {
			return err
		}
		if _, err := s.writeLocked(ctx, "change", tenantField+o.Tenant, encode(o)); err != nil {
			return err
		}
		return s.policies.SetOverride(o)
	})
}

// ClearOverride ends a tenant's override everywhere, and reports whether it had one.
func (s *Store) ClearOverride(ctx context.Context, tenant, by string) (found bool, err error) {
	err = s.withLock(ctx, func(ctx context.Context) error {
		// With an up-to-date copy, the Set has the override to log as cleared.
		if err := s.refreshLocked(ctx); err != nil {
			return err
		}
		found, err = s.writeLocked(ctx, "change", tenantField+tenant, "")
		if err != nil {
			return err
		}
		found = s.policies.ClearOverride(tenant, by) || found
		return nil
	})
	return found, err
}

// writeLocked takes fields and values in pairs. See write.lua.
func (s *Store) writeLocked(ctx context.Context, mode string, pairs ...string) (found bool, err error) {
	s.revision = nil
	n, err := write.Run(ctx, s.client, []string{s.key}, append([]string{rand.Text(), mode}, pairs...)).Int()
	return n > 0, err
}

// restoreLocked runs when Redis has no hash. Clearing the last override leaves
// one, so if this node has overrides, Redis has lost them.
func (s *Store) restoreLocked(ctx context.Context) error {
	var pairs []string
	for _, o := range s.policies.Overrides() {
		pairs = append(pairs, tenantField+o.Tenant, encode(o))
	}
	if len(pairs) == 0 {
		return nil
	}
	_, err := s.writeLocked(ctx, "restore", pairs...)
	if err == nil {
		faultlog.OrDefault(s.logger).Warn("tenantlimit: Redis had lost the overrides; they are back", "count", len(pairs)/2)
	}
	return err
}

// withLock runs f while holding the lock, with requestTimeout as its deadline.
func (s *Store) withLock(ctx context.Context, f func(context.Context) error) (err error) {
	select {
	case s.lock <- struct{}{}:
		defer func() { <-s.lock }()
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err = f(ctx)
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("redisoverrides: %w", err)
	}
	return nil
}

func (s *Store) poll(ctx context.Context, tried func()) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		err := s.withLock(ctx, func(ctx context.Context) error { return cmp.Or(s.refreshLocked(ctx), s.unreadable) })
		if ctx.Err() != nil {
			return
		}
		s.err.Store(&err)
		if err != nil {
			s.faults.Warn(s.logger, "tenantlimit: overrides on this node may be out of date", func() []slog.Attr {
				return []slog.Attr{slog.String("error", err.Error())}
			})
		}
		tried()
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// refreshLocked reads the whole hash only when its revision has changed.
func (s *Store) refreshLocked(ctx context.Context) error {
	revision, err := s.client.HGet(ctx, s.key, revisionField).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	if revision == "" {
		if err := s.restoreLocked(ctx); err != nil {
			return err
		}
	}
	if s.revision != nil && revision == *s.revision {
		return nil
	}
	fields, err := s.client.HGetAll(ctx, s.key).Result()
	if err != nil {
		return err
	}
	var overrides []policy.Override
	overrides, s.unreadable = decodeAll(fields)
	s.revision = new(fields[revisionField])
	return s.policies.ReplaceOverrides(overrides)
}
