package admin_test

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	eachUser = "/override?tenant=acme&rule=each-user"
	block    = `{"limit": 0, "for": "2h", "reason": "abuse"}`
)

func TestARuleAndItsKeysAreOverriddenApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, keyedLimits))
		reply[adminapi.Change](c, 200, "PUT "+eachUser, `{"limit": 3, "for": "1h", "reason": "launch"}`)
		for _, user := range []string{"private-1", "private-2"} {
			assert.NotContains(t, c.do("PUT "+eachUser+"&key=user="+user, block).Body.String(), "private")
			assert.Zero(t, c.Offer(1, callBy(user)))
		}
		assert.Equal(t, 3, c.Offer(9, callBy("bob")))

		tenant := reply[adminapi.Tenant](c, 200, "GET /tenant?tenant=acme", "")
		assert.Nil(t, tenant.Override, "the main budget has none")
		listed := reply[adminapi.Overrides](c, 200, "GET /overrides", "").Overrides
		require.Len(t, listed, 3)
		assert.Equal(t, listed, tenant.RuleOverrides)
		for _, route := range []string{"/", "/?tenant=acme", "/overrides", "/top", "/tenant?tenant=acme"} {
			body := c.do("GET "+route, "").Body.String()
			assert.Contains(t, body, listed[1].Key, route)
			assert.NotContains(t, body, "private", route)
		}

		change := reply[adminapi.Change](c, 200, "DELETE /override?tenant=acme", "")
		assert.False(t, change.Changed)
		assert.Contains(t, change.Warning, "still has other overrides")
		assert.True(t, reply[adminapi.Change](c, 200, "DELETE "+eachUser+"&key="+listed[2].Key, "").Changed)
		assert.Equal(t, 1, c.Offer(1, callBy("private-2")))
		assert.Zero(t, c.Offer(1, callBy("private-1")))
		assert.True(t, reply[adminapi.Change](c, 200, "DELETE "+eachUser+"&key=user=private-1", "").Changed)

		time.Sleep(time.Hour)
		synctest.Wait()
		assert.Empty(t, c.Set.Overrides())
		assert.Empty(t, c.Log.Lines("private"))
	})
}

func TestABadRuleOrKeyChangesNoOtherOverride(t *testing.T) {
	c := open(t, harness.New(t, keyedLimits))
	reply[adminapi.Change](c, 200, "PUT /override?tenant=acme&rule=main", raise)
	reply[adminapi.Change](c, 200, "PUT "+eachUser, raise)
	before := c.Set.Overrides()
	refused := func(field, request string) {
		failure := reply[adminapi.Failure](c, 400, request, block)
		assert.Equal(t, field, failure.Field, request)
		assert.NotContains(t, failure.Message, "private")
	}
	for _, method := range []string{"PUT ", "DELETE "} {
		refused("rule", method+"/override?tenant=acme&rule=")
		refused("key", method+"/override?tenant=acme&key=user=private")
		for _, key := range []string{"", "private", "user:private", "user=", "=private", "user=private&key=project=private"} {
			refused("key", method+eachUser+"&key="+key)
		}
	}
	refused("rule", "PUT /override?tenant=acme&rule=nonesuch")
	refused("key", "PUT "+eachUser+"&key=project=private")
	assert.Equal(t, before, c.Set.Overrides())
}

func TestARulesOverrideThatMayNotHelpSaysSo(t *testing.T) {
	c := open(t, harness.New(t, `
default:
  limit: 6
  window: 1h
  rules:
    - {name: each-user, per: key, key: user, limit: 6, window: 1h}
    - {name: trial, limit: 1, window: 1h, shadow: true}`))
	c.Offer(6, callBy("ann"))
	warning := reply[adminapi.Change](c, 200, "PUT "+eachUser+"&key=user=ann", raise).Warning
	assert.Contains(t, warning, "Rule main is still refusing, and this override does not change it.")
	assert.Contains(t, warning, "Rule each-user is still refusing, with 6 used.")
	assert.NotContains(t, reply[adminapi.Change](c, 200, "PUT "+eachUser+"&key=user=bob", raise).Warning, "each-user")
	assert.Contains(t, reply[adminapi.Change](c, 200, "PUT /override?tenant=acme&rule=trial", raise).Warning, "in shadow")
}

// ownOverrides is a user's own SharedOverrides.
type ownOverrides struct{ set *policy.Set }

func (o ownOverrides) SetOverride(_ context.Context, override policy.Override) error {
	return o.set.SetOverride(override)
}

func (o ownOverrides) ClearOverride(_ context.Context, tenant, by string, targets ...policy.Target) (bool, error) {
	return o.set.ClearOverride(tenant, by, targets...), nil
}

func (ownOverrides) Err() error { return nil }

func TestSharedOverridesAreGivenTheTarget(t *testing.T) {
	l := harness.New(t, keyedLimits)
	c := open(t, l, admin.WithSharedOverrides(ownOverrides{l.Set}))
	reply[adminapi.Change](c, http.StatusOK, "PUT /override?tenant=acme", raise)
	reply[adminapi.Change](c, http.StatusOK, "PUT "+eachUser, raise)
	assert.True(t, reply[adminapi.Change](c, http.StatusOK, "DELETE "+eachUser, "").Changed)
	require.Len(t, l.Set.Overrides(), 1)
	assert.Empty(t, l.Set.Overrides()[0].Rule)
}
