package failopen

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

// maxStalled bounds the goroutines left waiting on a store that has stalled.
const maxStalled = 1024

// ErrStalled is the fault of a store that took longer than the timeout.
var ErrStalled = errors.New("the store did not answer in time")

// A request owns its slices, since it may outlive the call that it is for.
type request struct {
	op       Op
	group    string
	counters []store.Counter
	results  []store.Result
}

var requests = sync.Pool{New: func() any { return new(request) }}

// doCopy is Do through the store's interface, which needs slices on the heap.
func (s *Store) doCopy(ctx context.Context, op Op, group string, counters []store.Counter, results []store.Result) error {
	r := requests.Get().(*request)
	r.op, r.group, r.counters = op, group, append(r.counters[:0], counters...)
	r.results = append(r.results[:0], make([]store.Result, len(counters))...)

	err := s.send(ctx, r)
	if answered(err) {
		// After any other error, the store may still be using the request.
		copy(results, r.results)
		r.group = ""
		requests.Put(r)
	}
	if err != nil && ctx.Err() == nil {
		return s.Report(err)
	}
	return err
}

func answered(err error) bool { return err == nil || errors.Is(err, store.ErrDegraded) }

func (s *Store) send(ctx context.Context, r *request) error {
	if s.memory != nil {
		return s.run(ctx, r)
	}
	start := time.Now()
	defer func() { s.Latency.Record(ctx, time.Since(start).Seconds()) }()
	if s.timeout == 0 {
		return s.run(ctx, r)
	}
	return s.runWithTimeout(ctx, r)
}

// runWithTimeout runs r on a goroutine of its own, so that the call can leave
// even if the store ignores its context.
func (s *Store) runWithTimeout(ctx context.Context, r *request) error {
	if s.stalled.Load() >= maxStalled {
		return ErrStalled
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	done := make(chan error, 1)
	// Whichever of the store and the caller finishes first sets this.
	var oneFinished atomic.Bool
	go func() {
		done <- s.run(ctx, r)
		if oneFinished.Swap(true) {
			s.stalled.Add(-1)
		}
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		if oneFinished.Swap(true) {
			return <-done
		}
		s.stalled.Add(1)
		return ErrStalled
	}
}

func (s *Store) run(ctx context.Context, r *request) (err error) {
	defer recoverInto(&err)
	switch r.op {
	case Take:
		return s.store.Take(ctx, r.group, r.counters, r.results)
	case Peek:
		return s.store.Peek(ctx, r.group, r.counters, r.results)
	default:
		return s.store.Reset(ctx, r.group, r.counters)
	}
}
