package redisstore_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func TestEachSetUpFaultNamesItsCause(t *testing.T) {
	t.Parallel()
	nodes, _ := redistest.StartCluster(t)
	primary, replica, sentinel, _ := redistest.StartSentinel(t)
	_, secure := redistest.StartTLS(t)
	locked := redistest.Start(t, "requirepass secret")
	user := func(name string, rules ...string) *redis.UniversalOptions {
		primary.Do(append([]string{"acl", "setuser", name, "on", ">secret"}, rules...)...)
		return &redis.UniversalOptions{Addrs: []string{primary.Addr}, Username: name, Password: "secret"}
	}
	type options = redis.UniversalOptions
	at := func(addr string) []string { return []string{addr} }

	for name, fault := range map[string]struct {
		options *options
		cause   string
	}{
		"a Cluster's first node":  {&options{Addrs: at(nodes[0].Addr)}, "use redis.NewClusterClient"},
		"a Cluster's second node": {&options{Addrs: at(nodes[1].Addr)}, "use redis.NewClusterClient"},
		"a Cluster's third node":  {&options{Addrs: at(nodes[2].Addr)}, "use redis.NewClusterClient"},
		"not a Cluster":           {&options{Addrs: at(primary.Addr), IsClusterMode: true}, "use redis.NewClient"},
		"a Sentinel":              {&options{Addrs: at(sentinel.Addr)}, "use redis.NewFailoverClient"},
		"an unknown primary":      {&options{Addrs: at(sentinel.Addr), MasterName: "other"}, "MasterName"},
		"a replica":               {&options{Addrs: at(replica.Addr)}, "connected to a replica"},
		"no password":             {&options{Addrs: at(locked.Addr)}, "has no password"},
		"a wrong password":        {&options{Addrs: at(locked.Addr), Password: "wrong"}, "invalid username-password pair"},
		"no right to scripts":     {user("a", "~*", "+@all", "-evalsha"), "'evalsha' command"},
		"no right to the keys":    {user("b", "~other:*", "+@all"), "key"},
		"no right to TIME":        {user("c", "~*", "+@all", "-time"), "'time' command"},
		"no right to GET":         {user("e", "~*", "+@all", "-get"), "'get' command"},
		"no right to SET":         {user("d", "~*", "+@all", "-set"), "'set' command"},
		"TLS is required":         {&options{Addrs: at(secure.Addr)}, "requires TLS"},
		"TLS is not offered":      {&options{Addrs: at(primary.Addr), TLSConfig: secure.TLSConfig}, "TLS"},
		"an unknown certificate":  {&options{Addrs: at(secure.Addr), TLSConfig: new(tls.Config)}, "unknown authority"},
		"nothing listens":         {&options{Addrs: at("127.0.0.1:" + redistest.FreePort(t))}, "connection refused"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStore(t, redistest.Closing(t, redis.NewUniversalClient(fault.options)))
			tenant := 0
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				tenant++
				_, err := try(s, fmt.Sprint(tenant), per(1, time.Hour))
				require.ErrorContains(t, err, fault.cause)
				require.ErrorContains(t, s.Status().Err, fault.cause)
				if fault.options.Username != "" {
					require.ErrorContains(t, err, "the ACL user lacks")
				}
			}, 30*time.Second, 5*time.Millisecond)
		})
	}
}

// tenantsByServer returns a tenant for each address that serverFor can give.
func tenantsByServer(t *testing.T, serverFor func(key string) (*redis.Client, error)) map[string]string {
	tenants := map[string]string{}
	for i := range 100 {
		server, err := serverFor(fmt.Sprintf("{@%d}", i))
		require.NoError(t, err)
		tenants[server.Options().Addr] = fmt.Sprint(i)
	}
	require.Len(t, tenants, 3)
	return tenants
}

// slowerTimeout ends a call to a server that is frozen.
var slowerTimeout = redisstore.WithTimeout(slower)

const slower = time.Second

// expectOnlyOneServerAway checks that the other servers' tenants are decided
// even as the store keeps failing for the one that is away.
func expectOnlyOneServerAway(t *testing.T, s *redisstore.Store, tenants map[string]string, away string) {
	c := per(store.MaxLimit, time.Hour)
	lastAsked := map[string]time.Time{} // These are when the calls that last went as expected began.
	awaitKnown := func(addr string) {
		redistest.Await(t, "the store knows how "+addr+" is", func() bool {
			lastAsked[addr] = time.Now()
			_, err := try(s, tenants[addr], c)
			return (err != nil) == (addr == away)
		})
	}
	for addr := range tenants {
		awaitKnown(addr)
	}
	// This goes on until the store's warm-up and its first probes have failed too.
	cleanRounds := 0
	redistest.Await(t, "only one server has failed, for 20 rounds in a row", func() bool {
		time.Sleep(100 * time.Millisecond)
		cleanRounds++
		for addr, tenant := range tenants {
			asked := time.Now()
			_, err := try(s, tenant, c)
			// A healthy server does time out if the machine stalls for that long. The rounds then start again.
			if stalled := time.Since(lastAsked[addr]) >= slower; stalled && err != nil && addr != away {
				cleanRounds = 0
				awaitKnown(addr)
				continue
			}
			require.Equal(t, addr == away, err != nil, "%s: %v", addr, err)
			lastAsked[addr] = asked
		}
		return cleanRounds == 20
	})
	require.Error(t, s.Status().Err)
}

