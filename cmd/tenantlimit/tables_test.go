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
