package tenantlimit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/internal/faultlog"
	"github.com/tenantlimit/tenantlimit/store"
)

// An operation is one of a store's three verbs.
type operation uint8

const (
	take operation = iota
	peek
	reset
)

const (
	// maxStalled bounds the goroutines left waiting on a store that has stalled.
	maxStalled = 1024
	// faultMemory is how long after a fault the store is reported as failing.
	faultMemory = 10 * time.Second
)

var errStalled = errors.New("the store did not answer in time")

// A backend is a store made safe to call: it turns panics and stalls into
// errors, and keeps count of them.
type backend struct {
	store   store.Store
	memory  *store.Memory // store, if it is one
	owned   bool
	timeout time.Duration // zero if the store bounds its own calls
	stalled atomic.Int64

	logger    *slog.Logger
	latency   metric.Float64Histogram
	faults    faultlog.Log
	degraded  faultlog.Log
	lastFault atomic.Pointer[fault]
}

type fault struct {
	err error
	at  time.Time
}

func (b *backend) open(o options) (err error) {
	b.store, b.logger = o.store, o.logger
	if b.owned = b.store == nil; b.owned {
		if b.store, err = store.NewMemory(); err != nil {
			return err
		}
	}
	b.memory, _ = b.store.(*store.Memory)
	if !b.status().Bounded {
		b.timeout = o.storeTimeout
	}
	return nil
}

func (b *backend) close() error {
	if b.owned {
		return b.memory.Close()
	}
	return nil
}

// status is the store's own account, or failing that, its latest fault.
func (b *backend) status() (s store.Status) {
	if r, ok := b.store.(store.Reporter); ok {
		s = r.Status()
	}
	if f := b.lastFault.Load(); s.Err == nil && f != nil && time.Since(f.at) < faultMemory {
		s.Err = f.err
	}
	return s
}

// do runs op. The slices do not escape, so a caller can keep them on its stack.
func (b *backend) do(ctx context.Context, op operation, group string, counters []store.Counter, results []store.Result) (err error) {
	if b.memory != nil && op == take {
		err = b.takeFromMemory(ctx, group, counters, results)
	} else {
		r := newRequest(op, group, counters)
		if err = b.send(ctx, r); err == nil || errors.Is(err, store.ErrDegraded) {
			copy(results, r.results)
			r.recycle()
		}
	}
	if err != nil && ctx.Err() == nil {
		return b.report(err)
	}
	return err
}

func (b *backend) takeFromMemory(ctx context.Context, group string, counters []store.Counter, results []store.Result) (err error) {
	returned := false
	defer func() {
		if !returned { // which is quicker to ask than recover
			err = asError(recover())
		}
	}()
	err = b.memory.Take(ctx, group, counters, results)
	returned = true
	return err
}

// A request owns its slices, since it may outlive the call that it is for.
type request struct {
	op       operation
	group    string
	counters []store.Counter
	results  []store.Result
}

var requests = sync.Pool{New: func() any { return new(request) }}

func newRequest(op operation, group string, counters []store.Counter) *request {
	r := requests.Get().(*request)
	r.op, r.group, r.counters = op, group, append(r.counters[:0], counters...)
	r.results = append(r.results[:0], make([]store.Result, len(counters))...)
	return r
}

// recycle is for a request that the store has finished with.
func (r *request) recycle() {
	r.group = ""
	requests.Put(r)
}

func (b *backend) send(ctx context.Context, r *request) error {
	if b.memory != nil {
		return r.run(ctx, b.store)
	}
	start := time.Now()
	defer func() { b.latency.Record(ctx, time.Since(start).Seconds()) }()
	if b.timeout == 0 {
		return r.run(ctx, b.store)
	}
	return b.sendWithTimer(ctx, r)
}

// sendWithTimer runs r on a goroutine of its own, so that the call can leave
// even if the store ignores its context.
func (b *backend) sendWithTimer(ctx context.Context, r *request) error {
	if b.stalled.Load() >= maxStalled {
		return errStalled
	}
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	done := make(chan error, 1)
	var oneLeft atomic.Bool
	go func() {
		done <- r.run(ctx, b.store)
		if oneLeft.Swap(true) {
			b.stalled.Add(-1)
		}
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		if oneLeft.Swap(true) {
			return <-done
		}
		b.stalled.Add(1)
		return errStalled
	}
}

func (r *request) run(ctx context.Context, s store.Store) (err error) {
	defer recoverInto(&err)
	switch r.op {
	case take:
		return s.Take(ctx, r.group, r.counters, r.results)
	case peek:
		return s.Peek(ctx, r.group, r.counters, r.results)
	default:
		return s.Reset(ctx, r.group, r.counters)
	}
}

func (b *backend) report(err error) error {
	attrs := func() []slog.Attr { return errorAttrs(err) }
	if errors.Is(err, store.ErrDegraded) {
		b.degraded.Warn(b.logger, "tenantlimit: store degraded; limits apply to each node alone", attrs)
		return err
	}
	b.faults.Warn(b.logger, "tenantlimit: store fault; calls are let through", attrs)
	b.lastFault.Store(&fault{err, time.Now()})
	return fmt.Errorf("tenantlimit: %w", err)
}

// A panicError is a panic in code that the Limiter called.
type panicError struct {
	value string
	stack []byte
}

func (e *panicError) Error() string { return "panic: " + e.value }

func recoverInto(err *error) {
	if v := recover(); v != nil {
		*err = asError(v)
	}
}

func asError(recovered any) error { return &panicError{fmt.Sprint(recovered), debug.Stack()} }

func errorAttrs(err error) []slog.Attr {
	attrs := []slog.Attr{slog.String("error", err.Error())}
	if p, ok := errors.AsType[*panicError](err); ok {
		attrs = append(attrs, slog.String("stack", string(p.stack)))
	}
	return attrs
}
