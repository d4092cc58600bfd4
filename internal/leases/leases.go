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

	mu sync.Mutex
	// state is an array so that the store can be given a slice of it. It does not change once it has ended.
	state   [1]store.Lease
	renewal *time.Timer
}

// Keep takes over the lease that was taken for c, in span. After a fault the store may not
// have it, and the first renewal then opens it.
func Keep(s *failopen.Store, group string, c store.Counter, span *store.Span) *Lease {
	l := &Lease{store: s, group: group}
	l.state[0] = store.Lease{Counter: c, Span: span, Held: c.Cost}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewal = time.AfterFunc(renewEvery, l.renew)
	return l
}

// Spend uses up to n units of a reserve. It returns how many it had, and how many can
// still be spent. A reserve has none once the call or the period has ended.
func (l *Lease) Spend(n int64) (covered, left int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := &l.state[0]
	if state.Held == 0 || !state.Span.Contains(l.store.Ledger.Now()) {
		return 0, 0
	}
	covered = min(n, state.Held)
	state.Held -= covered
	state.Spent += covered
	return covered, state.Held
}

func (l *Lease) renew() {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.mu.Lock()
	state := l.state
	ended := state[0].Ended
	if !ended {
		l.renewal.Reset(renewEvery)
	}
	l.mu.Unlock()
	if !ended {
		l.store.Renew(context.Background(), l.group, state[:])
	}
}

// End gives back what is held. Calling it again does nothing.
//
// It waits for the store to free a place, since the caller's next call may go to another node.
// For a reserve it waits only for a memory store. With any other, the group's next call on this node waits.
func (l *Lease) End() {
	if !l.markEnded() {
		return
	}
	isPlace := l.state[0].Counter.Kind == store.InFlight
	if isPlace || l.store.Table != nil {
		l.sendEnd(context.Background())
	} else {
		l.store.BeforeNextCall(l.group, l.sendEnd)
	}
}

// markEnded reports false if l had ended already.
func (l *Lease) markEnded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := &l.state[0]
	if state.Ended {
		return false
	}
	state.Ended, state.Held = true, 0
	l.renewal.Stop()
	return true
}

func (l *Lease) sendEnd(ctx context.Context) {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.store.Renew(ctx, l.group, l.state[:])
}
