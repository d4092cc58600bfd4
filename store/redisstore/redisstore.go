// Package redisstore counts usage in Redis or Valkey, so that a fleet of servers
// shares each budget. It works with a single server, Sentinel, Cluster and Ring.
//
// One script decides all of a call's counters. Rolling windows and leases follow Redis's clock. The node's own
// clock chooses the current period. Calls that wait at the same time share a round trip, and tenants take
// turns. A node refuses the calls that it knows cannot fit without asking Redis, so a flood does not reach
// Redis.
//
// No call waits on Redis longer than the timeout, whatever the client's own settings. [WithTimeout] says what
// counts towards it. While Redis is away, calls fail at once, and a limiter then lets them through. If Redis
// loses data in a restart, a failover or an eviction, budgets forget that usage. The nodes repair the record of
// what was served. Where they cannot, a list of it ends in [store.ErrIncomplete].
//
// If Redis's clock goes back, windows go back with it. If it jumps forward, usage and leases expire sooner. A
// corrupt value counts as one fault and is replaced. Calls may fail open while their Cluster slot moves. They
// may also fail open on a new connection, if the four round trips that set it up take longer than the timeout.
// To refuse calls without asking Redis, a node keeps copies of spent budgets, which take up to 64 MB.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/keyprefix"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore/internal/record"
)

// A Store is a [store.Store] and a [store.Ledger] in Redis. It is safe for
// concurrent use.
type Store struct {
	options
	prefixHandle
	client   redis.UniversalClient
	fallback *store.Memory // It is nil unless it was asked for.
	epoch    time.Time

	main    *shard                     // It takes the calls whose server is not known.
	shards  *xsync.Map[string, *shard] // The key is the server's address, which is empty for main.
	cluster *redis.ClusterClient       // This is the client, if it is a ClusterClient.
	ring    *redis.Ring                // This is the client, if it is a Ring.
	mapped  atomic.Bool                // The cluster's layout is known.

	keys     keyCache
	refusals refusals
	advances advances
	ends     pendingEnds
	record   *record.Record
	// generations counts each group's resets and overdrafts. Several groups may share an entry. An advance from an
	// earlier generation may not be spent.
	generations [1024]atomic.Uint32
	abandoned   failopen.Refunds // These are for callers who left while their take was in flight.

	closed         context.Context
	stop           context.CancelFunc
	usedAfterClose atomic.Bool

	mu      sync.Mutex
	running int           // This counts the Store's goroutines.
	idle    chan struct{} // It is closed when they have all ended.
}

// prefixHandle lets a limiter check that shared overrides have a prefix if the Store has one.
type prefixHandle = keyprefix.Handle

// An Option configures [New].
type Option func(*options)

type options struct {
	prefix             string
	timeout            time.Duration
	advancing, degrade bool
	logger             *slog.Logger

	// Only tests change these.
	longestWait time.Duration // A busy node waits this long for a reply, unless the timeout is longer.
	scripts     scripts
	since       func(time.Time) time.Duration
	wallClock   func() time.Time
}

// WithPrefix sets how every key starts: up to 64 bytes, with no brace. The
// default is "tenantlimit". Services that share a prefix share their budgets.
// If you use package redisoverrides, give it a prefix too, or set-up fails.
func WithPrefix(prefix string) Option { return func(o *options) { o.prefix = prefix } }

// WithTimeout sets the longest that a call waits for Redis's reply. The default is
// 50 ms. Time that the call spends behind its own tenant's backlog, or waiting
// for this node's CPU, is not Redis's and does not count.
func WithTimeout(d time.Duration) Option { return func(o *options) { o.timeout = d } }

// WithLeases lets a node take up to 1% of a busy budget in advance, and spend it with no round trip. The limit
// is still never exceeded. In return, a call may be refused while each node still holds up to 1% of the budget,
// usage counts for up to 1% longer than the window, and Remaining is approximate.
//
// Nothing is taken in advance for a call if any of its limits is exact, has a period, is a cap with
// "fleet: true", or is less than 200 times the call's cost. The option has nothing to do with a [store.Lease].
func WithLeases() Option { return func(o *options) { o.advancing = true } }

// WithFallback counts in this node's memory while Redis is away, so that each
// node admits up to the whole limit. Such results come with [store.ErrDegraded].
// By default, every call fails open.
func WithFallback() Option { return func(o *options) { o.degrade = true } }

