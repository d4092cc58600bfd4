package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

func TestHealthListsTheQuotasThatRefuse(t *testing.T) {
	sh, l := connect(t)
	assert.NotContains(t, sh.run(0, "health"), "QUOTA")
	for range 100 {
		for name, limit := range map[string]int64{"mails": 10, "": 99} {
			_, err := l.Take(t.Context(), "ann", 1, tenantlimit.Quota{Name: name, Budget: policy.PerHour(limit)})
			require.NoError(t, err)
		}
	}
	assert.Regexp(t, `(?s)Throttling: 91 of 200 uses.*\nQUOTA +REFUSED\nmails +90\n\(no name\) +1\n$`, sh.run(0, "health"))
}

func TestGetSaysWhenThePlanIsUnknown(t *testing.T) {
	sh, l := connect(t)
	l.Replace("default: {limit: 3, window: 1h}\nplans: {pro: {limit: 10}}")
	assert.Regexp(t, `(?s)Plan +unknown here.*--plan`, sh.run(0, "get", "acme"))
	assert.NotContains(t, sh.run(0, "get", "acme", "--plan", "pro"), "unknown")

	l.Decide(tenantlimit.Call{Tenant: "acme", Plan: "pro"})
	assert.Regexp(t, `Plan +pro\n`, sh.run(0, "get", "acme"))
}

func TestAFullServerShowsWhoHoldsIt(t *testing.T) {
	sh, l := connect(t)
	assert.Contains(t, sh.run(0, "top", "--by", "places"), "sets no capacity")
	l.Replace("capacity: {concurrency: 2, wait: 0s}\ndefault: {limit: 9, window: 1h}\ntenants: {big: {weight: 4}}")
	assert.Contains(t, sh.run(0, "top", "--by", "places"), "No tenant holds a place")

	for _, tenant := range []string{"big", "small"} {
		d, release, err := l.Admit(t.Context(), tenantlimit.Call{Tenant: tenant})
		require.NoError(t, err)
		require.True(t, d.Allowed)
		defer release()
	}
	l.Offer(3, tenantlimit.Call{Tenant: "acme"})
	assert.Regexp(t, `(?s)The server is full: 3 of 5 .*\ncapacity +FULL +2 of 2 places in use, 0 waiting\n.*HOLDER +PLACES +WAITING +WEIGHT\nbig +1 +0 +4\nsmall +1 +0 +1\n`,
		sh.run(0, "health"))
	assert.Regexp(t, `^TENANT +CALLS +REFUSED +FULL +PLACES +WAITING +SHADOW .*\nacme +3 +3 +3 +0 +0 +0 .*\nbig +1 +0 +0 +1 +0 +0 `, sh.run(0, "top"))
	assert.Regexp(t, `^TENANT.*\nbig .*\nsmall .*\n\n`, sh.run(0, "top", "--by", "places"))
	assert.Regexp(t, `Capacity +3 of the refusals were because the server was full`, sh.run(0, "get", "acme"))
	assert.Regexp(t, `Places +1 held, 0 waiting`, sh.run(0, "get", "big"))
}
