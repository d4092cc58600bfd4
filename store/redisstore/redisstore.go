// Package redisstore counts usage in Redis or Valkey, so that a fleet of servers
// shares each budget. It works with a single server, Sentinel and Cluster.
//
// One script decides all of a call's counters, on Redis's clock. Calls that
// wait at the same time share a round trip, and a refusal is remembered for a
// moment, so a flood does not reach Redis.
//
// No call waits longer than the timeout, whatever the client's own settings.
// While Redis is away, calls fail at once, which a limiter turns into letting
// them through. A restart, failover or eviction in Redis forgets usage.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/internal/rediskey"
	"github.com/tenantlimit/tenantlimit/store"
)

// A Store is a [store.Store] in Redis. It is safe for concurrent use.
type Store struct {
	options
	client   redis.UniversalClient
	fallback *store.Memory // nil unless asked for
	epoch    time.Time

	main    *shard                     // for all calls, unless the cluster's layout is known
	cluster *redis.ClusterClient       // client, if it is one
	mapped  atomic.Bool                // its layout is known
	shards  *xsync.Map[string, *shard] // by the primary's address

	cachedReplies cachedReplies

	mu      sync.Mutex // orders starting a goroutine and closing
	closed  context.Context
	running sync.WaitGroup
	close   func() error
}

// An Option configures [New].
type Option func(*options)

type options struct {
	prefix          string
	timeout         time.Duration
	leases, degrade bool

	script script
	since  func(time.Time) time.Duration
}

// WithPrefix sets how every key starts: up to 64 bytes, with no brace. The
// default is "tenantlimit". Services that share a prefix share their budgets.
func WithPrefix(prefix string) Option { return func(o *options) { o.prefix = prefix } }

// WithTimeout sets the longest that a call waits for Redis. The default is 50 ms.
func WithTimeout(d time.Duration) Option { return func(o *options) { o.timeout = d } }

// WithLeases lets a node reserve up to 1% of a busy budget and spend it with no
// round trip. The limit is still never exceeded. In return, calls may be refused
// up to 1% a node early, usage counts for up to 1% longer than the window, and
// Remaining is approximate. Exact budgets, and limits below 200, are not leased.
func WithLeases() Option { return func(o *options) { o.leases = true } }

// WithFallback counts in this node's memory while Redis is away, so that each
// node admits up to the whole limit. Such results come with [store.ErrDegraded].
// By default, every call fails open.
func WithFallback() Option { return func(o *options) { o.degrade = true } }

// New returns a Store that uses client. It does not wait for Redis, which need
// not be up. Close the Store before the client.
func New(client redis.UniversalClient, opts ...Option) (*Store, error) {
	o := options{prefix: rediskey.DefaultPrefix, timeout: 50 * time.Millisecond, script: newScript(counterLua), since: time.Since}
	for _, opt := range opts {
		opt(&o)
	}
	if err := rediskey.CheckPrefix(o.prefix); err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	switch {
	case client == nil:
		return nil, errors.New("redisstore: the client is nil")
	case o.timeout <= 0:
		return nil, fmt.Errorf("redisstore: the timeout must be positive, not %v", o.timeout)
	}

	s := &Store{options: o, client: client, epoch: time.Now(), shards: xsync.NewMap[string, *shard]()}
	switch client := client.(type) {
	case *redis.Client: // a copy that shares its connections, and gives up on a dead one sooner
		s.client = client.WithTimeout(s.patience())
	case *redis.ClusterClient:
		s.cluster = client
	}
	if o.degrade {
		var err error
		s.fallback, err = store.NewMemory()
		if err != nil {
			return nil, err
		}
	}
	s.main = newShard(s)
	s.cachedReplies.byRequestKey, s.cachedReplies.shares = xsync.NewMap[uint64, *cachedReply](), xsync.NewMap[uint64, int64]()

	closed, stop := context.WithCancel(context.Background())
	s.closed, s.close = closed, sync.OnceValue(func() error { return s.shutDown(stop) })
	s.spawn(s.tidyUntilClosed)
	s.spawn(func() { s.main.warmUp(groupKey(s.prefix, "")) })
	return s, nil
}

