package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCheckWarnsAndSucceeds(t *testing.T) {
	sh, path := shell{t: t}, filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(path, []byte("default: {limit: 5, window: 1m}\ntenants:\n  trial-*: {limit: 1}\n"), 0o600))
	warning := path + ":3: warning: tenants.trial-*: looks like a pattern, but is matched as typed"
	assert.Equal(t, warning+"\n"+path+" is valid (plans: 0, tenants: 1)\n", sh.run(0, "check", path))

	want, err := json.Marshal(map[string]any{"valid": true, "mistakes": []string{}, "warnings": []string{warning}})
	require.NoError(t, err)
	assert.JSONEq(t, string(want), sh.run(0, "check", "--json", path))
	assert.JSONEq(t, `{"valid": true, "mistakes": [], "warnings": []}`, sh.run(0, "check", "--json", example))
}
