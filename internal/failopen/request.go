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

var errStalled = errors.New("the store did not answer in time")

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
	if r.op == Take && answered(err) && ctx.Err() != nil {
		// The caller left while the store was deciding.
		s.Refund(group, r.counters, r.results)
		return ctx.Err()
	}
	if answered(err) {
		// After any other error, the store may still be using the request.
		copy(results, r.results)
		r.group = ""
		requests.Put(r)
	}
	if err != nil && ctx.Err() == nil {
		return s.report(err)
	}
	return err
}

func answered(err error) bool { return err == nil || errors.Is(err, store.ErrDegraded) }

func (s *Store) send(ctx context.Context, r *request) error {
	if s.memory != nil {
		return s.run(ctx, r)
	}
	start := time.Now()
	defer func() { s.RecordLatency(ctx, time.Since(start)) }()
	if s.timeout == 0 {
		return s.run(ctx, r)
	}
	return s.runWithTimeout(ctx, r)
}

// runWithTimeout runs r on a goroutine of its own, so that the call can leave
// even if the store ignores its context.
func (s *Store) runWithTimeout(ctx context.Context, r *request) error {
	if s.stalled.Load() >= maxStalled {
		return errStalled
	}
	caller := ctx
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	done := make(chan error, 1)
	// Whichever of the store and the caller finishes first sets this.
	var oneFinished atomic.Bool
	var callerLeft bool
	go func() {
		err := s.run(ctx, r)
		done <- err
		if !oneFinished.Swap(true) {
			return
		}
		s.stalled.Add(-1)
		if r.op == Take && answered(err) && callerLeft {
			s.Refund(r.group, r.counters, r.results)
		}
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		callerLeft = caller.Err() != nil
		if oneFinished.Swap(true) {
			return <-done
		}
		s.stalled.Add(1)
		return errStalled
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
