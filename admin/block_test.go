package admin_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

const blockNow = `{"limit": 0, "for": "1h", "reason": "abuse"}`

func callByUser(user string) tenantlimit.Call {
	c := tenantlimit.Call{Tenant: "acme", Plan: "pro", Method: "/a.B/C"}
	c.SetKey("user", user)
	return c
}

func TestABlockIsEnforcedWhateverIsInShadow(t *testing.T) {
	const rule = `name: r, per: key, key: user, limit: 9, `
	for _, yaml := range []string{
		`default: {limit: 9, window: 1m, shadow: true, rules: [{` + rule + `window: 1m}]}`,
		`default: {limit: 9, period: month, shadow: true, rules: [{` + rule + `period: month, standalone: true}]}`,
		`default: {limit: 9, window: 1m, rules: [{` + rule + `window: 1m, shadow: true}]}`,
		`default: {limit: 9, window: 1m, rules: [{` + rule + `period: month, unit: tokens, shadow: true, standalone: true}]}`,
		`{default: {limit: 9, window: 1m}, plans: {pro: {shadow: true, rules: [{` + rule + `window: 1m, shadow: true}]}}}`,
		`{default: {limit: 9, window: 1m}, tenants: {acme: {unlimited: true, shadow: true, rules: [{` + rule + `window: 1m}]}}}`,
	} {
		for _, target := range []string{"", "&rule=r", "&rule=r&key=user%3Dann"} {
			c := open(t, harness.New(t, yaml))
			change := reply[adminapi.Change](c, 200, "PUT /override?tenant=acme"+target, blockNow)
			assert.NotContains(t, change.Warning, "not enforced", "%s %s", yaml, target)
			assert.Equal(t, tenantlimit.ReasonBlocked, c.Decide(callByUser("ann")).Reason, "%s %s", yaml, target)
			assert.Zero(t, c.Offer(1, callByUser("ann")), "%s %s", yaml, target)

			c.do("DELETE /override?tenant=acme"+target, "")
			assert.Equal(t, 1, c.Offer(1, callByUser("ann")), "%s %s", yaml, target)
		}
	}
}

func TestAKeyWithALimitStaysInShadowUnderABlockOfItsRule(t *testing.T) {
	c := open(t, harness.New(t, `
default:
  limit: 3
  window: 1h
  rules: [{name: r, per: key, key: user, limit: 9, window: 1h, shadow: true, standalone: true}]`))
	reply[adminapi.Change](c, 200, "PUT /override?tenant=acme&rule=r", blockNow)
	reply[adminapi.Change](c, 200, "PUT /override?tenant=acme&rule=r&key=user%3Dann", `{"limit": 1, "for": "1h", "reason": "trial"}`)

	assert.Zero(t, c.Offer(1, callByUser("bob")))
	assert.Equal(t, 3, c.Offer(9, callByUser("ann")), "only the main budget is enforced")
}
