package store

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/store/internal/record"
	"github.com/tenantlimit/tenantlimit/store/internal/window"
)

// Memory is a [Store] and a [Ledger] for one process. It trades up to 1% of a limit for speed
// and size: a key is about a hundred slots however large its limit is. For one
// budget across several processes, use package redisstore. For usage that outlasts
// a restart, use package filestore.
//
// A call on a known key takes no lock. An admission is one compare-and-swap for
// each counter, and a refusal only reads. Idle keys are swept in the background.
// A key with live usage is never evicted, since that would refill its budget.
// A call that counts by the calendar, or holds a lease, takes a mutex, which few groups share.
type Memory struct {
	epoch   time.Time
	clock   func() time.Time // It is nil for the system's monotonic clock
	keys    keyTable
	quotas  [quotaShards]quotaShard
	record  *record.Record
	journal *journal

	usualSpans [Year + 1]atomic.Pointer[calendarSpan]

	// These give the uptime, which is never read from a clock that can be set.
	started       time.Time
	earlierUptime atomic.Int64 // It is the microseconds of a file store's earlier runs.

	sweeper  sweeper
	stop     context.CancelFunc
	sweeping sync.WaitGroup
}

// An Option configures [NewMemory].
type Option func(*options)

type options struct {
	maxKeys int
	clock   func() time.Time
}

// WithMaxKeys caps the number of counters held. The default is 1,000,000. At
// the cap, a call that needs a new counter gets [ErrFull]. Untrusted counters
// may take up only half of the cap.
//
// The record has room of its own: in each period, such as one day, for 2n rows that
// have no Part and n that have one. Units that do not fit are counted in [Status.Lost].
func WithMaxKeys(n int) Option { return func(o *options) { o.maxKeys = n } }

// WithClock replaces the system's clock, for tests. It must be safe for
// concurrent use. Rolling counters need it never to go back.
func WithClock(now func() time.Time) Option { return func(o *options) { o.clock = now } }

// NewMemory returns an empty store. Call [Memory.Close] to stop its sweeper.
func NewMemory(opts ...Option) (*Memory, error) {
	o := options{maxKeys: 1_000_000}
	for _, opt := range opts {
		opt(&o)
	}
	if o.maxKeys < 1 {
		return nil, fmt.Errorf("store: the key cap must be at least 1, not %d", o.maxKeys)
	}
	m := &Memory{clock: o.clock, started: time.Now()}
	m.record = m.newRecord(o.maxKeys)
	// Stamps are positive, even those that the file store brings back from before the store was made.
	m.epoch = m.Now().Add(-MaxWindow)
	m.keys = keyTable{byHash: xsync.NewMap[uint64, *key](), seed: maphash.MakeSeed(), max: int64(o.maxKeys)}

	ctx, stop := context.WithCancel(context.Background())
	m.stop = stop
	m.sweeper.full = make(chan struct{}, 1)
	m.sweeping.Go(func() { m.sweepUntil(ctx) })
	return m, nil
}

// Close stops the sweeper and waits for it. The store goes on deciding, but no
// longer frees idle keys. Close may be called more than once and returns nil.
func (m *Memory) Close() error {
	m.stop()
	m.sweeping.Wait()
	return nil
}

// Status implements [Reporter].
func (m *Memory) Status() Status {
	return Status{Keys: int(m.keys.count.Load()), MaxKeys: int(m.keys.max), Lost: m.record.Lost()}
}

// Now implements [Ledger].
func (m *Memory) Now() time.Time {
	if m.clock != nil {
		return m.clock()
	}
	return time.Now()
}

func (m *Memory) now() int64 {
	if m.clock != nil {
		return int64(m.clock().Sub(m.epoch))
	}
	return int64(time.Since(m.epoch))
}

// Peek implements [Store].
func (m *Memory) Peek(_ context.Context, group string, counters []Counter, results []Result) error {
	now := m.now()
	for i := range counters {
		c := &counters[i]
		if err := c.Validate(); err != nil {
			return err
		}
		if c.Kind != Rolling {
			m.peekQuota(group, c, &results[i])
		} else {
			m.check(new(attempt), group, c, &results[i], now)
		}
	}
	return nil
}

// Reset implements [Store].
func (m *Memory) Reset(_ context.Context, group string, counters []Counter) error {
	for i := range counters {
		if counters[i].Kind != Rolling {
			m.resetQuota(group, &counters[i])
			continue
		}
		for k, p := m.keys.find(group, &counters[i]); p != nil; p = k.page.Load() {
			var v window.View
			v.Read(p, 0, p.Window())
			m.drop(k, &v)
			m.journal.noteKey(k)
		}
	}
	return nil
}

// drop removes k, unless it has changed since v was read from it.
func (m *Memory) drop(k *key, v *window.View) bool {
	if !v.Freeze() {
		return false
	}
	return m.keys.remove(k, v.Page())
}
