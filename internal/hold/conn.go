package hold

import (
	"context"
	"hash/maphash"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"

	"google.golang.org/grpc/peer"

	"github.com/tenantlimit/tenantlimit/internal/address"
)

// An Origin says who made a call, and how it came.
type Origin struct {
	Tenant  string
	Address netip.Addr
	// HTTP is nil for an RPC.
	HTTP *http.Request
	// Proxies are those that the user has listed.
	Proxies []netip.Prefix
}

func (o *Origin) proxied(ctx context.Context) bool {
	if o.HTTP != nil {
		return address.RequestIsProxied(o.HTTP, o.Proxies)
	}
	return address.CallIsProxied(ctx, o.Proxies)
}

// A Conn is what is known of a connection. It is its first caller's own until it
// turns out to be shared, and is then shared for good. It is safe for concurrent use.
type Conn struct {
	owner  uint64 // This is the hash of its first caller.
	shared *event
	// pooled happens when the peer turns out to send several tenants' calls through a pool of
	// HTTP/1 connections. A request that is held on any of them leaves the pool one short, so they
	// are all shared. It is nil for HTTP/2, where a held call takes nothing from other connections.
	pooled *event

	unread int // This counts the bytes of held calls' bodies. The Room's mutex guards it.
}

// isKnown reports whether c is remembered from one call to the next.
func (c *Conn) isKnown() bool { return c != nil && c.shared != nil }

func (c *Conn) isShared() bool { return c.shared.happened() || c.pooled.happened() }

// connections remembers the connections that were used last, and their peers.
type connections struct {
	seed  maphash.Seed
	conns recent[Conn]
	pools recent[event]
}

// Note records that a connection has carried a call, and returns the connection. If that shows
// it to be shared, its holds end. Give it every call, admitted or not, while the policy has a hold.
func (r *Room) Note(ctx context.Context, o *Origin) *Conn {
	known := &r.connections
	key := keyOf(ctx, o.HTTP)
	if key == nil {
		return new(Conn) // A transport that shows no connection answers for what it holds.
	}
	owner := maphash.Comparable(known.seed, callerOf(o.Tenant, o.Address))
	conn := known.conns.get(key, func() *Conn { return known.open(ctx, o, owner) })
	if conn.owner != owner && !conn.shared.happened() {
		conn.shared.fire()
		// A proxy that shows itself does so on each call, so its host's other clients can still be held.
		if !o.proxied(ctx) {
			conn.pooled.fire()
		}
	}
	return conn
}

func (cs *connections) open(ctx context.Context, o *Origin, owner uint64) *Conn {
	conn := &Conn{owner: owner, shared: newEvent()}
	if o.proxied(ctx) {
		conn.shared.fire()
	}
	if r := o.HTTP; r != nil && r.ProtoMajor == 1 && !r.Close {
		conn.pooled = cs.pools.get(hostOf(r), newEvent)
	}
	return conn
}

// keyOf returns a comparable value that stands for a call's connection, or nil if it has none.
func keyOf(ctx context.Context, r *http.Request) any {
	if r == nil {
		p, ok := peer.FromContext(ctx)
		switch {
		case !ok:
			return nil
		case standsForConn(p.LocalAddr):
			return p.LocalAddr
		default:
			return p // grpc-go makes one for each connection.
		}
	}
	switch local := localAddr(r); {
	case r.Close:
		// A connection that carries one request can never show that it is shared. So those of a host count as one.
		return hostOf(r)
	case standsForConn(local):
		return local
	default:
		return r.RemoteAddr
	}
}

// standsForConn reports whether local is a pointer that package net makes for each connection that it
// accepts. The peer's address would not do: ports are reused, and all the peers of a Unix socket have the same.
func standsForConn(local net.Addr) bool {
	switch local.(type) {
	case *net.TCPAddr, *net.UnixAddr:
		return true
	default:
		return false
	}
}

func localAddr(r *http.Request) net.Addr {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return local
}

// A host is a peer's IP address or, if it has none, the socket that it called.
type host struct {
	ip     netip.Addr
	socket string
}

func hostOf(r *http.Request) host {
	h := host{ip: address.OfRemote(r.RemoteAddr)}
	if local := localAddr(r); local != nil && !h.ip.IsValid() {
		h.socket = local.String()
	}
	return h
}

// An event happens at most once. A nil one never does.
type event struct {
	fired atomic.Bool
	ch    chan struct{}
}

func newEvent() *event { return &event{ch: make(chan struct{})} }

func (e *event) fire() {
	if e != nil && e.fired.CompareAndSwap(false, true) {
		close(e.ch)
	}
}

func (e *event) happened() bool { return e != nil && e.fired.Load() }

// done returns a channel that is closed when the event happens.
func (e *event) done() <-chan struct{} {
	if e == nil {
		return nil
	}
	return e.ch
}
