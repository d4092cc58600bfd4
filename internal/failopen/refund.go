package failopen

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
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
	s.refunds.start(group, max(refundTimeout, s.timeout), func(ctx context.Context) { s.sendRefund(ctx, group, owed, receipts) })
}

func (s *Store) sendRefund(ctx context.Context, group string, counters []store.Counter, receipts []store.Receipt) {
	var err error
	panicked := Catch(func() { err = s.adjuster.Refund(ctx, group, counters, receipts) })
	if err := cmp.Or(panicked, err); err != nil {
		_ = s.report(err) // Nobody waits for it.
	}
}

// A refundCounter keeps track of the refunds under way. Unlike a sync.WaitGroup,
// it lets one start during a wait, as happens when calls go on after Close.
type refundCounter struct {
	running atomic.Int64
	// latest has the context of each group's latest refund. It ends when that
	// refund and the group's earlier ones are done, or have run out of time.
	latest sync.Map
}

// start runs send on a goroutine of its own, if there is room for another.
func (c *refundCounter) start(group string, timeout time.Duration, send func(context.Context)) {
	if c.running.Add(1) > maxRefunds {
		c.running.Add(-1)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	previous, found := c.latest.Swap(group, ctx)
	go func() {
		defer cancel()
		send(ctx)
		if found {
			<-previous.(context.Context).Done()
		}
		c.latest.CompareAndDelete(group, ctx)
		c.running.Add(-1)
	}()
}

// wait returns when the refunds under way are done, or after timeout if the store has stalled.
func (c *refundCounter) wait(timeout time.Duration) {
	deadline := time.Now().Add(timeout)
	for _, refund := range c.latest.Range {
		select {
		case <-refund.(context.Context).Done():
		case <-time.After(time.Until(deadline)):
			return
		}
	}
}
