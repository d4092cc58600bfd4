package policyfile_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// In these files the lines given start at line 4, or at line 5 in a rule.
func inTenant(lines ...string) string {
	return base + "tenants:\n  acme:\n    " + strings.Join(lines, "\n    ") + "\n"
}

func inRule(lines ...string) string {
	return inTenant("rules:", "- "+strings.Join(lines, "\n      "))
}

// inWholeRule starts at line 6.
func inWholeRule(lines ...string) string {
	return inRule(append(append([]string{"name: r"}, lines...), "limit: 10", "window: 1s")...)
}

const (
	openPlan  = "plans: {open: {unlimited: true}}\n"
	loosePlan = "plans: {loose: {messages: {unlimited: true}, rules: [{name: r, unlimited: true}]}}\n"
	noLimit   = "unlimited: is false, but there is no limit to inherit"
)

var singleMistakes = []struct{ name, yaml, want string }{
	{"unknown plan", inTenant("limit: 5", "plan: por") + "plans: {pro: {}, free: {}}",
		`f:5: tenants.acme.plan: "por" is unknown: the plans are free, pro`},
	{"unknown plan, with none defined", inTenant("plan: pro"), `f:4: tenants.acme.plan: "pro" is unknown: define it under plans`},
	{"plan on the default", "default:\n  limit: 1\n  window: 1s\n  plan: p", "f:4: default.plan: only a tenant can have a plan"},
	{"plan on anonymous", base + "anonymous:\n  plan: p", "f:3: anonymous.plan: only a tenant can have a plan"},
	{"plan on a plan", base + "plans:\n  a: {}\n  b: {plan: a}", "f:4: plans.b.plan: only a tenant can have a plan"},
	{"empty plan name", base + "plans:\n  '': {}", "f:3: plans.: a plan's name cannot be empty"},

	{"pattern in a rule", inWholeRule("methods:", "- /a.B/C", "- a.B/D"),
		`f:8: tenants.acme.rules.0.methods.1: "a.B/D" is not a method pattern`},
	{"lone pattern in a rule", inWholeRule("methods: /a.*/C"), `f:6: tenants.acme.rules.0.methods.0: "/a.*/C" is not a method pattern`},
	{"pattern in costs", base + "costs:\n  /a.B/C: 2\n  /a.B: 2", `f:4: costs./a.B: "/a.B" is not a method pattern`},
	{"bare star", inWholeRule("methods: [*]"), "f:6: not YAML: did not find expected alphabetic or numeric character: a bare *"},
	{"empty methods", inWholeRule("methods: []"), "f:6: methods: is empty"},
	{"blank methods", inWholeRule("methods:"), "f:6: methods: is empty"},

	{"repeated rule name", inTenant("rules:", "- {name: r, limit: 0}", "- {name: r, limit: 0}"),
		`f:6: tenants.acme.rules.1.name: "r" is repeated`},
	{"reserved rule name", inRule("limit: 0", "name: burst"), `f:6: tenants.acme.rules.0.name: "burst" is reserved`},
	{"missing rule name", inRule("limit: 1", "window: 1s"), "f:5: tenants.acme.rules.0.name: is missing"},
	{"blank rule name", inRule("limit: 0", "name:"), "f:6: name: has no value"},
	{"malformed rule name", inRule("limit: 0", "name: a b"), `f:6: tenants.acme.rules.0.name: "a b" is not a rule name`},
	{"long rule name", inRule("limit: 0", "name: "+strings.Repeat("r", 64)), `f:6: tenants.acme.rules.0.name: "rrr`},
	{"rule with no window", inRule("name: r", "limit: 1"), "f:5: tenants.acme.rules.0: has no window"},
	{"disabling nothing", inRule("disabled: true", "name: r"), `f:6: tenants.acme.rules.0.name: "r" disables nothing`},
	{"disabling another plan's rule", inTenant("plan: a", "rules: [{name: r, disabled: true}]") + "plans: {a: {}, b: {rules: [{name: r, limit: 0}]}}",
		`f:5: tenants.acme.rules.0.name: "r" disables nothing`},

	{"burst in a rule", inWholeRule("burst: 20"),
		"f:6: tenants.acme.rules.0.burst: 20 is above the limit of 10, which no window may exceed: for the same rate, use limit 20 and window 2s"},
	{"burst in messages", inTenant("messages:", "  limit: 10", "  burst: 11", "  window: 1s"),
		"f:6: tenants.acme.messages.burst: 11 is above the limit of 10"},
	{"messages with no window", inTenant("messages: {limit: 10}"), "f:4: tenants.acme.messages: has no window"},
	{"per", inWholeRule("per: ip"), `f:6: tenants.acme.rules.0.per: "ip" is unknown: use tenant, method, address or key`},
	{"algorithm", inTenant("algorithm: gcra"), `f:4: tenants.acme.algorithm: "gcra" is unknown: use sliding, exact or fixed`},
	{"exact above 10,000", inTenant("algorithm: exact", "limit: 10001"), "f:5: tenants.acme.limit: 10001 is too high for the exact algorithm"},
	{"exact with an inherited limit", "default: {limit: 10001, window: 1m}\nanonymous: {algorithm: exact}",
		"f:2: anonymous.limit: 10001 is too high for the exact algorithm"},

	{"concurrency 0", inTenant("concurrency: 0"), "f:4: concurrency: must be at least 1, or unlimited"},
	{"concurrency -1", inTenant("concurrency: -1"), "f:4: concurrency: must be at least 1, or unlimited"},
	{"concurrency -2", inTenant("concurrency: -2"), "f:4: concurrency: must be at least 1, or unlimited"},
	{"concurrency too high", inTenant("concurrency: 1000000001"), "f:4: tenants.acme.concurrency: 1000000001 is out of range"},
	{"concurrency in words", inTenant("concurrency: many"), `f:4: concurrency: "many" is not a whole number`},
	{"cost 0", base + "costs:\n  /a.B/C: 0", "f:3: costs./a.B/C: 0 is out of range: costs run from 1 to 10^12, and free methods go under exempt"},

	{"not unlimited, on an unlimited plan", inTenant("plan: open", "unlimited: false") + openPlan, "f:5: " + noLimit},
	{"not unlimited, over an unlimited rule", inTenant("plan: loose", "rules: [{name: r, unlimited: false}]") + loosePlan, "f:5: " + noLimit},
	{"not unlimited, over unlimited messages", inTenant("plan: loose", "messages: {unlimited: false}") + loosePlan, "f:5: " + noLimit},
	{"not unlimited, over no messages", inTenant("messages: {unlimited: false, refuse: true}"), "f:4: " + noLimit},
	{"not unlimited, in a new rule", inRule("name: r", "unlimited: false"), "f:5: tenants.acme.rules.0: has no limit"},
	{"not unlimited, in the default", "default: {unlimited: false}", "f:1: default: has no limit"},
	{"not unlimited, in anonymous", "default: {unlimited: true}\nanonymous: {unlimited: false}", "f:2: " + noLimit},
	{"anonymous left out", "default: {unlimited: true}", "f:1: anonymous: needs a limit and window of its own"},
	{"anonymous with no budget", "default: {unlimited: true}\nanonymous: {concurrency: 5}", "f:2: anonymous: needs a limit and window of its own"},
	{"limit: unlimited", inTenant("limit: unlimited"), `f:4: limit: must be a number: for no limit, write "unlimited: true"`},

	{"misspelt default", "defaults: {limit: 1, window: 1s}", "f:1: defaults: unknown key"},
	{"misspelt limit", "default:\n  limt: 1\n  window: 1s", "f:2: limt: unknown key: use limit, window,"},
	{"another word for name", inRule("limit: 0", "label: r"), "f:6: label: unknown key: use name,"},
	{"misspelt plans", inTenant("plan: pro") + "plan: {pro: {}}", "f:5: plan: unknown key"},
	{"plans as a list", inTenant("plan: pro") + "plans: [pro]", "f:5: plans: must be a mapping"},
	{"unreadable plan", inTenant("plan: [pro]", "rules: [{name: r, disabled: true}]"), "f:4: plan: must be a single value"},
	{"unreadable disabled", inRule("name: r", "disabled: ture"), `f:6: disabled: "ture" must be true or false`},
	{"unreadable unlimited", inTenant("plan: open", "unlimited: ture") + openPlan, `f:5: unlimited: "ture" must be true or false`},

	{"comma in a number", inTenant("{limit: 6,000}"), "f:4: 000: unknown key: a comma ends a value"},
	{"no space after a colon", inTenant("{limit:5}"), "f:4: limit:5: unknown key: put a plain space after the colon"},
	{"no-break space", "version:\u00a01 # optional\n" + base, "f:2: not YAML: did not find expected <document start>: line 1 has a no-break space"},
	{"Markdown fence", "```yaml\n" + base + "```\n", "f:1: not YAML: found character that cannot start any token: remove the ``` lines"},
}