// WithLogger sets where [New] logs its warnings about the client's options. The default is [slog.Default].
// Faults go to the limiter's logger.
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// New returns a Store that uses client. It does not wait for Redis, which need not be up. Add any hooks to the
// client before calling New, and close the Store before closing the client.
//
// New cannot change the client's options, so it logs a warning, with the cure, for each of these:
//   - TLS with a ConnMaxIdleTime that is off, or is the default of 30 minutes or more. go-redis cannot tell
//     that an idle TLS connection has been closed, and the calls that are sent on one fail.
//   - A Cluster without ContextTimeoutEnabled, unless its ReadTimeout is at most a second. A new client may ask
//     a frozen server for the Cluster's layout, and every call fails until that request ends.
//   - A Ring without ContextTimeoutEnabled whose ReadTimeout is off or over 5 s. Close waits for a frozen shard.
//
// Before go-redis 9.24, the hooks of a single server's or a Sentinel's client see the Store's commands only if
// the client's ReadTimeout is from 1 to 5 s, as the default is.
func New(client redis.UniversalClient, opts ...Option) (*Store, error) {
	o := options{
		prefix:      keyprefix.DefaultPrefix,
		timeout:     50 * time.Millisecond,
		longestWait: time.Second,
		scripts:     newScripts(quotaLua, counterLua),
		since:       time.Since,
		wallClock:   time.Now,
	}
	for _, opt := range opts {
		opt(&o)
	}
	if err := keyprefix.CheckPrefix(o.prefix); err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	switch {
	case client == nil:
		return nil, errors.New("redisstore: the client is nil")
	case o.timeout <= 0:
		return nil, fmt.Errorf("redisstore: the timeout must be positive, not %v", o.timeout)
	}

	warnOfClient(faultlog.OrDefault(o.logger), client)

	s := &Store{options: o, epoch: time.Now(), shards: xsync.NewMap[string, *shard]()}
	s.client = withSoundTimeout(client, s.ioTimeout())
	s.prefixHandle = keyprefix.NewHandle(o.prefix)
	connections := maxPipelines
	switch client := client.(type) {
	case *redis.Client:
		connections = client.Options().PoolSize
	case *redis.ClusterClient:
		s.cluster = client
	case *redis.Ring:
		s.ring = client
	}
	if o.degrade {
		fallback, err := store.NewMemory()
		if err != nil {
			return nil, err
		}
		s.fallback = fallback
	}
	s.main = newShard(s, groupKey(s.prefix, ""), connections)
	s.shards.Store("", s.main)
	s.ends.byCounter = map[uint64]*counterEnds{}
	s.ends.retrying = newChore()
	s.record = record.New(withSoundTimeout(client, longestRead), s.prefix, s.wallClock)
	s.refusals.wallClock = s.wallClock
	s.refusals.byCounter = xsync.NewMap[uint64, *snapshot]()
	s.refusals.sweeping = newChore()
	s.advances = advances{
		holders:   xsync.NewMap[uint64, *advanceHolder](),
		shares:    xsync.NewMap[uint64, int64](),
		returning: newChore(),
	}

	s.closed, s.stop = context.WithCancel(context.Background())
	s.spawn(s.keepConnectionsAlive)
	s.spawn(func() { s.runChore(s.ends.retrying, retryEndsEvery, s.retryEnds) })
	s.spawn(func() { s.runChore(s.refusals.sweeping, sweepEvery, s.sweepSnapshots) })
	s.spawn(func() { s.runChore(s.advances.returning, returnAdvancesEvery, s.returnAdvances) })
	s.spawn(s.warmUp)
	return s, nil
}

// Close sends the rest of the record, gives back what was taken in advance, stops the
// Store's goroutines and waits for them. It returns an error if some usage could not be sent.
// It may be called more than once. Later calls are still decided, each by Redis.
func (s *Store) Close() error {
	s.abandoned.WaitAll(2 * s.ioTimeout())
	s.stop()
	s.waitUntilIdle()
	s.refusals.sweep(math.MaxInt64)

	// This gives up at the first fault, since advances and leases also lapse by themselves.
	unsent := append(s.advances.drop(math.MaxInt64), s.ends.requests(func(*requestKey) bool { return true })...)
	for batch := range slices.Chunk(unsent, maxBatch) {
		if slices.ContainsFunc(s.exec(batch...), func(r reply) bool { return r.err != nil }) {
			break
		}
	}
	err := s.record.Close()
	if s.fallback != nil {
		err = errors.Join(err, s.fallback.Close())
	}
	return err
}

// spawn starts a goroutine that Close waits for.
func (s *Store) spawn(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == 0 {
		s.idle = make(chan struct{})
	}
	s.running++
	go func() {
		f()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running--
		if s.running == 0 {
			close(s.idle)
		}
	}()
}

// waitUntilIdle waits for the Store's goroutines to end. It gives up if calls arrive after Close, since those
// keep starting new ones.
func (s *Store) waitUntilIdle() {
	s.mu.Lock()
	idle := s.idle
	s.mu.Unlock()
	for {
		select {
		case <-idle:
			return
		case <-time.After(s.ioTimeout()):
			if s.usedAfterClose.Load() {
				return
			}
		}
	}
}

// ioTimeout is the longest that a call waits for a reply, however busy this node is.
func (s *Store) ioTimeout() time.Duration { return max(s.longestWait, s.timeout) }

func (s *Store) now() time.Duration { return s.since(s.epoch) }

func (s *Store) generation(id requestID) *atomic.Uint32 {
	return &s.generations[id.group%uint64(len(s.generations))]
}

// Status implements [store.Reporter].
func (s *Store) Status() store.Status {
	status := store.Status{Shared: true, Bounded: true, Keys: s.refusals.byCounter.Size() + s.advances.holders.Size()}
	for _, sh := range s.shards.All() {
		status.Err = cmp.Or(status.Err, sh.fault())
	}
	lost, recordErr := s.record.Status()
	status.Lost, status.Err = lost, cmp.Or(status.Err, recordErr)
	if s.fallback != nil {
		status.Keys += s.fallback.Status().Keys
	}
	return status
}
