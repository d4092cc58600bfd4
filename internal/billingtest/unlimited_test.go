package billingtest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

func TestLiftingALimitChangesNoRowOfTheBill(t *testing.T) {
	const plan = `
default: {limit: 99, window: 1s}
plans:
  pro:
    limit: 99
    period: month
    rules:
      - {name: exports, methods: /a.B/Export, limit: 99, period: month, standalone: true}
      - {name: searches, methods: /a.B/Search, per: key, key: user, unit: tokens, limit: 99, period: month}
`
	const named = "rules: [{name: exports, unlimited: true}, {name: searches, unlimited: true}]"
	for name, entry := range map[string]string{
		"nothing is lifted":              "{}",
		"the plan of its calls":          "{unlimited: true}",
		"its own plan":                   "{plan: pro, unlimited: true}",
		"each rule":                      "{plan: pro, " + named + "}",
		"the plan, and each rule":        "{plan: pro, unlimited: true, " + named + "}",
		"the plan, with a rule's cap":    "{plan: pro, unlimited: true, rules: [{name: exports, concurrency: 5}]}",
		"the plan, with a rule's window": "{plan: pro, unlimited: true, rules: [{name: exports, limit: 9, window: 1m}]}",
		"the plan, but with a cap":       "{plan: pro, unlimited: true, concurrency: 5}",
		"shadow":                         "{plan: pro, shadow: true}",
	} {
		for _, overridden := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				inJanuary(t, func(t *testing.T) {
					l := inMemory(t, plan+"tenants: {acme: "+entry+"}")
					if overridden {
						override(t, l, "acme", "", policy.Unlimited())
					}
					for _, method := range []string{"/a.B/Get", "/a.B/Search", "/a.B/Export"} {
						c := asUser("ann")
						c.Plan, c.Method = "pro", method
						serve(t, l, c, 10)
					}
					assert.Equal(t, sums{"main": 2, "exports": 1, "searches user=ann": 10}, billed(t, l, time.January))
				})
			})
		}
	}
}

func TestANewCalendarDoesNotSplitThePeriodUnderWay(t *testing.T) {
	for name, entry := range map[string]string{
		"enforced":  "shadow: false",
		"in shadow": "shadow: true, rules: [{name: monthly, limit: 100}]",
	} {
		t.Run(name, func(t *testing.T) {
			inJanuary(t, func(t *testing.T) {
				n := onFile(t, monthly("limit: 1000, reserve: 100")+"tenants: {acme: {"+entry+"}}")
				serve(t, n.Limiter, acme, 200)
				n.yaml = monthly("limit: 1000, reserve: 100") + "tenants: {acme: {zone: Asia/Kolkata, " + entry + "}}"
				n.deployAt(date(time.January, 11))
				serve(t, n.Limiter, acme, 200)

				rows := export(t, n.Limiter, 2027, time.January)
				require.Len(t, rows, 1)
				assert.EqualValues(t, 400, rows[0].Used)
			})
		})
	}
}

func TestANodeStartsWithOverridesThatHaveLostTheirMeaning(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		n := onFile(t, monthly("limit: 1000"))
		override(t, n.Limiter, "acme", "monthly", policy.Budget{}.WithLimit(0))
		override(t, n.Limiter, "spammer", "", policy.Budget{}.WithLimit(0))
		spammer := tenantlimit.Call{Tenant: "spammer"}

		n.yaml = "default: {limit: 9, window: 1s}"
		n.deployAt(time.Now())
		assert.True(t, n.Decide(acme).Allowed, "its rule has gone")
		assert.False(t, n.Decide(spammer).Allowed)

		n.deployAt(date(time.January, 12))
		assert.True(t, n.Decide(spammer).Allowed, "its time has passed")
		assert.Empty(t, n.Set.Overrides())
	})
}
