package admin_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

const keyedLimits = `
default:
  limit: 100
  window: 1h
  rules:
    - {name: each-user, per: key, key: user, limit: 2, window: 1h}
    - {name: each-project, methods: /a.B/*, per: key, key: project, limit: 50, window: 1h}
    - {name: tokens, unit: tokens, limit: 1000, window: 1h, reserve: 150}
plans: {pro: {limit: 200}}`

func callBy(user string) tenantlimit.Call {
	c := tenantlimit.Call{Tenant: "acme", Method: "/a.B/C"}
	c.SetKey("user", user)
	c.SetKey("project", "apollo")
	return c
}

// used returns the usage of each of acme's rules that was measured.
func (c *console) used(query string) map[string]int64 {
	used := map[string]int64{}
	for _, b := range reply[adminapi.Tenant](c, 200, "GET /tenant?tenant=acme"+query, "").Budgets {
		if b.Usage != nil {
			used[b.Rule] = b.Usage.Used
		}
	}
	return used
}

func TestOneKeyIsShownAndReset(t *testing.T) {
	c := open(t, harness.New(t, keyedLimits))
	const ann = "private=a&b \x00\xff\n"
	annKey := "&key=" + url.QueryEscape("user="+ann)
	require.Equal(t, 2, c.Offer(3, callBy(ann)))
	require.Equal(t, 1, c.Offer(1, callBy("bob")))

	assert.Equal(t, map[string]int64{"main": 3, "tokens": 450}, c.used(""))
	assert.Equal(t, map[string]int64{"main": 3, "tokens": 450, "each-user": 2, "each-project": 3}, c.used(annKey+"&key=project=apollo"))
	for _, route := range []string{"GET /", "GET /tenant", "POST /reset"} {
		w := c.do(route+"?tenant=acme"+annKey, "")
		assert.Equal(t, 200, w.Code, route)
		assert.NotContains(t, w.Body.String(), "private", route)
	}

	assert.Equal(t, map[string]int64{"main": 3, "tokens": 450, "each-user": 0, "each-project": 3}, c.used(annKey+"&key=project=apollo"))
	assert.Equal(t, int64(1), c.used("&key=user=bob")["each-user"])
	assert.Equal(t, 2, c.Offer(3, callBy(ann)))
	assert.Len(t, c.Log.Lines("keys=user"), 1)
	assert.Empty(t, c.Log.Lines("private"))
}

func TestABadKeyIsAnErrorAndResetsNothing(t *testing.T) {
	c := open(t, harness.New(t, keyedLimits))
	c.Offer(1, callBy("private"))
	for query, want := range map[string]string{
		"key=usr=private":                   `no rule of this tenant has the key "usr": use project or user`,
		"key=user=private&key=team=private": `has the key "team"`,
		"key=project=private&method=/x.Y/Z": `has the key "project" for that method: use user`,
		"key=private":                       "must be a name and a value",
		"key=user=":                         "must be a name and a value",
		"key==private":                      "must be a name and a value",
		"key=":                              "must be a name and a value",
		"key=user=private&key=user=bob":     "more than once",
	} {
		for _, route := range []string{"GET /", "GET /tenant", "POST /reset"} {
			failure := reply[adminapi.Failure](c, 400, route+"?tenant=acme&"+query, "")
			assert.Equal(t, "key", failure.Field)
			assert.Contains(t, failure.Message, want)
			assert.NotContains(t, failure.Message, "private")
		}
	}
	assert.Equal(t, map[string]int64{"main": 1, "tokens": 150, "each-user": 1}, c.used("&key=user=private"))
	assert.Equal(t, "key", reply[adminapi.Failure](c, 400, "PUT /override?tenant=acme&key=user=bob", raise).Field)
}

func TestThePageShowsUnitsKeysAndTenantsFromCode(t *testing.T) {
	c := open(t, harness.New(t, keyedLimits))
	require.NoError(t, c.Set.SetTenant("acme", policy.Policy{Plan: "pro", Budget: policy.Budget{}.WithLimit(7)}))
	for _, user := range []string{"ann", "bob", "cy", "di"} {
		c.Offer(2, callBy(user))
	}

	for _, want := range []string{"<td>7 per 1h<td>code", "1000 tokens per 1h", "for each user (key)", "key=user=VALUE"} {
		assert.Contains(t, c.do("GET /?tenant=acme", "").Body.String(), want)
	}
	for _, want := range []string{"1000 tokens per 1h", "refusing: no room for the reserve of 150", "each-user: 2 per 1h for each user (key)"} {
		assert.Contains(t, c.do("GET /", "").Body.String(), want)
	}
	assert.Contains(t, reply[adminapi.Change](c, 200, "PUT /override?tenant=acme", raise).Warning, "Rule tokens is still refusing")

	assert.NotContains(t, c.do("GET /", "").Body.String(), `id="fallbacks"`)
	c.Replace("default: {limit: 100, window: 1h}")
	assert.Equal(t, 1, reply[adminapi.Health](c, 200, "GET /health", "").Policy.Fallbacks)
	assert.Contains(t, c.do("GET /", "").Body.String(), "fall back to default: 1.")
}
