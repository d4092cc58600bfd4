package main

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

func TestKeysUnitsAndTenantsFromCode(t *testing.T) {
	sh, l := connect(t)
	l.Replace(`
default:
  limit: 30
  window: 1h
  rules:
    - {name: each-user, per: key, key: user, limit: 2, window: 1h}
    - {name: tokens, unit: tokens, limit: 1000, window: 1h, reserve: 100}
plans: {pro: {limit: 200}}`)
	require.NoError(t, l.Set.SetTenant("acme", policy.Policy{Plan: "pro", Budget: policy.Budget{}.WithLimit(70)}))
	ann := tenantlimit.Call{Tenant: "acme"}
	ann.SetKey("user", "ann=\xff")
	l.Offer(3, ann)

	assert.Regexp(t, `(?s)main +70 per 1h +code +2\n.*each-user +2 per 1h +default +- +for each user \(key\)\n.*add --key user=VALUE`, sh.run(0, "get", "acme"))
	assert.Regexp(t, `each-user +2 per 1h +default +2 `, sh.run(0, "get", "acme", "--key", "user=ann=\xff"))
	assert.Regexp(t, `NOTES\nacme .* tokens +1000 tokens per 1h +default +200 +0s +reserve 100; each-user: 2 per 1h for each user \(key\)\n`, sh.run(0, "top"))

	assert.Contains(t, sh.run(1, "reset", "acme", "--key", "user=ann=\xff", "--key", "team=red"), `no rule of this tenant has the key "team": use user`)
	assert.Zero(t, l.Offer(1, ann))
	assert.Equal(t, "acme: usage reset for that user only [this node]\n", sh.run(0, "reset", "acme", "--key", "user=ann=\xff"))
	assert.Regexp(t, `tokens +1000 tokens per 1h +default +200 +reserve 100\n`, sh.run(0, "get", "acme"))
	assert.Equal(t, 2, l.Offer(3, ann))

	l.Replace("default: {limit: 30, window: 1h}")
	assert.Contains(t, sh.run(0, "health"), "fall back to default: 1.")
}

func TestErrorsLeaveOutAKeysValue(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"another server":       http.NotFound,
		"a dropped connection": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		server := httptest.NewServer(handler)
		out := shell{t: t}.run(1, "get", "acme", "--key", "user=private", "--url", server.URL)
		server.Close()
		assert.Contains(t, out, server.URL+"/tenant", name)
		assert.NotContains(t, out, "private", name)
	}
}
