package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
)

const pooled = `
default: {limit: 9, window: 1h}
tenants: {big: {weight: 4}}
capacity:
  wait: 0s
  max: 64
  pools:
    - {name: db, methods: /a.DB/*, concurrency: 1, except: /a.DB/Poll}
    - {name: partner, methods: [/a.Rates/*, /a.Tax/*], concurrency: auto}
`

func TestHealthTopAndGetNameThePool(t *testing.T) {
	sh, l := connect(t)
	l.Replace(pooled)
	_, release, err := l.Admit(t.Context(), tenantlimit.Call{Tenant: "big", Method: "/a.DB/Get"})
	require.NoError(t, err)
	defer release()
	l.Offer(3, tenantlimit.Call{Tenant: "acme", Method: "/a.DB/Get"})

	const rows = `\npool db +FULL +1 of 1 places in use, 0 waiting; 3 refused in the last minute\npool partner +has room +0 of \d+ places in use, 0 waiting, set by auto\n`
	assert.Regexp(t, `(?s)full in pool db: 3 of 4 .*`+rows+`\nHOLDER IN db +PLACES +WAITING +WEIGHT\nbig +1 +0 +4\n$`, sh.run(0, "health"))
	assert.Regexp(t, `(?s)\nacme +3 +3 +3 [^\n]* last refused by pool db\nbig [^\n]* pool db: 1 held, 0 waiting\n.*`+rows, sh.run(0, "top"))
	assert.Regexp(t, `Pools +pool db: 1 held, 0 waiting\n`, sh.run(0, "get", "big"))
}

func TestExplainShowsPools(t *testing.T) {
	sh, path := shell{t: t}, filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(path, []byte(pooled), 0o600))
	assert.Regexp(t, `Pool db +1 places on each node, for /a.DB/\*\nPool partner +auto, at most 64, for /a.Rates/\*, /a.Tax/\*\n`+
		`Capacity +none, for calls that match no pool\nWeight +4\n`, sh.run(0, "explain", path, "big"))
	assert.Regexp(t, `Cost +1\nPool partner +auto, at most 64\nWeight +4\n`, sh.run(0, "explain", path, "big", "/a.Tax/Get"))
	assert.Regexp(t, `Pool db +1 places on each node\nWeight +none`, sh.run(0, "explain", path, "big", "/a.DB/Poll"))
	assert.Regexp(t, `Capacity +none, for calls that match no pool\nWeight +none`, sh.run(0, "explain", path, "big", "/a.Other/Get"))
	assert.Regexp(t, `"capacity": {\s+"pool": "db",\s+"places": 1,\s+"weight": 4\s+}`, sh.run(0, "explain", path, "big", "/a.DB/Get", "--json"))
}
