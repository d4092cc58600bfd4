package redisstore

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// shardFor gives each primary of a Cluster or a Ring a shard of its own, so that
// one that stalls does not take the others' calls with it.
func (s *Store) shardFor(group string) *shard {
	if s.cluster == nil && s.ring == nil {
		return s.main
	}
	return s.shardForKey(groupKey(s.prefix, group))
}

func (s *Store) shardForKey(key string) *shard {
	var server *redis.Client
	// After an error, server is nil. The call then goes to the main shard, where it meets the same error.
	switch {
	case s.ring != nil:
		server, _ = s.ring.GetShardClientForKey(key)
	case s.mapped.Load():
		server, _ = s.cluster.MasterForKey(context.Background(), key) // This needs no I/O once the layout is known.
	}
	if server == nil {
		return s.main
	}
	sh, _ := s.shards.LoadOrCompute(server.Options().Addr, func() (*shard, bool) {
		return newShard(s, key, server.Options().PoolSize), false
	})
	return sh
}

// loadLayout has a Cluster's client learn which primary holds which key.
func (s *Store) loadLayout(key string) error {
	if s.cluster == nil {
		return nil
	}
	// Recent clients share one request for the layout, so a frozen server holds up every probe until it ends.
	ctx, cancel := context.WithTimeout(s.closed, s.ioTimeout())
	defer cancel()
	_, err := s.cluster.MasterForKey(ctx, key)
	if isGeneric(err) {
		return s.explain(err, "the server gave no layout: if it is not a Cluster, use redis.NewClient")
	}
	if err != nil {
		return s.explain(err, "")
	}
	s.mapped.Store(true)
	return nil
}
