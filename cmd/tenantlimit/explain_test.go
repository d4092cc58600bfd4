package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

func TestExplainShowsCapacityWeightAndUnits(t *testing.T) {
	sh, path := shell{t: t}, filepath.Join(t.TempDir(), "limits.yaml")
	write := func(capacity string) {
		require.NoError(t, os.WriteFile(path, []byte(`
default:
  limit: 30
  window: 1h
  rules: [{name: words, unit: tokens, per: key, key: user, limit: 900, window: 1h, reserve: 50}]
plans: {pro: {weight: 4}}
tenants: {acme: {plan: pro}, banned: {limit: 0}}
capacity: `+capacity), 0o600))
	}
	write("{concurrency: 64, except: /a.B/Poll}")
	assert.Regexp(t, `(?s)Capacity +64 places on each node\nWeight +4\n.*words +900 tokens per 1h +default +for each user \(key\), reserve 50\n`, sh.run(0, "explain", path, "acme"))
	assert.Regexp(t, `Weight +1\n`, sh.run(0, "explain", path, "new"))
	assert.Regexp(t, `Weight +none`, sh.run(0, "explain", path, "banned"))
	assert.Regexp(t, `Weight +none`, sh.run(0, "explain", path, "acme", "/a.B/Poll"))
	assert.Regexp(t, `(?s)"key": "user",\s+"unit": "tokens",\s+"reserve": 50.*"places": 64,\s+"weight": 4`, sh.run(0, "explain", path, "acme", "--json"))

	write("{concurrency: auto, max: 500, shadow: true}")
	assert.Regexp(t, `Capacity +auto, at most 500, in shadow\nWeight +4\n`, sh.run(0, "explain", path, "new", "--plan", "pro"))
}

func TestExplainGivesNoWeightToACallThatCannotPass(t *testing.T) {
	sh, path := shell{t: t}, filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(path, []byte(`
default:
  limit: 30
  window: 1h
  concurrency: 1
  messages: {limit: 9, window: 1s, burst: 1}
  rules: [{name: closed, methods: /a.B/Closed, limit: 0}, {name: few, methods: /a.B/Fair, concurrency: 2}]
tenants: {trial: {shadow: true}}
costs: {/a.B/Dear: 31, /a.B/Fair: 30}
exempt: /a.B/Free
capacity: {concurrency: 64}`), 0o600))
	for _, method := range []string{"/a.B/Closed", "/a.B/Dear", "/a.B/Free"} {
		assert.Regexp(t, `Weight +none`, sh.run(0, "explain", path, "acme", method))
	}
	for _, args := range [][]string{{"acme"}, {"acme", "/a.B/Fair"}, {"trial", "/a.B/Closed"}} {
		assert.Regexp(t, `Weight +1\n`, sh.run(0, append([]string{"explain", path}, args...)...))
	}
}

func TestExplainSeesAServersTenantsFromCode(t *testing.T) {
	sh, l := connect(t)
	url := sh.env["TENANTLIMIT_URL"]
	l.Replace("default: {limit: 3, window: 1h}\nplans: {pro: {limit: 200}}\ncosts: {/a.B/C: 2}")
	require.NoError(t, l.Set.SetTenant("acme", policy.Policy{Plan: "pro", Budget: policy.Budget{}.WithLimit(70)}))
	l.Offer(1, tenantlimit.Call{Tenant: "acme"})

	assert.Equal(t, `Tenant  acme
Plan    pro
Cost    2

RULE  BUDGET     FROM  NOTES
main  70 per 1h  code
`, sh.run(0, "explain", "--url", url, "acme", "/a.B/C"))
	assert.NotRegexp(t, `usage|recent`, sh.run(0, "explain", "acme", "--url", url, "--json"))
	assert.Regexp(t, `main +200 per 1h +plan`, sh.run(0, "explain", "--url", url, "new", "--plan", "pro"))
	assert.Contains(t, sh.run(0, "explain", "--url", url, "--anonymous"), "(anonymous)")
	assert.Contains(t, sh.run(2, "explain", "--url", url), "TENANT is missing")
	assert.Contains(t, sh.run(0, "explain", example, "new"), "The file does not list", "TENANTLIMIT_URL alone asks no server")
}

func TestExplainShowsTheZoneAndTheAnchor(t *testing.T) {
	const yaml = `
default: {limit: 30, period: month}
plans: {pro: {zone: Etc/GMT+2}}
tenants: {acme: {plan: pro, anchor: 2025-01-31T00:00:00.000Z}}`
	sh, l := connect(t)
	l.Replace(yaml)
	path := filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(path, []byte(yaml), 0o600))

	for _, source := range []string{path, "--url=" + sh.env["TENANTLIMIT_URL"]} {
		assert.Regexp(t, `Zone +Etc/GMT\+2\nAnchor +2025-01-31\n`, sh.run(0, "explain", source, "acme"))
		assert.Regexp(t, `Zone +Etc/GMT\+2\nAnchor +none`, sh.run(0, "explain", source, "new", "--plan", "pro"))
		assert.Regexp(t, `Zone +UTC\nAnchor +none`, sh.run(0, "explain", source, "new"))
		assert.Regexp(t, `"zone": "Etc/GMT\+2",\s+"anchor": "2025-01-31"`, sh.run(0, "explain", source, "acme", "--json"))
	}
}
