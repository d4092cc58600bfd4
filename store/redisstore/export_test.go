package redisstore

import (
	"strings"
	"time"
)

// WithClockKey has the script take the time from a list at key, which a test
// sets. Since that time says nothing about the real one, keys last an hour.
func WithClockKey(key string) Option {
	return func(o *options) {
		edit := strings.NewReplacer(
			"redis.call('TIME')", "redis.call('LRANGE', '"+key+"', 0, 1)",
			"'PX', ttl", "'EX', 3600",
			"'PEXPIREAT', q.key, string.format('%.0f', q.expires / 1000)", "'EXPIRE', q.key, 3600",
		)
		o.scripts = newScripts(edit.Replace(quotaLua), edit.Replace(counterLua))
	}
}

// WithLocalClock replaces the node's own clock.
func WithLocalClock(elapsed func() time.Duration) Option {
	return func(o *options) { o.since = func(time.Time) time.Duration { return elapsed() } }
}

// WithWallClock replaces the clock by which the node tells the date.
func WithWallClock(now func() time.Time) Option { return func(o *options) { o.wallClock = now } }

// Servers returns how many servers of a Cluster or a Ring the Store keeps track of.
func (s *Store) Servers() int { return s.shards.Size() - 1 }
