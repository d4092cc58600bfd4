package observability_test

import (
	"encoding/json"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"
)

// A rule is an entry of alerts.yaml. It has either Record or Alert.
type rule struct {
	Record, Alert, Expr string
	Annotations         struct{ Summary, Runbook string }
}

// A query is PromQL together with the legend or summary that shows its labels.
type query struct{ name, expr, caption string }

func readYAML[T any](t *testing.T, path string) (v T) {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(data, &v))
	return v
}

func readRules(t *testing.T) (rules []rule) {
	t.Helper()
	for _, group := range readYAML[struct{ Groups []struct{ Rules []rule } }](t, "alerts.yaml").Groups {
		rules = append(rules, group.Rules...)
	}
	require.NotEmpty(t, rules)
	return rules
}

type panel struct {
	Type, Title string
	Targets     []struct{ Expr, LegendFormat string }
	// Panels holds the panels of a collapsed row.
	Panels []panel
}

var labelValues = regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)

// readDashboard returns the queries of the dashboard's variables and panels.
func readDashboard(t *testing.T) (queries []query) {
	t.Helper()
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []panel
	}
	data, err := os.ReadFile("dashboard.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(data, &dashboard))
	require.NotEmpty(t, dashboard.Panels)

	for _, v := range dashboard.Templating.List {
		if v.Type == "query" {
			require.Regexp(t, labelValues, v.Query)
			queries = append(queries, query{name: v.Name, expr: labelValues.ReplaceAllString(v.Query, "count by ($2) ($1)")})
		}
	}
	for _, outer := range dashboard.Panels {
		for _, p := range append(outer.Panels, outer) {
			require.True(t, p.Type == "row" || len(p.Targets) > 0, "%s has no query", p.Title)
			for _, target := range p.Targets {
				queries = append(queries, query{p.Title, target.Expr, target.LegendFormat})
			}
		}
	}
	return queries
}
