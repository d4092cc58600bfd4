package observability_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/internal/testkit/programs"
)

func TestRulesPassTheirCases(t *testing.T) {
	promtool(t, "check", "rules", "alerts.yaml")
	promtool(t, "test", "rules", "alerts_test.yaml")
}

func TestEachAlertHasAFiringAndAQuietCase(t *testing.T) {
	type check struct {
		Alertname string
		Alerts    []struct{} `yaml:"exp_alerts"`
	}
	type testCase struct {
		Checks []check `yaml:"alert_rule_test"`
	}
	firing, quiet := map[string]bool{}, map[string]bool{}
	for _, test := range readYAML[struct{ Tests []testCase }](t, "alerts_test.yaml").Tests {
		for _, c := range test.Checks {
			if len(c.Alerts) > 0 {
				firing[c.Alertname] = true
			} else {
				quiet[c.Alertname] = true
			}
		}
	}
	for _, r := range readRules(t) {
		if r.Alert != "" {
			assert.Contains(t, firing, r.Alert)
			assert.Contains(t, quiet, r.Alert)
		}
	}
}

// grafana fills in the variables that stand outside strings.
var grafana = strings.NewReplacer("$__interval_ms", "60000", "$__interval", "1m", "$__rate_interval", "4m")

// Promtool parses PromQL only in rules, so each query becomes one.
func TestDashboardQueriesParse(t *testing.T) {
	type alert struct{ Alert, Expr string }
	type group struct {
		Name  string
		Rules []alert
	}
	g := group{Name: "dashboard"}
	for _, q := range readDashboard(t) {
		g.Rules = append(g.Rules, alert{q.name + " " + q.caption, grafana.Replace(q.expr)})
	}
	data, err := yaml.Marshal(map[string][]group{"groups": {g}})
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "dashboard.yaml")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	promtool(t, "check", "rules", path)
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), programs.Find(t, "prometheus", "promtool"), args...).CombinedOutput()
	require.NoError(t, err, "promtool %s:\n%s", strings.Join(args, " "), out)
}
