package redisstore

import "time"

// keepAlive is how often a shard's connections are reviewed. None that it relies
// on has been idle for twice as long, which is under any timeout that Redis can have.
const keepAlive = 400 * time.Millisecond

// connections is what a shard knows of the client's pool.
//
// A call should never be the first to use a connection. A new one takes several
// round trips to set up. An idle one may have been closed by the server, and the
// charge could not be sent again. The pool hands out the connection that was used
// last, so if n pipelines were lately in flight at once, the first n are sound.
// The shard keeps to that many, and tries further ones with harmless pings.
//
// This is only an estimate, since pings may share a connection or take one that
// a pipeline was about to use. The pool notices by itself that a plain connection
// has been closed. Under TLS, only its ConnMaxIdleTime makes that certain.
type connections struct {
	limit int
	ready int // So many are known to work.
	peak  int // So many have been in use at once since the last review.

	// So many pings are in flight. They were sent at openedAt.
	opening  int
	openedAt time.Time
}

// openConnectionsLocked is called when every ready connection is in use or about
// to be, so that its pings get others.
func (sh *shard) openConnectionsLocked() {
	c := &sh.connections
	wanted := min(max(c.ready, 3), c.limit-c.ready)
	if c.opening > 0 || wanted == 0 {
		return
	}
	c.opening, c.openedAt = wanted, time.Now()
	ping := &request{op: opPing, key: probeKey(sh.lastKey)}
	for range wanted {
		sh.store.spawn(func() {
			err := sh.store.exec(ping)[0].err
			sh.mu.Lock()
			defer sh.mu.Unlock()
			c.opening--
			if err == nil {
				c.ready = min(c.ready+1, c.limit)
				c.peak = max(c.peak, c.ready)
				sh.lastReply = time.Now()
				sh.dispatchLocked()
			}
		})
	}
}

// keepConnectionsAlive pings each server that goes unused, until the Store is
// closed. It forgets one that has lost its keys, as after a failover, or else
// shards would pile up with every address that the client has ever had.
func (s *Store) keepConnectionsAlive() {
	for s.pause(keepAlive) {
		for addr, sh := range s.shards.All() {
			key, idle := sh.reviewConnections()
			switch {
			case !idle:
			case s.shardForKey(key) == sh:
				sh.submit(request{op: opPing, key: probeKey(key)})
			case sh != s.main:
				s.shards.Delete(addr)
			}
		}
	}
}

// reviewConnections stops relying on those that have gone unused. If all have,
// it reports that, with a key to ping.
func (sh *shard) reviewConnections() (key string, idle bool) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	c := &sh.connections
	idle = c.peak == 0
	c.ready, c.peak = max(min(c.ready, c.peak), 1), len(sh.inFlight)
	return sh.lastKey, idle
}
