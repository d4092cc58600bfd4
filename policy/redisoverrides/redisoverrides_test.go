package redisoverrides_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
)

const (
	key    = "tenantlimit:v1:overrides"
	limits = `default: {limit: 5, window: 1h, rules: [{name: each, per: key, key: user, limit: 2, window: 1h}]}`
)

type node struct {
	*harness.Limiter
	*redisoverrides.Store
}

func newNode(t *testing.T, client redis.UniversalClient) node {
	return newNodeWith(t, client, redisoverrides.Patient())
}

func newNodeWith(t *testing.T, client redis.UniversalClient, opts ...redisoverrides.Option) node {
	l := harness.New(t, limits)
	s, err := redisoverrides.New(client, l.Set, append(opts, redisoverrides.WithLogger(l.Log.Logger()))...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return node{l, s}
}

func (n node) await(t *testing.T, want ...policy.Override) {
	t.Helper()
	redistest.Await(t, "the node has the overrides", func() bool { return slices.EqualFunc(n.Set.Overrides(), want, policy.Override.Equal) })
}

func override(tenant string, b policy.Budget, lasts time.Duration) policy.Override {
	return policy.Override{Tenant: tenant, Budget: b, Reason: `a "quoted" <reason>`, By: "ops", Until: time.Now().Add(lasts).Truncate(time.Millisecond)}
}

func TestEveryNodeGetsEachChange(t *testing.T) {
	t.Parallel()
	_, cluster := redistest.StartCluster(t)
	for name, client := range map[string]redis.UniversalClient{"server": redistest.Start(t).Client(), "cluster": cluster} {
		t.Run(name, func(t *testing.T) {
			a, b := newNode(t, client), newNode(t, client)
			all := []policy.Override{
				override("", policy.Budget{}.WithLimit(0), time.Hour),
				override("acme", policy.Per(1e12, 1500*time.Microsecond), 2*time.Hour),
				override("revision", policy.Unlimited(), time.Hour),
				override("\xff{}", policy.Budget{}.WithWindow(36*time.Hour), time.Hour),
			}
			for _, o := range all {
				require.NoError(t, a.SetOverride(t.Context(), o))
			}
			assert.Len(t, a.Set.Overrides(), len(all), "at once on the node that was asked")
			assert.Len(t, newNode(t, client).Set.Overrides(), len(all), "and on one that starts")
			b.await(t, all...)
			assert.False(t, b.Decide(tenantlimit.Call{}).Allowed)
			assert.InDelta(t, 3*time.Hour, client.PTTL(t.Context(), key).Val(), float64(time.Minute))

			for _, want := range []bool{true, false} {
				found, err := b.ClearOverride(t.Context(), "", "night shift")
				require.NoError(t, err)
				assert.Equal(t, want, found)
			}
			a.await(t, all[1:]...)
			assert.Len(t, a.Log.Lines("override set"), len(all))
			assert.Len(t, b.Log.Lines(`by="night shift"`), 1)
		})
	}
}

// Virtual time stands still while a node waits for Redis, so a slow machine adds nothing to the second.
func TestAChangeReachesAnotherNodeWithinASecond(t *testing.T) {
	t.Parallel()
	server, today := redistest.Start(t), time.Now().Round(0)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(today)) // Redis ends overrides by the real date.
		client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr}))
		a, b := newNode(t, client), newNode(t, client)

		require.NoError(t, a.SetOverride(t.Context(), override("acme", policy.PerHour(1), time.Hour)))
		time.Sleep(time.Second)
		assert.Len(t, b.Set.Overrides(), 1)

		_, err := a.ClearOverride(t.Context(), "acme", "ops")
		require.NoError(t, err)
		time.Sleep(time.Second)
		assert.Empty(t, b.Set.Overrides())
	})
}

