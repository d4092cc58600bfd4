package redisstore

import (
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A ReadTimeout under shortestRead would fail calls on a busy node. One over longestRead would keep dead
	// connections in use. The default of go-redis is between the two.
	shortestRead = time.Second
	longestRead  = 5 * time.Second

	// defaultMaxIdle is the ConnMaxIdleTime of a client that was given none.
	defaultMaxIdle = 30 * time.Minute
)

// withSoundTimeout returns a copy of client that has the given timeout, if its ReadTimeout is too short or too
// long. Otherwise it returns client itself, because before go-redis 9.24 a copy lacks the client's hooks.
// Only a *redis.Client can be copied.
func withSoundTimeout(client redis.UniversalClient, timeout time.Duration) redis.UniversalClient {
	single, canCopy := client.(*redis.Client)
	if !canCopy {
		return client
	}
	if wait := single.Options().ReadTimeout; shortestRead <= wait && wait <= longestRead {
		return client
	}
	return single.WithTimeout(timeout)
}

// warnOfClient logs each of the client's options that can make calls fail open, and that the Store cannot
// change. It cannot read the options of a client that is wrapped in another type.
func warnOfClient(logger *slog.Logger, client redis.UniversalClient) {
	var keepsIdleTLS, waitsForLayout, waitsToClose bool
	switch client := client.(type) {
	case *redis.Client:
		o := client.Options()
		keepsIdleTLS = o.TLSConfig != nil && isLongIdle(o.ConnMaxIdleTime)
	case *redis.ClusterClient:
		o := client.Options()
		keepsIdleTLS = o.TLSConfig != nil && isLongIdle(o.ConnMaxIdleTime)
		readsBriefly := 0 < o.ReadTimeout && o.ReadTimeout <= shortestRead
		waitsForLayout = !o.ContextTimeoutEnabled && !readsBriefly
	case *redis.Ring:
		o := client.Options()
		keepsIdleTLS = o.TLSConfig != nil && isLongIdle(o.ConnMaxIdleTime)
		readsTooLong := o.ReadTimeout < 0 || o.ReadTimeout > longestRead // Zero means the default.
		waitsToClose = !o.ContextTimeoutEnabled && readsTooLong
	}

	if keepsIdleTLS {
		logger.Warn("tenantlimit: go-redis cannot tell that an idle TLS connection was closed, so a burst of calls after a quiet spell may be let through",
			"cure", "set the Redis client's ConnMaxIdleTime below 30m, and below the idle timeout of the server and of any proxy")
	}
	if waitsForLayout {
		logger.Warn("tenantlimit: if a server of the Cluster is frozen as this node starts, every call may be let through until the client's ReadTimeout ends",
			"cure", "set ContextTimeoutEnabled on the Redis client")
	}
	if waitsToClose {
		logger.Warn("tenantlimit: the Ring's ReadTimeout is long or off, so a frozen shard can hold up the store's Close",
			"cure", "set ContextTimeoutEnabled on the Redis client")
	}
}

// isLongIdle reports whether a ConnMaxIdleTime is the default, is longer, or is turned off.
func isLongIdle(maxIdle time.Duration) bool { return maxIdle <= 0 || maxIdle >= defaultMaxIdle }
