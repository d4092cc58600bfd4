package policyfile_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

const everyKey = `version: 1
default: {limit: 600, window: 1m, burst: 50, algorithm: exact, shadow: no}
anonymous:
  rules:
    - {name: login, methods: /a.B/Login, per: address, limit: 10, window: 5m, standalone: true}
plans:
  pro:
    limit: 6_000
    concurrency: 200
    messages: {limit: 1000, window: 500ms, refuse: true}
    rules:
      - {name: daily, limit: 1000000, window: 1d12h, algorithm: fixed, shadow: true}
      - {name: each, methods: [/a.B/*, /a.C/D], per: method, unlimited: true}
tenants:
  a: {plan: pro, concurrency: unlimited, unlimited: false}
  b: {rules: [{name: daily, disabled: true}]}
  c: {limit: 0}
costs: {/a.B/C: 5}
exempt: [/a.Status/*]
`

var errorLine = regexp.MustCompile(`^f:[1-9]\d*: \PC+$|^f: there may be more mistakes: checking stops at 1,000$`)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"",
		everyKey,
		"\ufeff" + strings.ReplaceAll(everyKey, "\n", "\r\n"),
		base + manyMistakes,
		base + "tenants:\n  a: &a {limit: 5}\n  b: *a\n  c: {<<: [*a, {window: 1s}]}\n  *a : {}",
		base + "tenants: &loop {a: {<<: *loop}}",
		base + "tenants:\n  \"\\e\\n\": {plan: \"\\t\"}\n  ? [a]\n  : !!binary aGk=",
		"%YAML 1.1\n---\n" + base + "exempt: |\n  /a.B/C\n...\n---\n",
		"default: {limit: 1000000000000, window: 1ms, burst: 1}",
		`{"default": {"limit": 1, "window": "366d"}}`,
		"\xff\xfea\x00:\x00 \x001\x00",
	} {
		f.Add([]byte(seed))
	}
	for _, tt := range singleMistakes {
		f.Add([]byte(tt.yaml))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := policyfile.Parse("f", data)
		if err == nil {
			_, err = policy.NewSet(c)
			require.NoError(t, err)
			return
		}
		require.Zero(t, c)
		for line := range strings.SplitSeq(err.Error(), "\n") {
			require.Regexp(t, errorLine, line)
		}
	})
}