func TestOverridesEndOnTimeWhileRedisIsDown(t *testing.T) {
	t.Parallel()
	server, today := redistest.Start(t), time.Now().Round(0)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(today)) // Redis ends overrides by the real date.
		client, network := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr})), new(link)
		client.AddHook(network)
		n := newNode(t, struct{ redis.UniversalClient }{client}) // The wrapper keeps the hook.
		short := n.set(t, override("a", policy.PerHour(1), 10*time.Minute))
		long := n.set(t, override("b", policy.PerHour(1), time.Hour))
		network.cut.Store(true)

		time.Sleep(time.Until(short.Until) - time.Millisecond)
		require.Error(t, n.Err())
		assert.Len(t, n.Set.Overrides(), 2)
		time.Sleep(time.Millisecond)
		synctest.Wait()
		require.Len(t, n.Set.Overrides(), 1)
		assert.True(t, long.Equal(n.Set.Overrides()[0]))
	})
}

func TestChangesFailWhileRedisIsFrozenAndTheNodeKeepsWhatItHas(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	writer := newNode(t, server.Client())
	long := writer.set(t, override("b", policy.PerHour(1), time.Hour))
	require.NoError(t, writer.Close())
	n := newNodeWith(t, server.Client()) // It has the default timeout.
	n.await(t, long)
	server.Freeze()

	require.Error(t, n.SetOverride(t.Context(), override("b", policy.PerHour(2), time.Hour)))
	_, err := n.ClearOverride(t.Context(), "b", "ops")
	require.Error(t, err)
	redistest.Await(t, "the node reports the fault", func() bool { return n.Err() != nil })
	n.await(t, long)

	server.Thaw()
	redistest.Await(t, "copying resumes", func() bool { return n.Err() == nil })
}

func TestANodeStartsWithoutRedis(t *testing.T) {
	t.Parallel()
	server := redistest.New(t)
	early := newNode(t, server.Client())
	require.Error(t, early.Err())

	server.Start()
	o := override("acme", policy.PerHour(1), time.Hour)
	require.NoError(t, newNode(t, server.Client()).SetOverride(t.Context(), o))
	early.await(t, o)
}

func TestAMistakeIsNotStored(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var mistake *policy.FieldError
	require.ErrorAs(t, newNode(t, server.Client()).SetOverride(t.Context(), override("acme", policy.PerHour(-1), time.Hour)), &mistake)
	assert.Equal(t, "0", server.Do("dbsize"))
}

// Every release must read these records.
func TestFormatOne(t *testing.T) {
	t.Parallel()
	server, until := redistest.Start(t), time.Now().Add(time.Hour).Truncate(time.Millisecond)
	server.Do("hset", key, "revision", "1",
		"t:acme", fmt.Sprintf(`{"limit":9000,"window":"1d12h","reason":"launch","by":"ops","until_ms":%d,"later":true}`, until.UnixMilli()),
		"t:ended", `{"unlimited":true,"reason":"old","by":"ops","until_ms":1}`,
		"t:broken", "{")
	n := newNode(t, server.Client())
	n.await(t, policy.Override{Tenant: "acme", Budget: policy.Per(9000, 36*time.Hour), Reason: "launch", By: "ops", Until: until})
	require.ErrorContains(t, n.Err(), `tenant "broken" is unreadable`)

	found, err := n.ClearOverride(t.Context(), "broken", "ops")
	require.NoError(t, err)
	assert.True(t, found)
	assert.Equal(t, []string{"acme"}, tenants(t, server, "t:"))
	redistest.Await(t, "the fault is over", func() bool { return n.Err() == nil })
}

func TestNodesPutBackWhatRedisLoses(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := newNode(t, server.Client()), newNode(t, server.Client())
	o := override("abuser", policy.PerHour(0), time.Hour)
	require.NoError(t, a.SetOverride(t.Context(), o))
	b.await(t, o)

	server.Kill()
	server.Start()
	redistest.Await(t, "the hash is back", func() bool { return server.Do("exists", key) == "1" })
	newNode(t, server.Client()).await(t, o)
	assert.Empty(t, append(a.Log.Lines("cleared"), b.Log.Lines("cleared")...))

	_, err := a.ClearOverride(t.Context(), "abuser", "ops")
	require.NoError(t, err)
	b.await(t)
}

func TestAClosedStoreSaysThatCopyingHasStopped(t *testing.T) {
	t.Parallel()
	n := newNode(t, redistest.Start(t).Client())
	redistest.Await(t, "the first copy is made", func() bool { return n.Err() == nil })
	require.NoError(t, n.Close())
	assert.ErrorContains(t, n.Err(), "copying has stopped")
}
