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
	if !s.refunds.start() {
		return
	}
	go func() {
		defer s.refunds.finish()
		ctx, cancel := context.WithTimeout(context.Background(), max(refundTimeout, s.timeout))
		defer cancel()
		s.sendRefund(ctx, group, owed, receipts)
	}()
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

// A refundCounter counts the refunds under way. Unlike a sync.WaitGroup, it lets
// one start during a wait, as happens when calls go on after Close.
type refundCounter struct {
	mu      sync.Mutex
	running int
	idle    chan struct{} // It is closed when running falls to zero.
}

// start reports whether there is room for another refund, which must then finish.
func (c *refundCounter) start() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.running >= maxRefunds {
		return false
	}
	if c.running == 0 {
		c.idle = make(chan struct{})
	}
	c.running++
	return true
}

func (c *refundCounter) finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.running--
	if c.running == 0 {
		close(c.idle)
	}
}

// wait returns when none is under way, or after timeout if the store has stalled.
func (c *refundCounter) wait(timeout time.Duration) {
	c.mu.Lock()
	running, idle := c.running, c.idle
	c.mu.Unlock()
	if running == 0 {
		return
	}
	select {
	case <-idle:
	case <-time.After(timeout):
	}
}
