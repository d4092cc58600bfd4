// Package failopen makes a store safe to call. It turns panics and stalls into
// errors, and counts and logs every fault, so that the caller need only let the
// call through.
package failopen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/store"
)

// An Op is one of a store's operations.
type Op uint8

// These are the operations.
const (
	Take Op = iota
	Peek
	Reset
	// Overdraw needs a [store.Adjuster].
	Overdraw
	// Estimate is a Peek for a call that is refused in any case. The store may answer it from a recent reply.
	Estimate
)

type estimateKey struct{}

// IsEstimate reports whether a store's Peek was given ctx for an [Estimate].
func IsEstimate(ctx context.Context) bool { return ctx.Value(estimateKey{}) != nil }

// MemoryOf returns the memory store that decides a file store's calls, or nil for any other store. Package filestore
// sets it. A method would not do, since a user's type that embeds the store would have it too, and be bypassed.
var MemoryOf = func(store.Store) *store.Memory { return nil }

// faultMemory is how long after a fault the store is reported as failing.
const faultMemory = 10 * time.Second

// A Store guards a [store.Store].
type Store struct {
	// RecordLatency is given the time spent in any store but the memory store.
	// Set it before the first call.
	RecordLatency    func(context.Context, time.Duration)
	Faults, Degraded faultlog.Log
	Ledger           store.Ledger // This is the store, if it is one. It is not guarded.

	store      store.Store
	memory     *store.Memory  // This is the store, if it is one, or the one inside a file store.
	adjuster   store.Adjuster // This is the store, if it is one.
	owned      bool
	timeout    time.Duration // It is zero if the store bounds its own calls.
	stalled    atomic.Int64
	unrecorded atomic.Int64 // These are the units for which Record panicked.
	refunds    Refunds

	logger    *slog.Logger
	lastFault atomic.Pointer[fault]
}

type fault struct {
	err error
	at  time.Time
}

// New guards inner. If that is nil, it makes a memory store, which Close closes.
func New(inner store.Store, timeout time.Duration, logger *slog.Logger) (*Store, error) {
	s := &Store{store: inner, owned: inner == nil, logger: logger}
	if s.owned {
		memory, err := store.NewMemory()
		if err != nil {
			return nil, err
		}
		s.store = memory
	}
	s.memory, _ = s.store.(*store.Memory)
	s.memory = cmp.Or(s.memory, MemoryOf(s.store))
	s.Ledger, _ = s.store.(store.Ledger)
	s.adjuster, _ = s.store.(store.Adjuster)
	if !s.Status().Bounded {
		s.timeout = timeout
	}
	return s, nil
}

// Serves returns an error if the store lacks something that a policy needs.
func (s *Store) Serves(needs compiled.Needs) error {
	switch {
	case needs.Ledger != "" && s.Ledger == nil:
		return fmt.Errorf("%s needs a store.Ledger, and the store, a %T, is not one", needs.Ledger, s.store)
	case needs.Adjuster != "" && s.adjuster == nil:
		return fmt.Errorf("%s needs a store.Adjuster, and the store, a %T, is not one", needs.Adjuster, s.store)
	}
	return nil
}

// Close waits for refunds, and closes the store if New made it.
func (s *Store) Close() error {
	s.refunds.WaitAll(refundTimeout)
	if s.owned {
		return s.memory.Close()
	}
	return nil
}

// Status is the store's own account, or failing that, its latest fault.
func (s *Store) Status() (status store.Status) {
	if r, ok := s.store.(store.Reporter); ok {
		status = r.Status()
	}
	status.Lost += s.unrecorded.Load()
	if f := s.lastFault.Load(); status.Err == nil && f != nil && time.Since(f.at) < faultMemory {
		status.Err = f.err
	}
	return status
}

// Do runs op. The slices do not escape, so a caller can keep them on its stack.
// The results are valid if the error is nil or wraps [store.ErrDegraded].
func (s *Store) Do(ctx context.Context, op Op, group string, counters []store.Counter, results []store.Result) (err error) {
	if s.memory == nil || op != Take {
		return s.doCopy(ctx, op, group, counters, results)
	}
	// A direct call needs no copy of the slices. BenchmarkMemoryRoute shows the gain.
	// Testing a flag is quicker than calling recover on every call.
	succeeded := false
	defer func() {
		if succeeded {
			return
		}
		if v := recover(); v != nil {
			err = AsError(v)
		}
		err = s.report(err)
	}()
	err = s.memory.Take(ctx, group, counters, results)
	succeeded = err == nil
	return err
}

// report counts and logs a fault, and returns the error to give the caller.
func (s *Store) report(err error) error {
	attrs := func() []slog.Attr { return Attrs(err) }
	if errors.Is(err, store.ErrDegraded) {
		s.Degraded.Warn(s.logger, "tenantlimit: store degraded; limits apply to each node alone", attrs)
		return err
	}
	s.Faults.Warn(s.logger, "tenantlimit: store fault; calls are let through", attrs)
	s.lastFault.Store(&fault{err, time.Now()})
	return fmt.Errorf("tenantlimit: %w", err)
}
