package redistest

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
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