// Close gives leases back, stops the Store's goroutines and waits for them. It
// may be called more than once. Later calls are still decided, each by Redis.
func (s *Store) Close() error { return s.close() }

func (s *Store) shutDown(stop context.CancelFunc) error {
	s.mu.Lock()
	stop()
	s.mu.Unlock()
	s.running.Wait()
	s.returnAllLeases()
	if s.fallback != nil {
		return s.fallback.Close()
	}
	return nil
}

// spawn starts a goroutine that Close waits for, unless it is too late for that.
func (s *Store) spawn(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed.Err() != nil {
		go f()
		return
	}
	s.running.Go(f)
}

// patience is how long a round trip may go on after its callers have left.
func (s *Store) patience() time.Duration { return max(time.Second, s.timeout) }

func (s *Store) now() time.Duration { return s.since(s.epoch) }

// Status implements [store.Reporter].
func (s *Store) Status() store.Status {
	status := store.Status{Shared: true, Bounded: true, Keys: s.cachedReplies.byRequestKey.Size(), Err: s.main.fault()}
	for _, l := range s.shards.All() {
		if err := l.fault(); err != nil {
			status.Err = err
		}
	}
	if s.fallback != nil {
		status.Keys += s.fallback.Status().Keys
	}
	return status
}

// Take implements [store.Store].
func (s *Store) Take(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	id := identify(group, counters)
	if m := s.cachedReplies.find(id, group, counters); m != nil && m.answer(s.now(), s.cachedReplies.generation(id).Load(), counters, results) {
		return nil
	}
	return s.ask(ctx, opTake, id, group, counters, results)
}

// Peek implements [store.Store]. It always asks Redis.
func (s *Store) Peek(ctx context.Context, group string, counters []store.Counter, results []store.Result) error {
	return s.ask(ctx, opPeek, identify(group, counters), group, counters, results)
}

// Reset implements [store.Store]. Other nodes may repeat a refusal, or spend a
// lease, for up to a second more.
func (s *Store) Reset(ctx context.Context, group string, counters []store.Counter) error {
	if len(counters) == 0 {
		return nil
	}
	id := identify(group, counters)
	defer s.cachedReplies.generation(id).Add(1)
	if s.fallback != nil {
		if err := s.fallback.Reset(ctx, group, counters); err != nil {
			return err
		}
	}
	return s.shardFor(group).do(ctx, opReset, id, group, counters, nil)
}

func (s *Store) ask(ctx context.Context, op op, id callID, group string, counters []store.Counter, results []store.Result) error {
	for i := range counters {
		if err := counters[i].Validate(); err != nil {
			return err
		}
	}
	if len(counters) == 0 {
		return nil
	}
	fault := s.shardFor(group).do(ctx, op, id, group, counters, results)
	if fault == nil || s.fallback == nil || ctx.Err() != nil {
		return fault
	}
	decide := s.fallback.Take
	if op == opPeek {
		decide = s.fallback.Peek
	}
	if err := decide(ctx, group, counters, results); err != nil {
		return errors.Join(fault, err)
	}
	return fmt.Errorf("%w: %w", store.ErrDegraded, fault)
}

// shardFor gives each primary of a cluster its own shard, so that one that stalls
// does not take the others' calls with it.
func (s *Store) shardFor(group string) *shard {
	if s.cluster == nil {
		return s.main
	}
	return s.shardForKey(groupKey(s.prefix, group))
}

func (s *Store) shardForKey(key string) *shard {
	if !s.mapped.Load() {
		return s.main
	}
	primary, err := s.cluster.MasterForKey(context.Background(), key) // no I/O, once mapped
	if err != nil {
		return s.main
	}
	l, _ := s.shards.LoadOrCompute(primary.Options().Addr, func() (*shard, bool) { return newShard(s), false })
	return l
}
