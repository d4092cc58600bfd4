package upgrade_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

var releasedPolicies = []string{
	"examples/limits.yaml",
	"examples/server/limits.yaml",
	"examples/collector/testdata/limits.yaml",
	"policy/policyfile/testdata/limits.yaml",
}

// An explanation has the fields that the oldest release prints. Later ones may add to them.
type explanation struct {
	Tenant, Plan string
	Cost         int64
	Exempt       bool
	Budgets      []map[string]json.RawMessage
}

func explain(t *testing.T, program string, args []string) explanation {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, append([]string{"explain", "--json"}, args...)...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s: %s", cmd, &stderr)
	var e explanation
	require.NoError(t, json.Unmarshal(output, &e))
	for _, b := range e.Budgets {
		// The older releases tell a cap only by its name.
		delete(b, "cap")
	}
	return e
}

func TestPolicyFilesMeanTheSame(t *testing.T) {
	current := filepath.Join(t.TempDir(), "tenantlimit")
	require.NoError(t, run(repository, "go", "build", "-trimpath", "-buildvcs=false", "-o", current, "./cmd/tenantlimit"))
	eachRelease(t, func(t *testing.T, r *release) { comparePolicies(t, r, current) })
}

// comparePolicies checks that the release's command and the current one explain each file alike.
func comparePolicies(t *testing.T, r *release, current string) {
	old := r.program("tenantlimit")
	files, err := filepath.Glob("testdata/policies/*")
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, name := range releasedPolicies {
		files = append(files, r.path(name))
	}
	windows := filepath.Join(t.TempDir(), "windows.yaml")
	require.NoError(t, os.WriteFile(windows, []byte("\ufeffdefault:\r\n  limit: 7\r\n  window: 1m\r\n"), 0o600))

	for _, file := range append(files, windows) {
		t.Run(filepath.Base(file), func(t *testing.T) {
			config, err := policyfile.Load(file)
			require.NoError(t, err)
			verdict, err := exec.CommandContext(t.Context(), old, "check", file).Output()
			require.NoError(t, err)
			assert.Contains(t, string(verdict), fmt.Sprintf("(plans: %d, tenants: %d)", len(config.Plans), len(config.Tenants)))

			// With no method, explain lists every rule. With one, it applies patterns and costs.
			calls := [][]string{
				{file, "--anonymous"},
				{file, "--anonymous", "/auth.v1.Auth/Login"},
				{file, "unlisted"},
				{file, "unlisted", "/shop.v1.Search/Query"},
				{file, "unlisted", "/shop.v1.Status/Get"},
			}
			for tenant := range config.Tenants {
				calls = append(calls, []string{file, "--", tenant})
			}
			for plan := range config.Plans {
				calls = append(calls, []string{"--plan", plan, file, "unlisted", "/shop.v1.Search/Query"})
			}
			for _, args := range calls {
				assert.Equal(t, explain(t, old, args), explain(t, current, args), args)
			}
		})
	}
}
