package observability_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// Prometheus answers a query for a wrong name with nothing, which looks like health.
func TestEveryNameIsExported(t *testing.T) {
	exported := parseScrape(scrapeEveryState(t))
	// The dashboard is checked first, since it must work without the rules.
	for _, q := range readDashboard(t) {
		assert.Empty(t, exported.lacks(q), "dashboard: %s", q.name)
	}
	for _, r := range readRules(t) {
		assert.Empty(t, exported.lacks(query{expr: r.Expr, caption: r.Annotations.Summary}), "rule: %s%s", r.Record, r.Alert)
		if r.Record != "" {
			exported.record(r)
		}
	}
}

func TestWrongNamesAreFound(t *testing.T) {
	exported := parseScrape(`calls_total{kind="named"} 1` + "\n" + `keys{shard="1"} 1`)
	for q, want := range map[query][]string{
		{expr: `sum by (job, kind) (rate(calls_total{kind="named"}[5m] offset $__interval)) > 0.1`}: nil,

		{expr: `rate(calls[5m]) or keys`}:                   {"metric calls"},
		{expr: `calls_total{shard="$shard"}`}:               {"label shard of calls_total"},
		{expr: `calls_total{kind!="nmaed"}`}:                {"value nmaed of kind"},
		{expr: `calls_total{kind=~"named|key"}`}:            {"value key of kind"},
		{expr: `sum by (shard) (calls_total)`}:              {"label shard"},
		{expr: `calls_total`, caption: "{{kin}}"}:           {"label kin"},
		{expr: `calls_total`, caption: "{{ $labels.kin }}"}: {"label kin"},
	} {
		assert.Equal(t, want, exported.lacks(q), q)
	}
}

// A catalog holds the values of each label of each metric.
type catalog map[string]labels

type labels map[string][]string

// These read only as much of PromQL as the files use. A word that they do not
// know is taken for a metric, and so fails the test.
var (
	selector = regexp.MustCompile(`([a-zA-Z_][\w:]*)(?:\{(.*?)\})?`)
	matcher  = regexp.MustCompile(`(\w+)\s*(=~|!~|!=|=)\s*"([^"]*)"`)
	grouping = regexp.MustCompile(`\b(?:by|without|on|ignoring)\s*\(([^)]*)\)`)
	syntax   = regexp.MustCompile(`\w+\s*\(|\b(?:and|or|unless|offset)\b|\$__\w+|\b\d[\w.]*`)
	shown    = regexp.MustCompile(`\{\{\s*(\w+)\s*\}\}|\$labels\.(\w+)`)
	word     = regexp.MustCompile(`\w+`)
)

func parseScrape(text string) catalog {
	c := catalog{}
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		series := selector.FindStringSubmatch(line)
		name := series[1]
		if c[name] == nil {
			// Prometheus adds these labels to every series.
			c[name] = labels{"job": nil, "instance": nil}
		}
		for _, m := range matcher.FindAllStringSubmatch(series[2], -1) {
			c[name][m[1]] = append(c[name][m[1]], m[3])
		}
	}
	return c
}

// lacks returns the metrics, labels and values that q uses and c does not have.
func (c catalog) lacks(q query) (missing []string) {
	inReach := labels{}
	for _, s := range selectors(q.expr) {
		name, has := s[1], c[s[1]]
		if has == nil {
			missing = append(missing, "metric "+name)
		}
		maps.Copy(inReach, has)
		for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
			label, isVariable := m[1], strings.HasPrefix(m[3], "$")
			values, ok := has[label]
			if !ok {
				missing = append(missing, "label "+label+" of "+name)
				continue
			}
			for value := range strings.SplitSeq(m[3], "|") {
				if !isVariable && value != "" && !slices.Contains(values, value) {
					missing = append(missing, "value "+value+" of "+label)
				}
			}
		}
	}
	used := groupedBy(q.expr)
	for _, m := range shown.FindAllStringSubmatch(q.caption, -1) {
		// In an alert's template, {{ end }} closes a block and names no label.
		if m[1] != "end" {
			used = append(used, m[1]+m[2])
		}
	}
	for _, label := range used {
		if _, ok := inReach[label]; !ok {
			missing = append(missing, "label "+label)
		}
	}
	return missing
}

// record adds the metric that r makes, which keeps the labels that r groups by.
func (c catalog) record(r rule) {
	source, kept := c[selectors(r.Expr)[0][1]], labels{}
	for _, label := range groupedBy(grouping.FindString(r.Expr)) {
		kept[label] = source[label]
	}
	c[r.Record] = kept
}

func selectors(expr string) [][]string {
	return selector.FindAllStringSubmatch(syntax.ReplaceAllString(grouping.ReplaceAllString(expr, " "), " "), -1)
}

func groupedBy(expr string) (names []string) {
	for _, m := range grouping.FindAllStringSubmatch(expr, -1) {
		names = append(names, word.FindAllString(m[1], -1)...)
	}
	return names
}
