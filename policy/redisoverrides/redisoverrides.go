// Package redisoverrides shares a [policy.Set]'s overrides among a fleet, through
// Redis or Valkey.
//
// Each node reads what has changed twice a second. While Redis is away a node
// keeps what it has, and still ends each override on time by its own clock. If
// Redis comes back empty or out of date, the nodes put back the latest change to
// each override, whether that set it or cleared it. An override's Key is stored in Redis as it is, not as a
// digest.
//
// Changes are ordered by Redis's clock, not the nodes'. The clearing of an override is remembered until an
// hour after that override would have ended. Only the latest 10,000 clearings are remembered. Once one is
// forgotten, an old snapshot or a node that was cut off can bring the override back.
package redisoverrides

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/keyprefix"
	"github.com/tenantlimit/tenantlimit/internal/overridetrace"
	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	pollInterval = 500 * time.Millisecond
	// requestTimeout bounds a request, and New's wait for the first copy.
	requestTimeout = time.Second
	// maxAttempts bounds a change that keeps meeting others to the same override.
	maxAttempts = 20
)

// A Store keeps a Set's overrides the same as those in Redis. Change them only
// through the Store: what is set on the Set directly may be undone at any time,
// unless it has [policy.Override.ThisNode].
type Store struct {
	options
	client   redis.UniversalClient
	policies *policy.Set

	// lock is held from asking Redis until the Set has the answer, so that an
	// old copy cannot undo a newer change. It is a channel so that a wait for it
	// can end with its context.
	lock chan struct{}
	// main has the overrides of main budgets, rules those of other budgets, and caps those of calls in flight.
	main, rules, caps *remoteHash
	// sweptAt is when every override was last checked, by Redis's clock.
	sweptAt time.Time

	err    atomic.Pointer[error]
	faults faultlog.Log
	stop   context.CancelFunc
	poller sync.WaitGroup
	// leave tells the Set that this Store has stopped sharing its overrides.
	leave func()
}

// An Option configures [New].
type Option func(*options)

type options struct {
	prefix       string
	prefixChosen bool
	logger       *slog.Logger
	timeout      time.Duration // Only tests change it from requestTimeout.
}

// WithPrefix sets how the keys start: up to 64 bytes, with no brace. The default
// is "tenantlimit". Services that share a prefix share their overrides. Overrides that are stored under one
// prefix are not copied to another.
//
// The option is required if a limiter of the same Set has a redisstore with a prefix of
// its own. Without it, [New] or tenantlimit.New fails, whichever is called second.
func WithPrefix(prefix string) Option {
	return func(o *options) {
		o.prefix = prefix
		o.prefixChosen = true
	}
}

// WithLogger sets where faults are logged. The default is [slog.Default].
// Changes go to the Set's logger.
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// New starts copying overrides to policies. It waits up to a second for the first
// copy, so that a node starts with them, but Redis need not be up. Close the
// Store before the client.
//
// Before go-redis 9.24, the hooks of a single server's or a Sentinel's client do not see the Store's commands.
func New(client redis.UniversalClient, policies *policy.Set, opts ...Option) (*Store, error) {
	o := options{prefix: keyprefix.DefaultPrefix, timeout: requestTimeout}
	for _, opt := range opts {
		opt(&o)
	}
	if client == nil || policies == nil {
		return nil, errors.New("redisoverrides: the client or the policy set is nil")
	}
	if err := keyprefix.CheckPrefix(o.prefix); err != nil {
		return nil, fmt.Errorf("redisoverrides: %w", err)
	}
	leave := func() {}
	if !o.prefixChosen {
		var err error
		if leave, err = compiled.ShareUnderDefaultPrefix(policies); err != nil {
			return nil, fmt.Errorf("redisoverrides: %w", err)
		}
	}
	// By default, a Client ignores a context's deadline. Before go-redis 9.24, this
	// copy lacks the client's hooks.
	if single, ok := client.(*redis.Client); ok {
		client = single.WithTimeout(o.timeout)
	}

	ctx, stop := context.WithCancel(context.Background())
	key := o.prefix + ":v1:overrides"
	s := &Store{
		options: o, client: client, policies: policies, lock: make(chan struct{}, 1), stop: stop, leave: leave,
		main:  &remoteHash{key: key, replica: newReplica(mainTarget), revision: noRevision},
		rules: &remoteHash{key: o.prefix + ":v1:rule-overrides:{" + key + "}", replica: newReplica(ruleTarget), revision: noRevision},
		caps:  &remoteHash{key: o.prefix + ":v1:cap-overrides:{" + key + "}", replica: newReplica(capTarget), revision: noRevision},
	}
	s.err.Store(new(errors.New("redisoverrides: Redis has not answered yet")))
	tried := make(chan struct{})
	s.poller.Go(func() { s.poll(ctx, sync.OnceFunc(func() { close(tried) })) })
	select {
	case <-tried:
	case <-time.After(o.timeout):
	}
	return s, nil
}

