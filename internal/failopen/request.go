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

// Do runs op. The results are valid if the error is nil or wraps [store.ErrDegraded].
// The store is given copies of the slices, since it may go on using them after a timeout.
func (s *Store) Do(ctx context.Context, op Op, group string, counters []store.Counter, results []store.Result) error {
	r := requests.Get().(*request)
	r.op, r.group, r.counters = op, group, append(r.counters[:0], counters...)
	r.results = append(r.results[:0], make([]store.Result, len(counters))...)

	err := s.send(ctx, r)
	if r.op == Take && Answered(err) && ctx.Err() != nil {
		// The caller left while the store was deciding.
		s.undo(group, r.counters, r.results)
		return ctx.Err()
	}
	// After a timeout, the store may still be using the request. One that bounds itself is done with it.
	if Answered(err) || s.timeout == 0 {
		copy(results, r.results)
		r.group = ""
		requests.Put(r)
	}
	if err != nil && ctx.Err() == nil {
		return s.Report(err)
	}
	return err
}

// Answered reports whether an operation that returned err has valid results.
func Answered(err error) bool { return err == nil || errors.Is(err, store.ErrDegraded) }

func (s *Store) send(ctx context.Context, r *request) error {
	if s.Table != nil {
		return s.run(ctx, r)
	}
	start := time.Now()
	defer func() { s.RecordLatency(ctx, time.Since(start)) }()
	s.AwaitRefunds(ctx, r.group)
	if s.timeout == 0 {
		return s.run(ctx, r)
	}
	late, err := s.runWithTimeout(ctx, func(ctx context.Context) error { return s.run(ctx, r) })
	if late != nil && r.op == Take && s.adjuster != nil {
		s.refundAbandoned(r, late)
	}
	return err
}

// runWithTimeout runs op on a goroutine of its own, so that the call can leave even if the
// store ignores its context. If the caller leaves first, late gives the store's answer.
func (s *Store) runWithTimeout(ctx context.Context, op func(context.Context) error) (late <-chan error, err error) {
	if s.stalled.Load() >= maxStalled {
		return nil, errStalled
	}
	deadline := time.Now().Add(s.timeout)
	ctx, cancel := context.WithDeadlineCause(ctx, deadline, errStalled)
	defer cancel()

	// Whichever comes first sets this: the store's answer, or markStalled.
	var settled atomic.Bool
	markStalled := func() {
		if !settled.Swap(true) {
			s.stalled.Add(1)
		}
	}
	answer := make(chan error, 1)
	go func() {
		err := op(ctx)
		if settled.Swap(true) {
			s.stalled.Add(-1)
		}
		answer <- err
	}()

	select {
	case err := <-answer:
		return nil, err
	case <-ctx.Done():
	}
	if errors.Is(context.Cause(ctx), errStalled) {
		// A call that timed out is let through, so its charge stays.
		markStalled()
		return nil, errStalled
	}
	// The caller has left, but the store gets its whole time. Otherwise callers that
	// leave early could use up maxStalled, and make a healthy store fail open.
	time.AfterFunc(time.Until(deadline), markStalled)
	return answer, errStalled
}

func (s *Store) run(ctx context.Context, r *request) (err error) {
	defer recoverInto(&err)
	switch r.op {
	case Take:
		return s.store.Take(ctx, r.group, r.counters, r.results)
	case Peek:
		return s.store.Peek(ctx, r.group, r.counters, r.results)
	case Estimate:
		if e, ok := s.store.(estimator); ok {
			return e.Estimate(ctx, r.group, r.counters, r.results)
		}
		return s.store.Peek(ctx, r.group, r.counters, r.results)
	case Overdraw:
		return s.adjuster.Overdraw(ctx, r.group, r.counters, r.results)
	default:
		return s.store.Reset(ctx, r.group, r.counters)
	}
}
