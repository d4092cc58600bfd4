package policyfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

func warnings(t *testing.T, yaml string) []string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "f")
	write(t, path, yaml)
	_, all, err := policyfile.Check(path)
	require.NoError(t, err, yaml)
	for i := range all {
		all[i] = strings.TrimPrefix(all[i], path)
	}
	return all
}

func TestADoubtfulFileLoadsWithAWarning(t *testing.T) {
	tenant := func(id string) string { return base + "tenants:\n  " + id + ": {limit: 5}\n" }
	const exempt = "exempt: /a.B/*\n"
	const shadow = "default: {limit: 1, window: 1s, shadow: true}\n"
	for yaml, want := range map[string]string{
		inRule("name: null", "limit: 0"):        `:5: warning: name: "null" is read as text`,
		inRule("name: capacity", "limit: 0"):    ":5: warning: tenants.acme.rules.0.name: is also the name in a full server's",
		tenant("~"):                             `:3: warning: ~: "~" is read as text`,
		tenant("trial-*"):                       ":3: warning: tenants.trial-*: looks like a pattern",
		tenant("/a.B/C"):                        ":3: warning: tenants./a.B/C: looks like a method",
		tenant("a, b"):                          "looks like a list",
		tenant("${TENANT}"):                     "looks like a template",
		tenant("'acme '"):                       "has a space at one end",
		tenant("ac\u200bme"):                    "an invisible character",
		tenant("“acme”"):                        "has curly quotes",
		tenant("1.234567e+06"):                  "looks like a number that a tool rewrote",
		tenant("anonymous"):                     "goes at the top level",
		tenant("!env TENANT"):                   `the tag "!env" is ignored`,
		base + "plans:\n  pro:\n  messages: {}": ":4: warning: plans.messages: is read as a name",

		base + exempt + "costs: {/a.B/C: 5}":    ":3: warning: costs./a.B/C: is exempt",
		inWholeRule("methods: /a.B/C") + exempt: `:6: warning: tenants.acme.rules.0.methods.0: "/a.B/C" is exempt`,
		shadow + "tenants: {a: {limit: 0}}":     ":2: warning: tenants.a.limit: blocks nothing",

		shadow + "plans: {unpaid: {limit: 0}}":                            `plans.unpaid.limit: blocks nothing, because shadow is inherited: add "shadow: false" to "unpaid"`,
		shadow + "anonymous: {messages: {limit: 0}}":                      "anonymous.messages.limit: blocks nothing",
		shadow + "tenants: {a: {rules: [{name: stop, limit: 0}]}}":        `tenants.a.rules.0.limit: blocks nothing, because shadow is inherited: add "shadow: false" to "a"`,
		base + "plans: {trial: {shadow: true}}\ntenants: {a: {limit: 0}}": `tenants.a.limit: does not block calls that name the plan "trial"`,
		base + "plans: {p: {rules: [{name: r, limit: 1, window: 1s, shadow: true}]}}\n" +
			"tenants: {a: {plan: p, rules: [{name: r, limit: 0}]}}": `tenants.a.rules.0.limit: blocks nothing, because the rule inherits shadow`,
	} {
		if got := warnings(t, yaml); assert.Len(t, got, 1, yaml) {
			assert.Contains(t, got[0], want)
		}
	}
}

func TestSoundFilesHaveNoWarnings(t *testing.T) {
	example, err := os.ReadFile("../../examples/limits.yaml")
	require.NoError(t, err)
	for _, yaml := range []string{
		string(example),
		everyKey,
		inRule("name: 'null'", "limit: !!int 0"),
		base + "tenants: {'CN=a,O=b': , 'spiffe://a.b/c': , 12e45: , Acme Inc: , müller: , /org/team: }",
		base + "exempt: /a.B/C\ncosts: {/a.B/*: 5}",
		"default: {limit: 1, window: 1s, shadow: true}\nplans: {live: {shadow: false}}\n" +
			"tenants: {a: {limit: 0, shadow: false}, b: {plan: live, limit: 0}}",
		base + "plans: {trial: {shadow: true}, live: {}}\ntenants: {a: {plan: live, limit: 0}}",
		"default: {limit: 1, window: 1s, shadow: true}\n" +
			"tenants: {a: {rules: [{name: r, limit: 0, shadow: true}]}, b: {unlimited: true, rules: [{name: r, limit: 0}]}}",
	} {
		assert.Empty(t, warnings(t, yaml), yaml)
	}
}

func TestWarningsStopAtAThousand(t *testing.T) {
	var yaml strings.Builder
	for i := range 1500 {
		fmt.Fprintf(&yaml, "  t%d-*: {}\n", i)
	}
	assert.Len(t, warnings(t, base+"tenants:\n"+yaml.String()), 1000)
}

func TestWatchLogsWarningsAtEachLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "limits.yaml")
		write(t, path, limitOf(1)+"tenants: {ac*: {limit: 9}}")
		w := watch(t, path)
		assert.Equal(t, 1, w.limitAfter(time.Minute))
		assert.Len(t, w.log.Lines("limits.yaml:4: warning"), 1)

		write(t, path, limitOf(2)+"tenants: {ac*: {limit: 9}}")
		assert.Equal(t, 2, w.limitAfter(time.Minute))
		assert.Len(t, w.log.Lines("limits.yaml:4: warning"), 2)
	})
}

func TestWithMaxSizeLowersTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "limits.yaml")
		write(t, path, base)
		_, _, err := policyfile.Check(path, policyfile.WithMaxSize(10))
		require.ErrorContains(t, err, "over the limit of 10 bytes")
		for _, size := range []int{-1, 0, 33 << 20} {
			_, _, err = policyfile.Check(path, policyfile.WithMaxSize(size))
			require.ErrorContains(t, err, "is out of range")
		}

		dense := filepath.Join(t.TempDir(), "dense.yaml")
		for _, unit := range []string{"a,", "[],", "- a\n", "a:\n", "? ", `" #",`} {
			write(t, dense, strings.Repeat(unit, 140_000))
			_, _, err = policyfile.Check(dense, policyfile.WithMaxSize(1<<20))
			require.ErrorContains(t, err, "over 131072 keys and list items", unit)
		}

		set, err := policyfile.Watch(t.Context(), path, policyfile.WithMaxSize(len(base)))
		require.NoError(t, err)
		write(t, path, base+"\n")
		time.Sleep(time.Second)
		require.ErrorContains(t, set.Health().Err, "over the limit")
	})
}
