package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit"
)

func TestShadow(t *testing.T) {
	sh, l := connect(t)
	l.Replace("default: {limit: 1, window: 1h, shadow: true}")
	l.Offer(2, tenantlimit.Call{Tenant: "two\nlines"})
	l.Offer(4, tenantlimit.Call{Tenant: "acme"})
	l.Offer(1, tenantlimit.Call{Tenant: "quiet"})

	assert.Regexp(t, `^TENANT +RULE +COUNT +LAST\nacme +main +3 +20.* UTC\n"two\\nlines" +main +1 .*\n\nTenants that would .*: 2\.\n$`, sh.run(0, "shadow"))
	assert.Regexp(t, `^Tenants that would .*: 0\.\n$`, sh.run(0, "shadow", "--rule", "concurrency"))

	l.Offer(2, tenantlimit.Call{Tenant: strings.Repeat("x", 513)})
	assert.Regexp(t, `(?s)acme.*incomplete: 1 shadow-denied calls`, sh.run(1, "shadow"))
	assert.Contains(t, sh.run(1, "shadow", "--json"), `"complete": false`)

	sh.run(2, "shadow", "--clear", "--rule", "main")
	assert.Contains(t, sh.run(0, "shadow", "--clear"), "cleared")
	assert.NotContains(t, sh.run(0, "shadow"), "acme")

	l.Replace("default: {limit: 1, window: 1h}")
	assert.Contains(t, sh.run(0, "shadow", "--rule", "main"), ": 0.\nmain is not in shadow")
}
