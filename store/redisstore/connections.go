package redisstore

import "time"

// keepAlive is how often a shard's connections are reviewed. So a connection that the shard relies on has been
// idle for less than twice this. That is under a second, the shortest idle timeout that Redis allows.
const keepAlive = 400 * time.Millisecond

// connections is what a shard knows of the client's pool.
//
// A call should only use a connection that is known to work. A new one takes several round trips to set up. An
// idle one may have been closed by the server, and a charge that fails on it cannot safely be sent again.
//
// The pool hands out the connection that was used last. So if n pipelines were recently in flight at once, the
// first n connections work. The shard uses no more than that many, and tests further ones with harmless pings.
//
// This is only an estimate, since pings may share a connection or take one that
// a pipeline was about to use, and PoolFIFO changes the order. The pool notices by
// itself that a plain connection has been closed. Under TLS, only its ConnMaxIdleTime
// makes that certain, so New warns if that is not set.
type connections struct {
	limit int
	ready int // This many are known to work.
	peak  int // This many have been in use at once since the last review.

	// This many pings are in flight. They were sent at openedAt.
	opening  int
	openedAt time.Time
}

// openConnectionsLocked sends pings to make more connections ready. Call it only when every ready connection is
// in use or about to be, so that the pings get other connections.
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

// keepConnectionsAlive pings each idle server, until the Store is closed. It drops the shard of a server that
// has lost its keys, as after a failover. Otherwise there would be a shard for every address that the client
// has ever had.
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

// reviewConnections stops relying on connections that have not been used since the last review. If none was
// used, it reports that the shard is idle, and returns a key to ping.
func (sh *shard) reviewConnections() (key string, idle bool) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	c := &sh.connections
	idle = c.peak == 0
	c.ready, c.peak = max(min(c.ready, c.peak), 1), len(sh.inFlight)
	return sh.lastKey, idle
}