func TestOneMistakeGivesOneMessage(t *testing.T) {
	for _, tt := range singleMistakes {
		t.Run(tt.name, func(t *testing.T) {
			got := mistakes(t, tt.yaml)
			require.Len(t, got, 1)
			assert.Equal(t, tt.want, got[0][:min(len(got[0]), len(tt.want))])
		})
	}
}

func TestNearMistakesAreAccepted(t *testing.T) {
	const plans = "plans: {pro: {messages: {limit: 1, window: 1s}, rules: [{name: r, limit: 1, window: 1s}]}}\n"
	for name, yaml := range map[string]string{
		"not unlimited, with limits to inherit": inTenant(
			"unlimited: false", "messages: {unlimited: false}", "rules: [{name: r, unlimited: false}]", "plan: pro") + plans,
		"disabling a rule of a plan that a call may name": inRule("name: r", "disabled: true") + plans,
		"burst at the limit":                              inWholeRule("burst: 10"),
		"exact at 10,000":                                 inTenant("algorithm: exact", "limit: 10000"),
		"longest rule name":                               inRule("limit: 0", "name: "+strings.Repeat("r", 63)),
		"no concurrency cap":                              inTenant("concurrency: unlimited"),
		"anonymous by its word":                           "default: {unlimited: true}\nanonymous: {unlimited: true}",
	} {
		_, err := policyfile.Parse("f", []byte(yaml))
		assert.NoError(t, err, name)
	}
}

