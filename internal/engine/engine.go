package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/hold"
	"github.com/tenantlimit/tenantlimit/internal/keyprefix"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/internal/pacing"
	"github.com/tenantlimit/tenantlimit/internal/pools"
	"github.com/tenantlimit/tenantlimit/internal/savedoverrides"
	"github.com/tenantlimit/tenantlimit/internal/wire"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// maxRecords bounds the tenants that have state on this node, when their counters are in another store.
const maxRecords = 1_000_000

// Config is what the root package's options come to.
type Config struct {
	Name           string
	Store          store.Store // It is nil for the default.
	StoreTimeout   time.Duration
	MaxKeys        int // It is zero for the default.
	TrustedProxies []netip.Prefix
	NoHeaders      bool
	Logger         *slog.Logger
	Metrics        *metrics.Member
	OnDecision     func(context.Context, Call, decision.Decision) // It may be nil.
}

// An Engine is safe for concurrent use.
type Engine struct {
	config   Config
	Policies *policy.Set
	policy   *atomic.Pointer[compiled.Table]

	// Store is where usage is counted, and records has each tenant's record. If inMemory is
	// set, records is the store's own table, and calls are charged there directly.
	Store    *failopen.Store
	records  *memory.Table
	inMemory bool
	owner    memory.Owner
	keyBound keyBound
	quotas   quotaCache

	Pools    *pools.Set
	Holds    *hold.Room
	Refusals *wire.Cache
	pacing   *pacing.Lines

	// RecordQueued is given each wait for a place. Set it before the first call.
	RecordQueued func(ctx context.Context, wait time.Duration, pool string)
	Events       Events
	unknownUnits *xsync.Map[string, struct{}]
	listeners    listeners
	// metricsOffset is how far the metrics' clock is ahead of the engine's.
	metricsOffset int64

	close func() error
}

// Events counts what metrics report, apart from decisions.
type Events struct {
	Panics, QueueFaults, UnknownPlans, UnknownKeys, SharedKeys faultlog.Log
	Paced, Overdrawn, Repeated                                 atomic.Int64
}

// New returns an Engine that follows policies.
func New(policies *policy.Set, config Config) (*Engine, error) {
	guarded, err := failopen.New(config.Store, config.StoreTimeout, config.Logger)
	if err != nil {
		return nil, err
	}
	e := &Engine{
		config:       config,
		Policies:     policies,
		policy:       compiled.Of(policies),
		Store:        guarded,
		records:      guarded.Table,
		inMemory:     guarded.Table != nil,
		Holds:        hold.New(),
		Refusals:     new(wire.Cache),
		pacing:       pacing.New(),
		unknownUnits: xsync.NewMap[string, struct{}](),
	}
	unfollow, err := e.follow()
	if err != nil {
		return nil, errors.Join(err, guarded.Close())
	}
	if !e.inMemory {
		e.records = memory.New(maxRecords, nil)
	}
	e.metricsOffset = config.Metrics.Now() - e.Now()
	e.keyBound.set(config.MaxKeys, guarded.Status().MaxKeys)
	e.restoreQuotaKeys()
	e.Pools = pools.New(e.policy, e.reportQueueFault)
	e.close = sync.OnceValue(func() error {
		e.Holds.Close()
		unfollow()
		if !e.inMemory {
			e.records.Close()
		} else if config.Store != nil {
			e.records.Detach(&e.owner) // The store outlives the engine.
		}
		return guarded.Close()
	})
	return e, nil
}

// follow has the policy refuse any change that the store cannot serve. If the store keeps overrides, it restores them.
func (e *Engine) follow() (stop func(), err error) {
	var saver *savedoverrides.Saver
	if journal := memory.JournalOf(e.config.Store); journal != nil {
		saver, err = savedoverrides.Restore(journal, e.Policies, e.config.Name)
		if err != nil {
			return nil, err
		}
	}
	follower := &compiled.Follower{
		Serves:           e.Store.Serves,
		OverridesChanged: saver.Changed,
		RedisPrefix:      keyprefix.Of(e.config.Store),
	}
	unfollow, err := compiled.Follow(e.Policies, follower)
	if err != nil {
		return nil, err
	}
	if len(e.Policies.Overrides()) > 0 {
		saver.Changed()
	}
	return func() {
		unfollow()
		saver.Flush()
	}, nil
}

// Close ends holds and background work. Later calls still get decisions.
func (e *Engine) Close() error { return e.close() }

// Policy returns the policy in force.
func (e *Engine) Policy() *compiled.Table { return e.policy.Load() }

// Headers reports whether replies state the budget.
func (e *Engine) Headers() bool { return !e.config.NoHeaders }

// Now returns the time by the engine's monotonic clock, in nanoseconds.
func (e *Engine) Now() int64 { return e.records.Now() }

// KeepsOverrides reports whether overrides outlast the process, because the store keeps them.
func (e *Engine) KeepsOverrides() bool {
	return memory.JournalOf(e.config.Store) != nil
}

// Logger returns where faults are logged.
func (e *Engine) Logger() *slog.Logger { return cmp.Or(e.config.Logger, slog.Default()) }

// A Handle is embedded in the root package's Limiter, so that sibling packages can reach its Engine.
type Handle struct{ engine *Engine }

// Handle returns e's handle.
func (e *Engine) Handle() Handle { return Handle{e} }

func (h *Handle) unwrap() *Engine { return h.engine }

// Of returns the Engine of a *tenantlimit.Limiter.
func Of(limiter interface{ unwrap() *Engine }) *Engine { return limiter.unwrap() }
