package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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
