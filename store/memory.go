package store

import (
	"context"
	"fmt"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/memory"
)

// Memory is a [Store] and a [Ledger] for one process. For speed and size, it may refuse a call when up to 1%
// of the limit is left. In return, a counter takes about a hundred slots (see [Algorithm]) however large its
// limit is. For one budget across several processes, use package redisstore. For usage that outlasts a
// restart, use package filestore.
//
// A call on a known key takes no lock. An admission is one compare-and-swap for
// each counter, and a refusal only reads. Idle keys are swept in the background.
// A key with live usage is never evicted, since that would refill its budget.
// A call that counts by the calendar, or holds a lease, takes its group's mutex.
type Memory struct {
	handle
	table *memory.Table
}

// This name keeps the embedded field unexported.
type handle = memory.Handle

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
// The record of usage (see [Ledger]) has a separate cap. Each period, such as one day, can have 2n rows with
// no Part and n rows with one. Units that do not fit are counted in [Status.Lost].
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
	m := &Memory{table: memory.New(o.maxKeys, o.clock)}
	m.handle = memory.NewHandle(m, m.table)
	return m, nil
}

// Close stops the sweeper and waits for it. The store goes on deciding, but no
// longer frees idle keys. Close may be called more than once and returns nil.
func (m *Memory) Close() error {
	m.table.Close()
	return nil
}

// Status implements [Reporter].
func (m *Memory) Status() Status {
	keys, maxKeys := m.table.Keys()
	return Status{Keys: keys, MaxKeys: maxKeys, Lost: m.table.Served.Lost()}
}

// Now implements [Ledger].
func (m *Memory) Now() time.Time { return m.table.Date() }

// Take implements [Store].
func (m *Memory) Take(_ context.Context, group string, counters []Counter, results []Result) error {
	for i := range counters {
		c := &counters[i]
		if !c.valid() {
			return c.Validate()
		}
		if c.Kind == InFlight && c.Lease == 0 {
			return fmt.Errorf("store: counter %q counts calls in flight, and needs a lease", c.Name)
		}
	}
	list := claimsFor(counters)
	defer list.release()
	ref := m.table.Open(group)
	_, err := m.table.Take(&ref, list.claims, m.table.Now())
	list.copyResults(counters, results)
	return err
}

// Peek implements [Store].
func (m *Memory) Peek(_ context.Context, group string, counters []Counter, results []Result) error {
	if err := validateAll(counters, (*Counter).Validate); err != nil {
		return err
	}
	list := claimsFor(counters)
	defer list.release()
	ref := m.table.Open(group)
	usage := m.table.PeekUsage(&ref, list.claims, m.table.Now())
	list.copyResults(counters, results)
	for i := range usage {
		if counters[i].Kind == Periodic {
			results[i].Periods = &Periods{Current: periodUsage(usage[i].Current), Last: periodUsage(usage[i].Last)}
		}
	}
	return nil
}

// Reset implements [Store].
func (m *Memory) Reset(_ context.Context, group string, counters []Counter) error {
	list := claimsFor(counters)
	defer list.release()
	ref := m.table.Open(group)
	m.table.Reset(&ref, list.claims, m.table.Now())
	return nil
}

// Refund implements [Adjuster].
func (m *Memory) Refund(_ context.Context, group string, counters []Counter, receipts []Receipt) error {
	if err := validateAll(counters, (*Counter).Validate); err != nil {
		return err
	}
	list := claimsFor(counters)
	defer list.release()
	ref, now := m.table.Open(group), m.table.Now()
	for i, claim := range list.claims {
		claim.Receipt = memory.Receipt{Generation: receipts[i].Generation, Stamp: receipts[i].Stamp}
		m.table.Refund(&ref, claim, claim.Cost, now)
	}
	return nil
}

// Overdraw implements [Adjuster]. If one counter finds the store full, the others
// are still charged.
func (m *Memory) Overdraw(_ context.Context, group string, counters []Counter, results []Result) error {
	if err := validateAll(counters, (*Counter).validateAnyCost); err != nil {
		return err
	}
	list := claimsFor(counters)
	defer list.release()
	ref := m.table.Open(group)
	err := m.table.Overdraw(&ref, list.claims, m.table.Now())
	list.copyResults(counters, results)
	return err
}
