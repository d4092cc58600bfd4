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
	// refundTimeout is how long others wait for a refund. It also ends one in a store that does not bound its own calls.
	refundTimeout = time.Second
)

// Refund takes back each counter's Cost from the charge in its result, if the
// store can. It never tries twice. With any store but the memory store, it is the
// group's next operation that waits for the refund. The slices do not escape.
func (s *Store) Refund(group string, counters []store.Counter, results []store.Result) {
	if s.adjuster == nil {
		return
	}
	receipts := Receipts(results)
	if receipts == nil {
		return
	}
	owed := slices.Clone(counters)
	s.BeforeNextCall(group, func(ctx context.Context) { s.sendRefund(ctx, group, owed, receipts) })
}

// BeforeNextCall runs f, which tells the store of something that a group has given back. With any
// store but the memory store, f runs in the background, and the group's next operation waits for it.
func (s *Store) BeforeNextCall(group string, f func(context.Context)) {
	if s.Table != nil {
		f(context.Background())
		return
	}
	s.refunds.Start(group, max(refundTimeout, s.timeout), f)
}

// undo gives back all that a Take charged or held.
func (s *Store) undo(group string, counters []store.Counter, results []store.Result) {
	s.Refund(group, counters, results)
	for i, c := range counters {
		if c.Lease != 0 && results[i].Allowed {
			ended := []store.Lease{{Counter: c, Span: results[i].Span, Ended: true}}
			s.BeforeNextCall(group, func(ctx context.Context) { s.Renew(ctx, group, ended) })
		}
	}
}

// AwaitRefunds returns when the group's refunds so far are done, or have had their time.
func (s *Store) AwaitRefunds(ctx context.Context, group string) {
	s.refunds.Wait(ctx, group, s.timeout)
}

// Receipts returns each result's receipt, or nil if none has anything to refund.
func Receipts(results []store.Result) []store.Receipt {
	if !slices.ContainsFunc(results, func(r store.Result) bool { return r.Receipt != store.Receipt{} }) {
		return nil
	}
	receipts := make([]store.Receipt, len(results))
	for i := range results {
		receipts[i] = results[i].Receipt
	}
	return receipts
}

// refundAbandoned takes back the charge of a caller who has left, once the store has answered.
func (s *Store) refundAbandoned(r *request, answer <-chan error) {
	s.refunds.Start(r.group, max(refundTimeout, s.timeout), func(ctx context.Context) {
		if !Answered(<-answer) {
			return
		}
		if receipts := Receipts(r.results); receipts != nil {
			s.sendRefund(ctx, r.group, r.counters, receipts)
		}
	})
}

func (s *Store) sendRefund(ctx context.Context, group string, counters []store.Counter, receipts []store.Receipt) {
	if s.timeout == 0 {
		// The store bounds its own calls. A deadline would only lose a refund that a backlog, or a stall of this node, has delayed.
		ctx = context.WithoutCancel(ctx)
	}
	var err error
	panicked := Catch(func() { err = s.adjuster.Refund(ctx, group, counters, receipts) })
	if err := cmp.Or(panicked, err); err != nil {
		_ = s.Report(err) // Nobody waits for it.
	}
}

// Refunds keeps track of the refunds under way, so that a group's next call can see them. Unlike
// a sync.WaitGroup, it lets one start during a wait, as happens when calls go on after Close.
type Refunds struct {
	running atomic.Int64
	// latest has the context of each group's latest refund. It ends when that
	// refund and the group's earlier ones are done, or have run out of time.
	latest sync.Map
}

// Start runs send on a goroutine of its own, if there is room for another.
func (rs *Refunds) Start(group string, timeout time.Duration, send func(context.Context)) {
	if rs.running.Add(1) > maxRefunds {
		rs.running.Add(-1)
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	previous, found := rs.latest.Swap(group, ctx)
	go func() {
		defer cancel()
		send(ctx)
		if found {
			<-previous.(context.Context).Done()
		}
		rs.latest.CompareAndDelete(group, ctx)
		rs.running.Add(-1)
	}()
}

// Wait returns when the group's refunds so far are done, when ctx ends, or after any timeout.
func (rs *Refunds) Wait(ctx context.Context, group string, timeout time.Duration) {
	if rs.running.Load() == 0 {
		return
	}
	refund, found := rs.latest.Load(group)
	if !found {
		return
	}
	var expired <-chan time.Time
	if timeout > 0 {
		expired = time.After(timeout)
	}
	select {
	case <-refund.(context.Context).Done():
	case <-ctx.Done():
	case <-expired:
	}
}

// WaitAll returns when the refunds under way are done, or after timeout if the store has stalled.
func (rs *Refunds) WaitAll(timeout time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for group := range rs.latest.Range {
		rs.Wait(ctx, group.(string), 0)
	}
}
