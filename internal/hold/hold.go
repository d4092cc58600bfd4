// Package hold delays refusals, so that callers that retry at once do so less often.
//
// A held call keeps a stream, or a whole connection of a proxy's pool. So a call is held only on a connection that
// is its tenant's own, or within the number that the policy allows on shared ones. [Room.Note] learns which are which.
package hold

import (
	"context"
	"hash/maphash"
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

	connections connections

	mu       sync.Mutex
	closed   bool
	second   time.Time // The refusals are counted from then.
	refusals map[caller]int
	tenants  map[string]*tenant
	// These count the held calls, their memory, and those of them that are on shared connections.
	calls, bytes, shared int
}

// New returns an empty Room.
func New() *Room {
	return &Room{connections: connections{seed: maphash.MakeSeed()}, tenants: map[string]*tenant{}}
}

// A caller is a tenant or, if it is anonymous, its network. One that has no address is known by its connection.
type caller struct {
	tenant  string
	network netip.Prefix
	conn    *Conn
}

func callerOf(id string, address netip.Addr) caller {
	if id != "" {
		return caller{tenant: id}
	}
	network, _ := address.Prefix(min(address.BitLen(), 64)) // The length is always in range.
	return caller{network: network}
}

type tenant struct {
	calls, bytes int
	pausedUntil  time.Time
	released     chan struct{} // Closing it ends the tenant's holds.
}

// Count counts a refusal, and reports whether it is part of a flood. Anonymous callers are
// counted apart, so that one of them cannot have the others' refusals delayed. conn may be nil.
func (r *Room) Count(id string, address netip.Addr, conn *Conn) (flood bool) {
	who := callerOf(strings.Clone(text.Bound(id)), address)
	if id == "" && !address.IsValid() && conn.isKnown() {
		who.conn = conn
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
	Origin Origin
	// Conn is what [Room.Note] returned for the call.
	Conn *Conn
	// Request is a message, a Stream, an *http.Request or nil.
	Request any
	For     time.Duration
	// MaxShared is how many calls the node may hold on shared connections.
	MaxShared int
	// Stale reports that the refusal may no longer be true.
	Stale func() bool
}

// A seat is what one held call takes of the Room.
type seat struct {
	size
	conn   *Conn
	shared bool

	tenant   *tenant
	released <-chan struct{}
}

// Wait holds c until its time is up or there is a reason to let it go. If there is no room, it returns false at once.
func (r *Room) Wait(ctx context.Context, c Call) (held bool) {
	s, held := r.enter(ctx, &c)
	if !held {
		return false
	}
	defer r.leave(s)
	r.Total.Add(1)

	// A call that is held as its tenant's own affair must go if that turns out to be untrue.
	var connShared, peerPooled <-chan struct{}
	if !s.shared {
		connShared = c.Conn.shared.done()
		peerPooled = c.Conn.pooled.done()
	}
	shutdown := shutdownOf(ctx)
	end := time.Now().Add(c.For)
	for time.Now().Before(end) && !c.Stale() && !shutdown.Load() {
		// All calls check at the same instants, so that the process wakes once for them.
		check := time.Now().Truncate(checkInterval).Add(checkInterval)
		select {
		case <-time.After(min(time.Until(check), time.Until(end))):
			continue
		case <-s.released:
		case <-connShared:
		case <-peerPooled:
		case <-ctx.Done():
		}
		break
	}
	return true
}

// enter finds c a seat, if there is room for it.
func (r *Room) enter(ctx context.Context, c *Call) (s seat, ok bool) {
	id := text.Bound(c.Origin.Tenant)
	s.conn = c.Conn
	s.shared = c.Conn.isShared() || c.Origin.proxied(ctx)

	// Measuring a request takes time, so it comes after the checks that a flood is likely to fail.
	r.mu.Lock()
	open := r.isOpenLocked(id, s.shared, c.MaxShared)
	r.mu.Unlock()
	if !open {
		return s, false
	}
	if s.size, ok = sizeOf(ctx, c.Request); !ok {
		return s, false
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	fillsWindow := s.conn.unread+s.unread > maxUnread(ctx)
	if fillsWindow || !r.isOpenLocked(id, s.shared, c.MaxShared) {
		return s, false
	}
	t := r.tenantLocked(id)
	tenantFull := t.calls >= maxTenantCalls || t.bytes+s.bytes > maxTenantBytes
	nodeFull := r.calls >= maxCalls || r.bytes+s.bytes > maxBytes
	if tenantFull {
		t.release()
	}
	if tenantFull || nodeFull {
		t.pausedUntil = time.Now().Add(pause)
		return s, false
	}
	s.tenant = t
	s.released = t.released
	r.addLocked(s, 1)
	return s, true
}

// isOpenLocked reports whether a call of the tenant's could be held, if it were small enough.
func (r *Room) isOpenLocked(id string, shared bool, maxShared int) bool {
	t := r.tenants[id]
	paused := t != nil && time.Now().Before(t.pausedUntil)
	sharedFull := shared && r.shared >= maxShared
	return !r.closed && !paused && !sharedFull
}

func (r *Room) tenantLocked(id string) *tenant {
	t := r.tenants[id]
	if t == nil {
		t = &tenant{released: make(chan struct{})}
		r.tenants[strings.Clone(id)] = t
	}
	return t
}

func (r *Room) leave(s seat) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.addLocked(s, -1)
}

// addLocked counts a seat as taken if sign is 1, and as given back if it is -1.
func (r *Room) addLocked(s seat, sign int) {
	r.calls += sign
	r.bytes += sign * s.bytes
	s.tenant.calls += sign
	s.tenant.bytes += sign * s.bytes
	s.conn.unread += sign * s.unread
	if s.shared {
		r.shared += sign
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