func TestANodeStartsWhileOnePrimaryIsAway(t *testing.T) {
	for name, fail := range map[string]func(*redistest.Server){"frozen": (*redistest.Server).Freeze, "dead": (*redistest.Server).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			nodes, cluster := redistest.StartCluster(t)
			serverFor := func(key string) (*redis.Client, error) { return cluster.MasterForKey(t.Context(), key) }
			tenants := tenantsByServer(t, serverFor)
			// This is the primary that a store talks to first.
			first, err := serverFor("{@}")
			require.NoError(t, err)
			for _, node := range nodes {
				node.Do("config", "set", "cluster-require-full-coverage", "no")
				if node.Addr == first.Options().Addr {
					fail(node)
					defer node.Kill() // Close would otherwise wait for the client's own timeouts.
				}
			}
			client := redistest.Closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Options().Addrs, ReadTimeout: time.Second}))
			expectOnlyOneServerAway(t, newStore(t, client, slowerTimeout), tenants, first.Options().Addr)
		})
	}
}

// A new client asks one server, at random, for the cluster's layout, and these
// clients would wait an hour for its answer. With twenty, some ask the frozen one.
func TestANodeDoesNotWaitForAFrozenPrimaryToLearnTheLayout(t *testing.T) {
	t.Parallel()
	nodes, cluster := redistest.StartCluster(t)
	healthy, err := cluster.MasterForKey(t.Context(), "{@acme}")
	require.NoError(t, err)
	frozen := nodes[slices.IndexFunc(nodes, func(n *redistest.Server) bool { return n.Addr != healthy.Options().Addr })]
	for _, node := range nodes {
		node.Do("config", "set", "cluster-require-full-coverage", "no")
	}
	frozen.Freeze()
	defer frozen.Kill() // Close would otherwise wait for the client's own timeouts.

	var stores []*redisstore.Store
	for range 20 {
		options := &redis.ClusterOptions{Addrs: cluster.Options().Addrs, ReadTimeout: time.Hour, ContextTimeoutEnabled: true}
		stores = append(stores, newStore(t, redistest.Closing(t, redis.NewClusterClient(options)), slowerTimeout))
	}
	for _, s := range stores {
		redistest.Await(t, "a tenant on a healthy primary is decided", func() bool {
			_, err := try(s, "acme", per(store.MaxLimit, time.Hour))
			return err == nil
		})
	}
}

func startRing(t *testing.T) ([]*redistest.Server, *redis.Ring) {
	servers := []*redistest.Server{redistest.Start(t), redistest.Start(t), redistest.Start(t)}
	return servers, redistest.Closing(t, redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"a": servers[0].Addr, "b": servers[1].Addr, "c": servers[2].Addr},
		// The Ring would otherwise move a frozen shard's keys to the others.
		HeartbeatFrequency: time.Hour,
	}))
}

func TestAFrozenShardOfARingLeavesTheOthersEnforcing(t *testing.T) {
	servers, ring := startRing(t)
	s, tenants := newStore(t, ring, slowerTimeout), tenantsByServer(t, ring.GetShardClientForKey)
	awaitUp(t, s)
	servers[0].Freeze()
	expectOnlyOneServerAway(t, s, tenants, servers[0].Addr)
	servers[0].Thaw()
	redistest.Await(t, "the shard is back", func() bool { return s.Status().Err == nil })
	redistest.Await(t, "its tenant is admitted", func() bool {
		r, err := try(s, tenants[servers[0].Addr], per(store.MaxLimit, time.Hour))
		return err == nil && r.Allowed
	})
}

func TestAServerThatHasLeftIsForgotten(t *testing.T) {
	t.Parallel()
	servers, ring := startRing(t)
	s := newStore(t, ring, patient)
	for _, tenant := range tenantsByServer(t, ring.GetShardClientForKey) {
		take(t, s, tenant, per(1, time.Hour))
	}
	require.Equal(t, 3, s.Servers())
	ring.SetAddrs(map[string]string{"a": servers[0].Addr})
	redistest.Await(t, "one server is left", func() bool { return s.Servers() == 1 })
}

func TestAServerThatHasLeftIsNoLongerProbed(t *testing.T) {
	ring := redistest.Closing(t, redis.NewRing(&redis.RingOptions{
		HeartbeatFrequency: time.Hour,
		Dialer:             func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no route") },
		DialerRetries:      1,
	}))
	s := newStore(t, ring)
	before := runtime.NumGoroutine()
	for i := range 50 {
		ring.SetAddrs(map[string]string{"a": fmt.Sprint("127.0.0.1:", 1+i)})
		_, err := try(s, "acme", per(1, time.Hour))
		require.Error(t, err)
	}
	redistest.Await(t, "the probes end", func() bool { return runtime.NumGoroutine() < before+10 })
}

