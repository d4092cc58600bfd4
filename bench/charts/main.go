// Charts draws the pictures in docs from benchmark results.
//
//	charts [-overload] RESULTS DIRECTORY
package main

import (
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/perf/benchfmt"
	"golang.org/x/perf/benchmath"
)

// A panel compares the limiters in one case.
type panel struct {
	title string
	// benchmark is the benchmark's name, with %s for the limiter.
	benchmark string
	format    string
	scale     float64
}

// A chart has a bar in each panel for each limiter.
type chart struct {
	file     string
	limiters []string
	// ours is how many of the first limiters are this project's.
	ours int
	// labelWidth is the room for the limiters' names, in pixels.
	labelWidth int
	panels     []panel
}

var rateLimiters = []string{"tenantlimit", "go-limiter", "x-time-rate", "ulule", "throttled", "httprate"}

var benchCharts = []chart{
	{file: "accuracy.svg", limiters: rateLimiters, ours: 1, labelWidth: 90, panels: []panel{
		{"Fullest window, edge burst", "Accuracy/case=edge-burst/limiter=%s", "%.2f× the limit", 1},
		{"Fullest window, 10× flood", "Accuracy/case=10x-flood/limiter=%s", "%.2f× the limit", 1},
	}},
	{file: "store.svg", limiters: rateLimiters, ours: 1, labelWidth: 90, panels: []panel{
		{"Hot key, 1 CPU", "Store/case=hot/limiter=%s", "%.0f ns", 1e9},
		{"Hot key, 2 CPUs", "Store/case=hot/limiter=%s-2", "%.0f ns", 1e9},
		{"Refused key, 1 CPU", "Store/case=refused/limiter=%s", "%.0f ns", 1e9},
		{"Refused key, 2 CPUs", "Store/case=refused/limiter=%s-2", "%.0f ns", 1e9},
		{"10,000 keys, 1 CPU", "Store/case=10000-keys/limiter=%s", "%.0f ns", 1e9},
		{"10,000 keys, 2 CPUs", "Store/case=10000-keys/limiter=%s-2", "%.0f ns", 1e9},
		{"Limit of 100, 1 CPU", "Store/case=limit-100/limiter=%s", "%.0f ns", 1e9},
		{"Limit of 100, 2 CPUs", "Store/case=limit-100/limiter=%s-2", "%.0f ns", 1e9},
	}},
}

func overloadChart() chart {
	c := chart{
		file:     "overload.svg",
		limiters: []string{"tenantlimit", "tenantlimit-auto", "no-limiter", "apf-hand-1", "apf-hand-6", "gcl", "gcl-adaptive", "failsafe", "failsafe-adaptive"},
		ours:     2, labelWidth: 120,
	}
	for _, scenario := range []string{"Flood", "Backfill", "Many", "Squat", "Long"} {
		name := "/case=" + strings.ToLower(scenario) + "/limiter=%s"
		c.panels = append(c.panels,
			panel{scenario + ": quiet calls served", "Served" + name, "%.1f%%", 100},
			panel{scenario + ": their p99, against alone", "P99" + name, "%.2f×", 1})
	}
	c.panels = append(c.panels,
		panel{"Room, two-humped times: calls refused", "Refused/case=room-bimodal/limiter=%s", "%.1f%%", 100},
		panel{"Room, two-humped times: calls delayed", "Delayed/case=room-bimodal/limiter=%s", "%.1f%%", 100})
	return c
}

func main() {
	overload := flag.Bool("overload", false, "the results are those of bench/overload")
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: charts [-overload] RESULTS DIRECTORY")
	}
	results, err := read(flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}
	charts := benchCharts
	if *overload {
		charts = []chart{overloadChart()}
	}
	for _, c := range charts {
		svg, err := draw(c, results)
		if err == nil {
			err = os.WriteFile(filepath.Join(flag.Arg(1), c.file), []byte(svg), 0o644)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}

// read returns the first figure of each result, by benchmark.
func read(path string) (map[string][]float64, error) {
	results, files := map[string][]float64{}, benchfmt.Files{Paths: []string{path}}
	for files.Scan() {
		if r, ok := files.Result().(*benchfmt.Result); ok {
			results[r.Name.String()] = append(results[r.Name.String()], r.Values[0].Value)
		}
	}
	return results, files.Err()
}

func draw(c chart, results map[string][]float64) (string, error) {
	const row, longestBar = 20, 200
	width, height := c.labelWidth+longestBar+110, (len(c.limiters)+2)*row
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">`+"\n",
		2*width, (len(c.panels)+1)/2*height)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	for i, p := range c.panels {
		var medians []float64
		for _, limiter := range c.limiters {
			name := fmt.Sprintf(p.benchmark, limiter)
			if len(results[name]) == 0 {
				return "", fmt.Errorf("there is no result for %s", name)
			}
			sample := benchmath.NewSample(results[name], &benchmath.DefaultThresholds)
			medians = append(medians, p.scale*benchmath.AssumeNothing.Summary(sample, 0.95).Center)
		}
		x, y := i%2*width+10, i/2*height+20
		fmt.Fprintf(&svg, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", x, y, p.title)
		// The floor avoids a division by zero in a panel whose figures are all zero.
		largest := math.SmallestNonzeroFloat64
		for _, median := range medians {
			if !math.IsInf(median, 1) {
				largest = max(largest, median)
			}
		}
		for j, median := range medians {
			// An infinite latency means that no call was served.
			color, bar, label := "#afb8c1", longestBar, "none served"
			if !math.IsInf(median, 1) {
				bar, label = int(longestBar*median/largest), fmt.Sprintf(p.format, median)
			}
			y += row
			if j < c.ours {
				color = "#0969da"
			}
			fmt.Fprintf(&svg, `<text x="%d" y="%d">%s</text><rect x="%d" y="%d" width="%d" height="14" fill="%s"/><text x="%d" y="%[2]d">%[9]s</text>`+"\n",
				x, y, c.limiters[j], x+c.labelWidth, y-12, bar, color, x+c.labelWidth+bar+6, label)
		}
	}
	return svg.String() + "</svg>\n", nil
}
