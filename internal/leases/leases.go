// Package leases keeps a call's leases alive in a store, until the call ends.
//
// A lease is units that a live call holds: a place under a fleet's cap, or a reserve in a period.
// See [store.Lease].
package leases

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/store"
)

// renewEvery lets a lease outlast one renewal that fails.
const renewEvery = store.LeaseTime / 3

// NewID returns an id for [store.Counter.Lease].
func NewID() uint64 { return rand.Uint64() | 1 }

// A Lease is safe for concurrent use.
type Lease struct {
	store *failopen.Store
	group string

	// sending is held while the store is told, so that a renewal never follows the end.
	sending sync.Mutex

	mu      sync.Mutex
	state   store.Lease
	renewal *time.Timer
}

// Keep takes over the lease that was taken for c, in span. After a fault the store may not
// have it, and the first renewal then opens it.
func Keep(s *failopen.Store, group string, c *store.Counter, span *store.Span) *Lease {
	l := &Lease{store: s, group: group, state: store.Lease{Counter: *c, Span: span, Held: c.Cost}}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewal = time.AfterFunc(renewEvery, l.renew)
	return l
}

// Left returns how much of a reserve can still be spent. It is nothing once the call or the period has ended.
func (l *Lease) Left() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.leftLocked()
}

func (l *Lease) leftLocked() int64 {
	if !l.state.Span.Contains(l.store.Ledger.Now()) {
		return 0
	}
	return l.state.Held
}

// Spend uses up to n units of a reserve, and returns how many it had.
func (l *Lease) Spend(n int64) (covered int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	covered = min(n, l.leftLocked())
	l.state.Held -= covered
	l.state.Spent += covered
	return covered
}

func (l *Lease) renew() {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.mu.Lock()
	state := l.state
	if !state.Ended {
		l.renewal.Reset(renewEvery)
	}
	l.mu.Unlock()
	if !state.Ended {
		l.store.Renew(context.Background(), l.group, state)
	}
}

// End gives back what is held. Calling it again does nothing.
//
// It waits for the store to free a place, since the caller's next call may go to another node.
// For a reserve it does not wait, but the group's next call on this node does.
func (l *Lease) End() {
	l.mu.Lock()
	endedBefore := l.state.Ended
	l.state.Ended = true
	l.state.Held = 0
	l.renewal.Stop()
	state := l.state
	l.mu.Unlock()
	if endedBefore {
		return
	}
	tell := func(ctx context.Context) {
		l.sending.Lock()
		defer l.sending.Unlock()
		l.store.Renew(ctx, l.group, state)
	}
	if state.Counter.Kind == store.InFlight {
		tell(context.Background())
	} else {
		l.store.BeforeNextCall(l.group, tell)
	}
}