func TestAHookThatIsAddedFirstSeesTheCommands(t *testing.T) {
	t.Parallel()
	_, cluster := redistest.StartCluster(t)
	_, ring := startRing(t)
	for name, client := range map[string]redis.UniversalClient{"server": redistest.Start(t).Client(), "cluster": cluster, "ring": ring} {
		seen := new(recorder)
		client.AddHook(seen)
		take(t, newStore(t, client, patient), "acme", per(1, time.Hour))
		assert.Contains(t, seen.scriptKeys(), "tenantlimit:v1:{@acme}:main:", name)
	}
}

func TestTheManualsACLIsEnough(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/redis.md")
	require.NoError(t, err)
	var rules [][]string
	for _, line := range regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindAllString(string(page), -1) {
		rules = append(rules, strings.Fields(line))
	}
	require.Len(t, rules, 3, "for the store, for overrides and for a Cluster")

	nodes, _ := redistest.StartCluster(t)
	for name, servers := range map[string][]*redistest.Server{"server": {redistest.Start(t)}, "cluster": nodes} {
		t.Run(name, func(t *testing.T) {
			options := &redis.UniversalOptions{Username: "tenantlimit", Password: "PASSWORD"}
			for _, server := range servers {
				options.Addrs = append(options.Addrs, server.Addr)
				server.Do(rules[0]...)
				if len(servers) > 1 {
					server.Do(rules[2]...)
				}
			}
			client := redistest.Closing(t, redis.NewUniversalClient(options))
			useEveryOperation(t, newStore(t, client, patient))
			for _, server := range servers {
				server.Do(rules[1]...)
			}
			useOverrides(t, client)

			// A client ignores some refusals, and a script may, but the server logs them all.
			for _, server := range servers {
				denials, err := server.Admin.ACLLog(t.Context(), 100).Result()
				require.NoError(t, err)
				for _, denial := range denials {
					assert.Equal(t, "client|setinfo", denial.Object, "the manual allows for only one refusal")
				}
			}
		})
	}
}

func useEveryOperation(t *testing.T, s *redisstore.Store) {
	c := per(2, time.Hour)
	c.Refundable = true
	counters := []store.Counter{c}
	for i := range 10 {
		group := fmt.Sprint(i)
		require.NoError(t, s.Refund(t.Context(), group, counters, []store.Receipt{take(t, s, group, c).Receipt}))
		require.NoError(t, s.Overdraw(t.Context(), group, counters, make([]store.Result, 1)))
		require.EqualValues(t, 1, used(t, s, group, c))
		require.NoError(t, s.Reset(t.Context(), group, counters))

		reserve := leased(1, monthly(10))
		require.True(t, take(t, s, group, reserve).Allowed)
		require.NoError(t, s.Renew(t.Context(), group, []store.Lease{{Counter: reserve, Spent: 1, Ended: true}}))
		require.NoError(t, s.Grant(t.Context(), group, monthly(10)))
		require.NoError(t, s.Reset(t.Context(), group, []store.Counter{monthly(10)}))
	}
}

func useOverrides(t *testing.T, client redis.UniversalClient) {
	newNode := func() (*policy.Set, *redisoverrides.Store) {
		l := harness.New(t, `default: {limit: 5, window: 1h}`)
		overrides, err := redisoverrides.New(client, l.Set, redisoverrides.WithLogger(l.Log.Logger()))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, overrides.Close()) })
		return l.Set, overrides
	}
	_, writer := newNode()
	policies, reader := newNode()
	blocked := func() bool {
		return slices.ContainsFunc(policies.Overrides(), func(o policy.Override) bool { return o.Tenant == "acme" })
	}
	block := policy.Override{Tenant: "acme", Budget: policy.Budget{}.WithLimit(0), Reason: "abuse", By: "ops", Until: time.Now().Add(time.Hour)}
	require.NoError(t, writer.SetOverride(t.Context(), block))
	redistest.Await(t, "the other node has the override", blocked)
	found, err := writer.ClearOverride(t.Context(), "acme", "ops")
	require.NoError(t, err)
	assert.True(t, found)
	redistest.Await(t, "the other node drops it", func() bool { return !blocked() })
	require.NoError(t, reader.Err())
}

func TestAQuotasMissingRightIsNamed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for _, command := range []string{"hget", "hset", "pexpireat"} {
		server.Do("acl", "setuser", command, "on", ">secret", "~*", "+@all", "-"+command)
		client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: command, Password: "secret"}))
		_, err := try(newStore(t, client, patient), command, monthly(10))
		assert.ErrorContains(t, err, "the ACL user lacks the '"+command+"' command")
	}
}
