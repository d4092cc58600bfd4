package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

const namedLimits = `
default:
  limit: 100
  window: 1h
  rules:
    - {name: tighter, limit: 50, window: 1h, burst: 1, shadow: true}
    - {name: each, per: key, key: user, limit: 9, period: year}
plans: {pro: {rules: [{name: exports, limit: 5, window: 1h}]}}
tenants: {globex: {plan: pro, rules: [{name: own, limit: 5, window: 1h}]}}`

func TestAnUnknownNameIsAnErrorThatListsTheKnown(t *testing.T) {
	sh := serve(t, harness.New(t, namedLimits))
	const block, topUp = " --block --for 1h --reason x", " --units 1 --reason x"
	for command, want := range map[string]string{
		"shadow --rule tightre":                                      "the rules are main, each, exports, own, tighter",
		"set acme --rule tightre" + block:                            "it has each, exports, tighter",
		"clear acme --rule tightre":                                  "it has each, exports, tighter",
		"reset acme --rule tightre":                                  "or tighter",
		"grant acme --rule tightre" + topUp:                          "or tighter",
		"get acme --plan por":                                        "the plans are pro",
		"get globex --plan por":                                      "the plans are pro",
		"reset globex --plan por":                                    "the plans are pro",
		"grant acme --plan por" + topUp:                              "the plans are pro",
		"explain acme --plan por --url " + sh.env["TENANTLIMIT_URL"]: "the plans are pro",
		"explain " + example + " acme --plan por":                    "it has pro",
		"get acme --key usr=ann":                                     "use user",
		"reset acme --key usr=ann":                                   "use user",
		"set acme --rule each --key usr=ann" + block:                 "it has user",
		"clear acme --rule each --key usr=ann":                       "it has user",
	} {
		assert.Contains(t, sh.run(1, strings.Fields(command)...), want, command)
	}
	assert.Contains(t, sh.run(0, "clear", "acme", "--rule=exports"), "there was no override")
	assert.Contains(t, sh.run(0, "shadow", "--rule=own"), ": 0.")
}

func TestWhatOutlivesItsRuleCanStillBeNamed(t *testing.T) {
	l := harness.New(t, namedLimits)
	sh := serve(t, l)
	require.Equal(t, 3, l.Offer(3, tenantlimit.Call{Tenant: "acme"}))
	sh.run(0, "set", "acme", "--rule=each", "--block", "--for=1h", "--reason=x")
	l.Replace("default: {limit: 100, window: 1h}")

	assert.Regexp(t, `acme +tighter:burst +2 `, sh.run(0, "shadow", "--rule=tighter"), "a rule's list includes its burst")
	assert.Contains(t, sh.run(0, "clear", "acme", "--rule=each"), "Cleared: blocked on rule each")
}
