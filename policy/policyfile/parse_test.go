package policyfile_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

const base = "default: {limit: 600, window: 1m}\n"

func mistakes(t *testing.T, yaml string) []string {
	t.Helper()
	_, err := policyfile.Parse("f", []byte(yaml))
	require.Error(t, err)
	return strings.Split(err.Error(), "\n")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "default:\n  limit: 6000\n  window: 90s\ntenants:\n  müller:\n    unlimited: true\nexempt:\n  - /a.B/*\n"
	utf16LE, _ := binary.Append([]byte{0xff, 0xfe}, binary.LittleEndian, utf16.Encode([]rune(clean)))
	for name, yaml := range map[string]string{
		"byte order mark":  "\ufeff" + clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":           string(utf16LE),
		"trailing space":   strings.ReplaceAll(clean, "\n", " \t\n"),
		"no final newline": strings.TrimSpace(clean),
		"document markers": "# limits\n---\n" + clean + "---\n",
		"version":          "version: 1\n" + clean,
		"quoted":           strings.NewReplacer("6000", `"6000"`, "true", "'true'").Replace(clean),
		"other spellings":  strings.NewReplacer("6000", "6_000", "90s", "1m30s", "true", "Yes", "\n  - ", " ").Replace(clean),
		"blank section":    clean + "anonymous:\n  # limit: 5\n",
		"JSON":             `{"default": {"limit": 6000, "window": "90s"}, "tenants": {"m\u00fcller": {"unlimited": true}}, "exempt": ["/a.B/*"]}`,
	} {
		assert.Equal(t, policy.Config{
			Default: policy.Policy{Budget: policy.Per(6000, 90*time.Second)},
			Tenants: map[string]policy.Policy{"müller": {Budget: policy.Unlimited()}},
			Exempt:  []string{"/a.B/*"},
		}, harness.Parse(t, yaml), name)
	}
}

func TestATenantIDIsTheTextAsTyped(t *testing.T) {
	ids := []string{"007", "7", "1e3", "1.10", "0x1F", "no", "true", "null", "~", "2030-01-01", "spiffe://a/b", "12:30"}
	c := harness.Parse(t, base+"tenants:\n  "+strings.Join(ids, ": {}\n  ")+": {}\n  '<<': {}")
	assert.ElementsMatch(t, append(ids, "<<"), slices.Collect(maps.Keys(c.Tenants)))
}

func TestAnchorsAndMerges(t *testing.T) {
	c := harness.Parse(t, base+"tenants:\n  a: &small {limit: 5, window: 1s}\n  b: *small\n  c: {limit: 9, <<: *small}")
	assert.Equal(t, policy.PerSecond(5), c.Tenants["b"].Budget)
	assert.Equal(t, policy.PerSecond(9), c.Tenants["c"].Budget)
}

func TestAMistakeGivesItsLineAndCause(t *testing.T) {
	tenant := func(fields string) string { return base + "tenants:\n  acme:\n    " + fields }
	for yaml, want := range map[string]string{
		"":                                    "f:1: the file is empty",
		"# nothing\n":                         "f:1: the file is empty",
		"- a\n":                               "f:1: policy: must be a mapping",
		"tenants: {a: {limit: 1}}":            "f:1: default: has no limit",
		"\ndefault: {limit: 5}":               "f:2: default: has no window",
		base + "version: 2":                   "f:2: version: must be 1",
		base + "tenant: {}":                   "f:2: tenant: unknown key",
		base + base:                           "f:2: default: is repeated: it is also on line 1",
		base + "---\n" + base:                 "f:3: a second YAML document",
		base + "tenants:\n\ta: {}":            "f:3: not YAML: found character that cannot start any token: indent with spaces",
		base + "tenants:\n  a: {}\n b: {}":    "f:4: not YAML",
		base + "tenants:\n  caf\xe9: {}\n":    "f:3: not text",
		base + "tenants: [a]":                 "f:2: tenants: must be a mapping",
		base + "tenants:\n  1: {}\n  '1': {}": "f:4: 1: is repeated",
		base + "tenants:\n  '': {}":           "f:3: tenants.: a tenant id cannot be empty",
		base + "tenants:\n  \"\\e[2J\": 5":    `f:3: "\x1b[2J": must be a mapping`,
		base + "exempt:\n- /a.B/C\n- a.B/*":   `f:4: exempt.1: "a.B/*" is not a method pattern`,
		base + "exempt: [/a.B/Get*]":          "f:2: exempt.0:",
		tenant("limt: 5"):                     "f:4: limt: unknown key",
		tenant("limit:"):                      "f:4: limit: has no value",
		tenant("limit: -1"):                   "f:4: tenants.acme.limit: -1 is out of range",
		tenant("limit: 1000000000001"):        "f:4: tenants.acme.limit: 1000000000001 is out of range",
		tenant("limit: 99999999999999999999"): "f:4: limit: 99999999999999999999 is out of range",
		tenant("limit: 010"):                  `f:4: limit: "010" is not a whole number`,
		tenant("limit: 1.000"):                `f:4: limit: "1.000" is not a whole number`,
		tenant("limit: 1,000"):                `f:4: limit: "1,000" is not a whole number`,
		tenant("limit: [1]"):                  "f:4: limit: must be a single value",
		tenant("window: 60"):                  `f:4: window: "60" has no unit`,
		tenant("window: 1 minute"):            `f:4: window: "1 minute" is not a duration`,
		tenant("window: 367d"):                "f:4: tenants.acme.window: 367d is out of range",
		tenant("burst: 1200"):                 "f:4: tenants.acme.burst: 1200 is above the limit of 600, which no window may exceed: for the same rate, use limit 1200 and window 2m",
		tenant("unlimited: maybe"):            `f:4: unlimited: "maybe" must be true or false`,
		tenant("{unlimited: true, limit: 5}"): "f:4: tenants.acme.unlimited: cannot be combined",
	} {
		if got := mistakes(t, yaml); assert.Len(t, got, 1, yaml) {
			assert.Contains(t, got[0], want)
		}
	}
}

func TestExplosiveAliasesAreRefused(t *testing.T) {
	bomb := base + "tenants:\n  a0: &a0 {limit: 1}\n"
	for i := range 60 {
		bomb += fmt.Sprintf("  a%d: &a%[1]d {<<: [*a%d, *a%[2]d, *a%[2]d]}\n", i+1, i)
	}
	long := base + "exempt: [&s " + strings.Repeat("x", 1<<20) + strings.Repeat(", *s", 10_000) + "]"
	for _, yaml := range []string{bomb, long, base + "tenants: &loop {a: {<<: *loop}}"} {
		assert.Regexp(t, `^f:\d+: aliases expand the file past its limit of \d+ `, mistakes(t, yaml)[0])
	}
}

func TestAFileOver32MBIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "huge.yaml")
	require.NoError(t, os.WriteFile(path, []byte(base), 0o600))
	require.NoError(t, os.Truncate(path, 8<<30))
	_, err := policyfile.Load(path)
	require.ErrorContains(t, err, "huge.yaml: the file is over the limit of 32 MB")
}
