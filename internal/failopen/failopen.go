// Package failopen makes a store safe to call. It turns panics and stalls into
// errors, and counts and logs every fault, so that the caller need only let the
// call through.
package failopen

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/internal/memory"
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

// An estimator is a store that has a cheaper Peek, for an [Estimate].
type estimator interface {
	Estimate(ctx context.Context, group string, counters []store.Counter, results []store.Result) error
}

// faultMemory is how long after a fault the store is reported as failing.
const faultMemory = 10 * time.Second

// A Store guards a [store.Store].
type Store struct {
	// RecordLatency is given the time spent in any store but the memory store.
	// Set it before the first call.
	RecordLatency    func(context.Context, time.Duration)
	Faults, Degraded faultlog.Log
	Ledger           store.Ledger // This is the store, if it is one. It is not guarded.
	// Table is the memory store's, or the file store's. It is nil for any other store.
	Table *memory.Table

	store      store.Store
	adjuster   store.Adjuster // This is the store, if it is one.
	owned      *store.Memory  // This is the store, if New made it.
	timeout    time.Duration  // It is zero if the store bounds its own calls.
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
	s := &Store{store: inner, logger: logger}
	if inner == nil {
		owned, err := store.NewMemory()
		if err != nil {
			return nil, err
		}
		s.store, s.owned = owned, owned
	}
	s.Table = memory.Of(s.store)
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
	if s.owned != nil {
		return s.owned.Close()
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

// ReportPanic is deferred. It counts and logs a panic in the memory store, which goes no further.
func (s *Store) ReportPanic() {
	if recovered := recover(); recovered != nil {
		_ = s.Report(AsError(recovered))
	}
}

// Report counts and logs a fault, and returns the error to give the caller.
func (s *Store) Report(err error) error {
	attrs := func() []slog.Attr { return Attrs(err) }
	if errors.Is(err, store.ErrDegraded) {
		s.Degraded.Warn(s.logger, "tenantlimit: store degraded; limits apply to each node alone", attrs)
		return err
	}
	s.Faults.Warn(s.logger, "tenantlimit: store fault; calls are let through", attrs)
	s.lastFault.Store(&fault{err, time.Now()})
	return fmt.Errorf("tenantlimit: %w", err)
}
