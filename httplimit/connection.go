package httplimit

import (
	"net"
	"net/http"
	"sync"
	"time"
)

// freeRefusals is how many large uploads a connection may have refused in a second before they are a flood.
const freeRefusals = 10

// A connection tells the requests that wait on an HTTP/2 connection whether the admitted ones need its window.
type connection struct {
	key     net.Addr
	uploads int // It is guarded by connections.mu.

	mu         sync.Mutex
	readsBegun uint64
	readsEnded uint64
	nextRead   chan struct{} // It is closed when the next read begins. It is nil until someone asks for it.
	refusals   int           // This many large uploads were refused in the second from countedAt.
	countedAt  time.Time
}

// connections has those with an upload under way. It is global, since one connection may reach several middlewares.
var connections = struct {
	mu    sync.Mutex
	byKey map[net.Addr]*connection
	spare sync.Pool
}{
	byKey: map[net.Addr]*connection{},
	spare: sync.Pool{New: func() any { return new(connection) }},
}

// connectionKey is the pointer to the local address, of which each accepted connection has its own.
// RemoteAddr would not do, since middleware rewrites it behind a proxy. Connections of other kinds
// share a key, and so more of their bodies are read ahead than need be.
func connectionKey(r *http.Request) net.Addr {
	switch local := r.Context().Value(http.LocalAddrContextKey).(type) {
	case *net.TCPAddr:
		return local
	case *net.UnixAddr:
		return local
	default:
		return nil
	}
}

// joinConnection returns r's connection. The caller must leave it.
func joinConnection(r *http.Request) *connection {
	key := connectionKey(r)
	connections.mu.Lock()
	defer connections.mu.Unlock()
	c := connections.byKey[key]
	if c == nil {
		c = connections.spare.Get().(*connection)
		c.key = key
		connections.byKey[key] = c
	}
	c.uploads++
	return c
}

// leave may hand c on to another connection. A read that outlives its handler then counts for that one until it ends.
func (c *connection) leave() {
	connections.mu.Lock()
	defer connections.mu.Unlock()
	c.uploads--
	if c.uploads == 0 {
		delete(connections.byKey, c.key)
		c.countedAt = time.Time{} // The next connection starts a count of its own. No upload is left to read this.
		connections.spare.Put(c)
	}
}

// beginRead and endRead go around each read of an admitted request's body.
func (c *connection) beginRead() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readsBegun++
	if c.nextRead != nil {
		close(c.nextRead)
		c.nextRead = nil
	}
}

func (c *connection) endRead() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readsEnded++
}

// awaitRead waits until an admitted request is reading its body, or stop is closed.
func (c *connection) awaitRead(stop <-chan struct{}) {
	c.mu.Lock()
	if c.readsBegun > c.readsEnded {
		c.mu.Unlock()
		return
	}
	if c.nextRead == nil {
		c.nextRead = make(chan struct{})
	}
	next := c.nextRead
	c.mu.Unlock()

	select {
	case <-next:
	case <-stop:
	}
}

// countRefusal counts a large upload that was refused.
func (c *connection) countRefusal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.countedAt) >= time.Second {
		c.countedAt = time.Now()
		c.refusals = 0
	}
	c.refusals++
}

// isFlooded reports whether large uploads keep coming though they are refused.
func (c *connection) isFlooded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusals > freeRefusals && time.Since(c.countedAt) < time.Second
}

// progress returns how many reads have ended, and whether one is under way.
func (c *connection) progress() (ended uint64, reading bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.readsEnded, c.readsBegun > c.readsEnded
}
