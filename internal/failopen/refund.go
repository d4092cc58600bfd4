package failopen

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// maxRefunds bounds the goroutines that are sending refunds. Past it, a charge stays.
	maxRefunds = 50_000
	// refundTimeout bounds a refund in a store that does not bound its own calls.
	refundTimeout = time.Second
)

// Refund takes back each counter's Cost from the charge in its result, if the
// store can. It does not wait for a store other than the memory store, and never
// tries twice. The slices do not escape.
func (s *Store) Refund(group string, counters []store.Counter, results []store.Result) {
	if s.adjuster == nil || !slices.ContainsFunc(results, func(r store.Result) bool { return r.Receipt != store.Receipt{} }) {
		return
	}
	owed, receipts := make([]store.Counter, len(counters)), make([]store.Receipt, len(counters))
	for i := range counters {
		owed[i], receipts[i] = counters[i], results[i].Receipt
	}
	if s.memory != nil {
		s.sendRefund(context.Background(), group, owed, receipts)
		return
	}
	if s.refunds.Add(1) > maxRefunds {
		s.refunds.Add(-1)
		return
	}
	s.closing.RLock()
	defer s.closing.RUnlock()
	s.refunding.Add(1)
	go func(running *sync.WaitGroup) {
		defer running.Done()
		defer s.refunds.Add(-1)
		ctx, cancel := context.WithTimeout(context.Background(), max(refundTimeout, s.timeout))
		defer cancel()
		s.sendRefund(ctx, group, owed, receipts)
	}(s.refunding)
}

func (s *Store) sendRefund(ctx context.Context, group string, counters []store.Counter, receipts []store.Receipt) {
	err := func() (err error) {
		defer recoverInto(&err)
		return s.adjuster.Refund(ctx, group, counters, receipts)
	}()
	if err != nil {
		_ = s.report(err) // Nobody waits for it.
	}
}

// awaitRefunds waits for those that are under way, but not for a store that has stalled.
func (s *Store) awaitRefunds() {
	s.closing.Lock()
	running := s.refunding
	s.refunding = new(sync.WaitGroup)
	s.closing.Unlock()

	done := make(chan struct{})
	go func() {
		running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(refundTimeout):
	}
}