// Lines without a comment lean on a wrong one, and would be right if it were.
const manyMistakes = `
anonymous: {limit: 60}
plans:
  free: {burst: 5}
  pro:
    limit: 6000
    concurrency: 0                              # concurrency: must be at least 1
    messages: {limit: 10, window: 1}            # window: "1" has no unit
    rules:
      - {name: daily, limit: -1, window: 1d}    # plans.pro.rules.0.limit: -1 is out of range
      - {name: main, limit: 1, window: 1s}      # plans.pro.rules.1.name: "main" is reserved
tenants:
  a: {plan: pro, burst: 50, messages: {refuse: true}, rules: [{name: daily, burst: 5}]}
  b:
    plan: gold                                  # tenants.b.plan: "gold" is unknown
    messages: {unlimited: false}
    rules: [{name: extra, disabled: true}]
  c: {limit: 5, burst: 6}                       # tenants.c.burst: 6 is above the limit of 5
  d: {unlimited: false}
  e:
    limt: 5                                     # limt: unknown key
    algorithm: leaky                            # tenants.e.algorithm: "leaky" is unknown
costs: {/a.B/C: 0}                              # costs./a.B/C: 0 is out of range
exempt: [Status]                                # exempt.0: "Status" is not a method pattern
`

func TestEveryMistakeIsReportedAtOnce(t *testing.T) {
	for _, first := range []string{
		"default: {limit: 600, window: 1m}",
		"default: {limit: 600}                       # default: has no window",
		"default: {limit: lots, window: 1m}          # limit: \"lots\" is not a whole number",
		"default: {limit: 600, window: 400d}         # default.window: 400d is out of range",
		"default: {limit: 6, window: 1m, burst: 7}   # default.burst: 7 is above the limit",
		"default: {limit: 600, windw: 1m}            # windw: unknown key",
		"default: 600                                # default: must be a mapping",
		"defaults: {limit: 600, window: 1m}          # defaults: unknown key",
		"version: 1                                  # default: has no limit",
	} {
		yaml := first + manyMistakes
		var want []string
		for i, line := range strings.Split(yaml, "\n") {
			if _, cause, wrong := strings.Cut(line, "# "); wrong {
				want = append(want, fmt.Sprintf("f:%d: %s", i+1, cause))
			}
		}
		got := mistakes(t, yaml)
		for i := range min(len(got), len(want)) {
			if strings.HasPrefix(got[i], want[i]) {
				got[i] = want[i]
			}
		}
		assert.Equal(t, want, got, first)
	}
}

func TestAnErrorListsAThousandMistakesAtMost(t *testing.T) {
	got := mistakes(t, base+"exempt:\n"+strings.Repeat("- x\n", 1005))
	require.Len(t, got, 1001)
	assert.Equal(t, "f: there may be more mistakes: checking stops at 1,000", got[1000])
}
