package redisoverrides_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
)

const rulesKey = "tenantlimit:v1:rule-overrides:{tenantlimit:v1:overrides}"

// layered returns a tenant's overrides of its main budget, of a rule and of two keys, in order.
func layered(tenant string) []policy.Override {
	var all []policy.Override
	for i, target := range [][2]string{{}, {"each"}, {"each", "user=ann"}, {"each", "user=private&rule=x \xff\n"}} {
		o := override(tenant, policy.PerHour(int64(i)), time.Hour)
		o.Rule, o.Key = target[0], target[1]
		all = append(all, o)
	}
	return all
}

func TestEveryNodeGetsEachRulesAndKeysOverride(t *testing.T) {
	t.Parallel()
	_, cluster := redistest.StartCluster(t)
	assert.Equal(t, cluster.ClusterKeySlot(t.Context(), key).Val(), cluster.ClusterKeySlot(t.Context(), rulesKey).Val())
	for name, client := range map[string]redis.UniversalClient{"server": redistest.Start(t).Client(), "cluster": cluster} {
		t.Run(name, func(t *testing.T) {
			a, b, all := newNode(t, client), newNode(t, client), append(layered(""), layered("\xff{}&")...)
			for _, o := range all {
				require.NoError(t, a.SetOverride(t.Context(), o))
			}
			b.await(t, all...)
			assert.Empty(t, a.Log.Lines("cleared"), "a change to one hash leaves the other's overrides in force")

			for i, o := range all[:4] {
				found, err := b.ClearOverride(t.Context(), o.Tenant, "ops", o.Target())
				require.NoError(t, err)
				assert.True(t, found)
				a.await(t, all[i+1:]...)
			}
			assert.Empty(t, append(a.Log.Lines("private"), b.Log.Lines("private")...))
		})
	}
}

func TestNodesPutBackRulesOverridesAndClears(t *testing.T) {
	t.Parallel()
	server, all := redistest.Start(t), layered("acme")
	n := newNode(t, server.Client())
	for _, o := range all {
		require.NoError(t, n.SetOverride(t.Context(), o))
	}
	server.Do("save")
	_, err := n.ClearOverride(t.Context(), "acme", "ops", policy.Target{Rule: "each", Key: all[3].Key})
	require.NoError(t, err)

	server.Kill()
	server.Start()
	newNode(t, server.Client()).await(t, all[:3]...)
	server.Do("flushall")
	newNode(t, server.Client()).await(t, all[:3]...)
}

func TestOverridesFromBeforeTheStoreGoToTheirOwnHashes(t *testing.T) {
	t.Parallel()
	server, l, all := redistest.Start(t), harness.New(t, limits), layered("acme")
	require.NoError(t, l.Set.ReplaceOverrides(all))
	s, err := redisoverrides.New(server.Client(), l.Set, redisoverrides.WithLogger(l.Log.Logger()), redisoverrides.Patient())
	require.NoError(t, err)
	defer s.Close()

	newNode(t, server.Client()).await(t, all...)
	assert.Equal(t, []string{"acme"}, tenants(t, server, "t:"))
}

// Every release must read these records.
func TestFormatOneForRules(t *testing.T) {
	t.Parallel()
	server, until := redistest.Start(t), time.Now().Add(time.Hour).Truncate(time.Millisecond)
	record := fmt.Sprintf(`{"limit":9,"window":"1h","reason":"launch","by":"ops","until_ms":%d}`, until.UnixMilli())
	server.Do("hset", rulesKey, "revision", "1",
		"t:key=&rule=each&tenant=acme", record,
		"t:key=user%3Dann+b&rule=each&tenant=acme", record,
		"t:key=user%3Dprivate&rule=each&tenant=acme", "{")
	n := newNode(t, server.Client())
	rule := policy.Override{Tenant: "acme", Rule: "each", Budget: policy.PerHour(9), Reason: "launch", By: "ops", Until: until}
	ann := rule
	ann.Key = "user=ann b"
	n.await(t, rule, ann)
	require.ErrorContains(t, n.Err(), `"each" for tenant "acme" is unreadable`)
	assert.NotContains(t, n.Err().Error(), "private")

	_, err := n.ClearOverride(t.Context(), "acme", "ops", policy.Target{Rule: "each", Key: "user=private"})
	require.NoError(t, err)
	redistest.Await(t, "the fault is over", func() bool { return n.Err() == nil })

	server.Do("hset", rulesKey, "revision", "2", "t:tenant=acme", record)
	redistest.Await(t, "an id with no rule is reported", func() bool { return n.Err() != nil })
	n.await(t, rule, ann)
}
