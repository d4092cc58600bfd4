package redistest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// StartCluster returns three primaries that share the slots evenly, and a client for them.
func StartCluster(tb testing.TB) ([]*Server, *redis.ClusterClient) {
	var nodes []*Server
	var addrs []string
	for i := range 3 {
		bus := FreePort(tb)
		node := Start(tb, "cluster-enabled yes", "cluster-port "+bus)
		node.Do("cluster", "addslotsrange", fmt.Sprint(i*16384/3), fmt.Sprint((i+1)*16384/3-1))
		node.Do("cluster", "set-config-epoch", fmt.Sprint(i+1))
		for _, other := range nodes {
			other.Do("cluster", "meet", "127.0.0.1", node.Port, bus)
		}
		nodes, addrs = append(nodes, node), append(addrs, node.Addr)
	}
	for _, node := range nodes {
		Await(tb, "the cluster forms", func() bool { return strings.Contains(node.Do("cluster", "info"), "cluster_state:ok") })
	}
	return nodes, Closing(tb, redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}))
}

// MoveSlot moves a key's slot to the next of a Cluster's servers, one key at a time, as a reshard does.
func MoveSlot(tb testing.TB, nodes []*Server, key string) {
	tb.Helper()
	ctx := context.Background()
	owner := slices.IndexFunc(nodes, func(s *Server) bool { return s.Admin.Exists(ctx, key).Err() == nil })
	require.NotEqual(tb, -1, owner, "no server holds %s", key)
	from, to := nodes[owner], nodes[(owner+1)%len(nodes)]
	slot, destination := from.Admin.ClusterKeySlot(ctx, key).Val(), to.Do("cluster", "myid")

	to.Do("cluster", "setslot", fmt.Sprint(slot), "importing", from.Do("cluster", "myid"))
	from.Do("cluster", "setslot", fmt.Sprint(slot), "migrating", destination)
	for {
		keys, err := from.Admin.ClusterGetKeysInSlot(ctx, int(slot), 1).Result()
		require.NoError(tb, err)
		if len(keys) == 0 {
			break
		}
		from.Do("migrate", "127.0.0.1", to.Port, keys[0], "0", "10000")
	}
	// The others learn of the move from the new owner. If they were told, a message that was
	// already on its way could undo it, and two servers would each name the other as the owner.
	to.Do("cluster", "setslot", fmt.Sprint(slot), "node", destination)
	for _, node := range nodes {
		Await(tb, "every server knows of the move", func() bool {
			ranges := node.Admin.ClusterSlots(ctx).Val() //nolint:staticcheck // This is the command that a client routes by.
			return slices.ContainsFunc(ranges, func(r redis.ClusterSlot) bool {
				return r.Start <= int(slot) && int(slot) <= r.End && r.Nodes[0].ID == destination
			})
		})
	}
	from.Do("cluster", "setslot", fmt.Sprint(slot), "node", destination)
}

// StartSentinel returns a primary and its replica under a Sentinel, which knows
// them as "main", and a client that follows it.
func StartSentinel(tb testing.TB) (primary, replica, sentinel *Server, client *redis.Client) {
	primary = Start(tb)
	replica = Start(tb, "replicaof 127.0.0.1 "+primary.Port)
	Await(tb, "the replica is in step", func() bool { return strings.Contains(replica.Do("info", "replication"), "master_link_status:up") })

	sentinel = New(tb, "sentinel monitor main 127.0.0.1 "+primary.Port+" 1",
		"sentinel down-after-milliseconds main 500", "sentinel failover-timeout main 2000")
	sentinel.args = append(sentinel.args, "--sentinel")
	sentinel.Start()
	watcher := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addr})
	defer watcher.Close()
	Await(tb, "the sentinel knows the replica", func() bool {
		replicas := watcher.Replicas(context.Background(), "main").Val()
		return len(replicas) == 1 && replicas[0]["master-link-status"] == "ok"
	})
	return primary, replica, sentinel, Closing(tb, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}}))
}
