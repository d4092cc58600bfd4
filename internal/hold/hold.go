// Package hold delays refusals, so that callers that retry at once do so less often.
package hold

import (
	"context"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// freeRefusals is how many refusals a caller may have in a second before they are a flood.
	freeRefusals = 10
	// maxCallers is how many callers are counted in a second.
	maxCallers = 10_000

	maxTenantCalls, maxTenantBytes = 1024, 96 << 20
	maxCalls, maxBytes             = 4096, 256 << 20

	// pause is how long a tenant's refusals go at once after one has found no room. The callers
	// past a bound keep the server just as busy, so holding the rest would only add to the cost.
	pause = 5 * time.Second
	// checkInterval is how often a held call looks for a reason to leave early.
	checkInterval = 100 * time.Millisecond
)

// A Room holds refused calls, within bounds for each tenant and for the node.
// It is safe for concurrent use, and starts no goroutines.
type Room struct {
	// Total counts the calls that have been held.
	Total atomic.Int64

	mu       sync.Mutex
	closed   bool
	second   time.Time // The refusals are counted from then.
	refusals map[caller]int
	tenants  map[string]*tenant
	streams  map[string]int // These are the held calls by their connection's id.
	load
}

// New returns an empty Room.
func New() *Room { return &Room{tenants: map[string]*tenant{}, streams: map[string]int{}} }

// A caller is a tenant, or the network of an anonymous one.
type caller struct {
	tenant  string
	network netip.Prefix
}

type load struct{ calls, bytes int }

type tenant struct {
	load
	pausedUntil time.Time
	released    chan struct{} // Closing it ends the tenant's holds.
}

// Count counts a refusal, and reports whether it is part of a flood. Anonymous callers
// are counted by address, so that one of them cannot have the others' refusals delayed.
func (r *Room) Count(id string, address netip.Addr) (flood bool) {
	who := caller{tenant: strings.Clone(text.Bound(id))}
	if id == "" {
		who.network, _ = address.Prefix(min(address.BitLen(), 64)) // The length is always in range.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := time.Now(); now.Sub(r.second) >= time.Second {
		r.startSecondLocked(now)
	}
	if r.refusals[who] > 0 || len(r.refusals) < maxCallers {
		r.refusals[who]++
	}
	return r.refusals[who] > freeRefusals
}

func (r *Room) startSecondLocked(now time.Time) {
	r.second, r.refusals = now, map[caller]int{}
	for id, t := range r.tenants {
		if t.calls == 0 && !now.Before(t.pausedUntil) {
			delete(r.tenants, id)
		}
	}
}

// A Call is a refused call to hold.
type Call struct {
	Tenant string
	For    time.Duration
	// Request is a message, an *http.Request, or nil for a stream.
	Request any
	// Stale reports that the refusal may no longer be true.
	Stale func() bool
}

// Wait holds c until its time is up or there is a reason to let it go. If there is no room, it returns false at once.
func (r *Room) Wait(ctx context.Context, c Call) (held bool) {
	id := text.Bound(c.Tenant)
	if r.paused(id) {
		return false
	}
	conn, bytes := connOf(ctx, c.Request), callBytes(ctx, c.Request)
	t, released := r.enter(id, conn, conn.needsStreams(), bytes)
	if t == nil {
		return false
	}
	defer r.leave(t, conn, bytes)
	r.Total.Add(1)

	end := time.Now().Add(c.For)
	for time.Now().Before(end) && !c.Stale() && !conn.needsStreams() {
		// All calls check at the same instants, so that the process wakes once for them.
		check := time.Now().Truncate(checkInterval).Add(checkInterval)
		select {
		case <-time.After(min(time.Until(check), time.Until(end))):
		case <-released:
			return true
		case <-ctx.Done():
			return true
		}
	}
	return true
}

func (r *Room) paused(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.tenants[id]
	return r.closed || t != nil && time.Now().Before(t.pausedUntil)
}

// enter returns nil, and pauses the tenant, if there is no room for the call.
func (r *Room) enter(id string, conn connection, needsStreams bool, bytes int) (_ *tenant, released <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t := r.tenants[id]
	if t == nil {
		t = &tenant{released: make(chan struct{})}
		r.tenants[strings.Clone(id)] = t
	}
	switch {
	case r.closed, time.Now().Before(t.pausedUntil):
		return nil, nil
	case needsStreams, conn.id != "" && crowded(r.streams[conn.id]+1, conn.maxStreams):
		t.release()
	case t.calls >= maxTenantCalls, t.bytes+bytes > maxTenantBytes:
		t.release()
	case r.calls >= maxCalls, r.bytes+bytes > maxBytes:
	default:
		r.addLocked(t, conn, 1, bytes)
		return t, t.released
	}
	t.pausedUntil = time.Now().Add(pause)
	return nil, nil
}

func (r *Room) leave(t *tenant, conn connection, bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.addLocked(t, conn, -1, -bytes)
}

func (r *Room) addLocked(t *tenant, conn connection, calls, bytes int) {
	t.load = load{t.calls + calls, t.bytes + bytes}
	r.load = load{r.calls + calls, r.bytes + bytes}
	r.streams[conn.id] += calls
	if r.streams[conn.id] == 0 {
		delete(r.streams, conn.id)
	}
}

func (t *tenant) release() {
	close(t.released)
	t.released = make(chan struct{})
}

// Release ends a tenant's holds.
func (r *Room) Release(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.tenants[text.Bound(id)]; t != nil {
		t.release()
	}
}

// Close ends every hold, and allows no more.
func (r *Room) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	for _, t := range r.tenants {
		t.release()
	}
}

// Waiting returns how many calls are held now.
func (r *Room) Waiting() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls
}
