package store

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// Memory is a [Store] for one process. It trades up to 1% of a limit for speed
// and size: a key is about a hundred slots however large its limit is. For one
// budget across several processes, use package redisstore.
//
// A call on a known key takes no lock. An admission is one compare-and-swap for
// each counter, and a refusal only reads. Idle keys are swept in the background.
// A key with live usage is never evicted, since that would refill its budget.
type Memory struct {
	epoch time.Time
	clock func() time.Time // nil for the system's monotonic clock
	keys  keyTable

	sweepDue atomic.Int64
	stop     context.CancelFunc
	sweeper  sync.WaitGroup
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
func WithMaxKeys(n int) Option { return func(o *options) { o.maxKeys = n } }

// WithClock replaces the system's clock, for tests. It must be safe for
// concurrent use and must not go back.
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
	m := &Memory{epoch: time.Now(), clock: o.clock}
	if m.clock != nil {
		m.epoch = m.clock()
	}
	m.keys.init(o.maxKeys)

	ctx, stop := context.WithCancel(context.Background())
	m.stop = stop
	m.sweeper.Go(func() { m.sweepUntil(ctx) })
	return m, nil
}

// Close stops the sweeper and waits for it. The store goes on deciding, but no
// longer frees idle keys. Close may be called more than once and returns nil.
func (m *Memory) Close() error {
	m.stop()
	m.sweeper.Wait()
	return nil
}

// Status implements [Reporter].
func (m *Memory) Status() Status { return Status{Keys: int(m.keys.count.Load())} }

func (m *Memory) now() int64 {
	if m.clock != nil {
		return int64(m.clock().Sub(m.epoch))
	}
	return int64(time.Since(m.epoch))
}

// Take implements [Store].
func (m *Memory) Take(_ context.Context, group string, counters []Counter, results []Result) error {
	if len(counters) != 1 {
		return m.takeAll(group, counters, results)
	}
	c, r := &counters[0], &results[0]
	if !c.valid() {
		return c.Validate()
	}
	var e entry
	e.hash = m.keys.hash(m.keys.hashGroup(group), c)
	m.check(&e, group, c, r, m.now())
	if !r.Allowed && e.page.window == int64(c.Window) {
		return nil
	}
	return m.settle(&e, group, c, r)
}

// takeAll checks every counter before it charges any. Charging first and
// refunding on a refusal would let a flood on one counter hold units of the
// others, and get calls refused that have nothing to do with it.
func (m *Memory) takeAll(group string, counters []Counter, results []Result) error {
	var onStack [6]entry
	entries := onStack[:]
	if len(counters) > len(entries) {
		entries = make([]entry, len(counters))
	}
	entries = entries[:len(counters)]

	groupHash, now := m.keys.hashGroup(group), m.now()
	admitted, tightest := true, -1
	for i := range counters {
		c, r := &counters[i], &results[i]
		if !c.valid() {
			return c.Validate()
		}
		entries[i].hash = m.keys.hash(groupHash, c)
		m.check(&entries[i], group, c, r, now)
		if !c.Shadow {
			admitted = admitted && r.Allowed
			if tightest < 0 || r.Remaining < results[tightest].Remaining {
				tightest = i
			}
		}
	}
	if !admitted {
		for i := range counters {
			m.keepWindow(&entries[i], group, &counters[i])
		}
		return nil
	}

	// The tightest counter is the likeliest to lose a race, so it goes first,
	// while there is nothing to refund.
	var fault error
	for n, i := 0, max(tightest, 0); n < len(counters); n, i = n+1, i+1 {
		if i == len(counters) {
			i = 0
		}
		if err := m.settle(&entries[i], group, &counters[i], &results[i]); err != nil {
			fault = err
		} else if !results[i].Allowed && !counters[i].Shadow {
			for j := range entries {
				m.refund(&entries[j], &counters[j], &results[j])
			}
			return nil
		}
	}
	return fault
}

// Peek implements [Store].
func (m *Memory) Peek(_ context.Context, group string, counters []Counter, results []Result) error {
	groupHash, now := m.keys.hashGroup(group), m.now()
	for i := range counters {
		c := &counters[i]
		if err := c.Validate(); err != nil {
			return err
		}
		m.check(&entry{hash: m.keys.hash(groupHash, c)}, group, c, &results[i], now)
	}
	return nil
}

// Reset implements [Store].
func (m *Memory) Reset(_ context.Context, group string, counters []Counter) error {
	groupHash := m.keys.hashGroup(group)
	for i := range counters {
		hash := m.keys.hash(groupHash, &counters[i])
		for {
			e := entry{hash: hash}
			m.check(&e, group, &Counter{Name: counters[i].Name, Part: counters[i].Part}, new(Result), 0)
			if e.key == nil || e.freeze() && m.keys.kill(hash, e.key, e.page) {
				break
			}
		}
	}
	return nil
}
