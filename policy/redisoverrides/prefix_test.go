package redisoverrides_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func addLimiter(t *testing.T, client redis.UniversalClient, policies *policy.Set, prefix string) error {
	counters, err := redisstore.New(client, redisstore.WithPrefix(prefix))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, counters.Close()) })
	limiter, err := tenantlimit.New(policies, tenantlimit.WithStore(counters))
	if err == nil {
		t.Cleanup(func() { assert.NoError(t, limiter.Close()) })
	}
	return err
}

func TestAStoreWithAPrefixNeedsOneForOverrides(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client()
	const cure = `redisoverrides.WithPrefix("staging")`

	overridesFirst := newNode(t, client)
	require.NoError(t, addLimiter(t, client, overridesFirst.Set, "tenantlimit"))
	require.ErrorContains(t, addLimiter(t, client, overridesFirst.Set, "staging"), cure)
	require.NoError(t, overridesFirst.Close())
	require.NoError(t, addLimiter(t, client, overridesFirst.Set, "staging"), "nothing is shared any more")

	limitersFirst := harness.New(t, limits).Set
	require.NoError(t, addLimiter(t, client, limitersFirst, "tenantlimit"))
	require.NoError(t, addLimiter(t, client, limitersFirst, "staging"))
	_, err := redisoverrides.New(client, limitersFirst)
	require.ErrorContains(t, err, cure)
	require.ErrorContains(t, err, `those already stored stay under "tenantlimit"`)
}

func TestAChosenPrefixSaysWhoSharesOverrides(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client()
	start := func(prefix string) node {
		l := harness.New(t, limits)
		require.NoError(t, addLimiter(t, client, l.Set, "staging"))
		s, err := redisoverrides.New(client, l.Set, redisoverrides.WithPrefix(prefix), redisoverrides.Patient())
		require.NoError(t, err)
		t.Cleanup(func() { assert.NoError(t, s.Close()) })
		require.NoError(t, addLimiter(t, client, l.Set, "staging-jobs"))
		return node{l, s}
	}
	stored := override("globex", policy.Unlimited(), time.Hour)
	block := override("acme", policy.Budget{}.WithLimit(0), time.Hour)
	require.NoError(t, newNode(t, client).SetOverride(t.Context(), stored))
	require.NoError(t, start("staging").SetOverride(t.Context(), block))

	start("staging").await(t, block)
	newNode(t, client).await(t, stored)
	start("tenantlimit").await(t, stored)
}

func TestThePrefixOfAnEmbeddedStoreIsCheckedToo(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t).Client()
	counters, err := redisstore.New(client, redisstore.WithPrefix("staging"))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, counters.Close()) })
	wrapper := struct{ *redisstore.Store }{counters}
	_, err = tenantlimit.New(newNode(t, client).Set, tenantlimit.WithStore(wrapper))
	require.ErrorContains(t, err, `redisoverrides.WithPrefix("staging")`)
}