// Close stops copying and waits for that. The overrides in force run to their
// ends, and [Store.Err] says that copying has stopped. It may be called more than once,
// and returns nil.
func (s *Store) Close() error {
	s.stop()
	s.poller.Wait()
	s.err.Store(new(errors.New("redisoverrides: the store is closed, so copying has stopped")))
	s.leave()
	return nil
}

// Err reports why this node's copy may be out of date, or nil.
func (s *Store) Err() error { return *s.err.Load() }

// SetOverride puts o in force on this node at once, and on the others within a
// second. A mistake in o is a [policy.FieldError], and changes nothing. After any
// other error, Redis may or may not have it.
//
// An override with ThisNode goes to the Set alone, and never waits for Redis.
func (s *Store) SetOverride(ctx context.Context, o policy.Override) error {
	if o.ThisNode {
		return s.policies.SetOverride(o)
	}
	// Redis stores the end in milliseconds.
	o.Until = o.Until.Truncate(time.Millisecond)
	if err := s.policies.CheckOverride(o); err != nil {
		return err
	}
	return s.withLock(ctx, func() error {
		if _, err := s.changeLocked(ctx, o.Tenant, o.Target(), entryFor(o)); err != nil {
			return err
		}
		return s.policies.SetOverride(o)
	})
}

// ClearOverride is [policy.Set.ClearOverride] for the whole fleet. After an error, Redis
// may or may not have cleared each of the targets. Those with ThisNode are cleared first,
// on this node alone, whether or not Redis answers.
func (s *Store) ClearOverride(ctx context.Context, tenant, by string, targets ...policy.Target) (found bool, err error) {
	if len(targets) == 0 {
		targets = []policy.Target{{}, {Cap: true}, {ThisNode: true}, {Cap: true, ThisNode: true}}
	}
	var shared []policy.Target
	for _, t := range targets {
		if !t.ThisNode {
			shared = append(shared, t)
		} else if s.policies.ClearOverride(tenant, by, t) {
			found = true
		}
	}
	if len(shared) == 0 {
		return found, nil
	}
	err = s.withLock(ctx, func() error {
		for _, t := range shared {
			inRedis, err := s.changeLocked(ctx, tenant, t, entry{})
			if err != nil {
				return err
			}
			onThisNode := s.policies.ClearOverride(tenant, by, t)
			found = found || inRedis || onThisNode
		}
		return nil
	})
	return found, err
}

// changeLocked makes e the latest change to a tenant's target, and reports whether
// Redis had a record for it. The Set is then up to date, apart from this change.
func (s *Store) changeLocked(ctx context.Context, tenant string, target policy.Target, e entry) (found bool, err error) {
	h, id := s.locate(tenant, target)
	var previous *policy.Override
	for range maxAttempts {
		if err := s.syncLocked(ctx); err != nil {
			return false, err
		}
		// An attempt whose reply was lost may have removed the record already.
		found = found || h.replica.stored[id].record != ""
		// Or it may have written e, which is then not what was replaced.
		if latest := h.replica.latest(id); latest.record != "" && latest.record != e.record && latest.override.Until.After(time.Now()) {
			previous = &latest.override
		}
		change := h.replica.change(id, e, h.now)
		err := s.writeLocked(ctx, h, []update{change})
		if errors.Is(err, errConflict) {
			continue
		}
		if err != nil {
			return false, err
		}
		h.replica.remember(id, change.to)
		overridetrace.Report(ctx, target, previous)
		return found, nil
	}
	return false, errConflict
}

func (s *Store) withLock(ctx context.Context, f func() error) (err error) {
	select {
	case s.lock <- struct{}{}:
		defer func() { <-s.lock }()
		err = f()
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
		err := s.withLock(ctx, func() error {
			err := s.syncLocked(ctx)
			return cmp.Or(err, s.main.replica.fault(), s.rules.replica.fault(), s.caps.replica.fault())
		})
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
