// Charts draws the pictures in docs/performance.md from benchmark results.
//
//	charts RESULTS DIRECTORY
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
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

var charts = map[string][]panel{
	"accuracy.svg": {
		{"Fullest window, edge burst", "Accuracy/case=edge-burst/limiter=%s", "%.2f× the limit", 1},
		{"Fullest window, 10× flood", "Accuracy/case=10x-flood/limiter=%s", "%.2f× the limit", 1},
	},
	"store.svg": {
		{"Hot key, 1 CPU", "Store/case=hot/limiter=%s", "%.0f ns", 1e9},
		{"Hot key, 2 CPUs", "Store/case=hot/limiter=%s-2", "%.0f ns", 1e9},
		{"Refused key, 1 CPU", "Store/case=refused/limiter=%s", "%.0f ns", 1e9},
		{"Refused key, 2 CPUs", "Store/case=refused/limiter=%s-2", "%.0f ns", 1e9},
		{"10,000 keys, 1 CPU", "Store/case=10000-keys/limiter=%s", "%.0f ns", 1e9},
		{"10,000 keys, 2 CPUs", "Store/case=10000-keys/limiter=%s-2", "%.0f ns", 1e9},
		{"Limit of 100, 1 CPU", "Store/case=limit-100/limiter=%s", "%.0f ns", 1e9},
		{"Limit of 100, 2 CPUs", "Store/case=limit-100/limiter=%s-2", "%.0f ns", 1e9},
	},
}

var limiters = []string{"tenantlimit", "go-limiter", "x-time-rate", "ulule", "throttled", "httprate"}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: charts RESULTS DIRECTORY")
	}
	results, err := read(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	for name, panels := range charts {
		svg, err := draw(panels, results)
		if err == nil {
			err = os.WriteFile(filepath.Join(os.Args[2], name), []byte(svg), 0o644)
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

func draw(panels []panel, results map[string][]float64) (string, error) {
	const width, height, row, labels, longestBar = 400, 160, 20, 90, 200
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">`+"\n",
		2*width, (len(panels)+1)/2*height)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	for i, p := range panels {
		var medians []float64
		for _, limiter := range limiters {
			name := fmt.Sprintf(p.benchmark, limiter)
			if len(results[name]) == 0 {
				return "", fmt.Errorf("there is no result for %s", name)
			}
			sample := benchmath.NewSample(results[name], &benchmath.DefaultThresholds)
			medians = append(medians, p.scale*benchmath.AssumeNothing.Summary(sample, 0.95).Center)
		}
		x, y := i%2*width+10, i/2*height+20
		fmt.Fprintf(&svg, `<text x="%d" y="%d" font-weight="bold">%s</text>`+"\n", x, y, p.title)
		for j, median := range medians {
			color, bar := "#afb8c1", int(longestBar*median/slices.Max(medians))
			y += row
			if j == 0 {
				color = "#0969da"
			}
			fmt.Fprintf(&svg, `<text x="%d" y="%d">%s</text><rect x="%d" y="%d" width="%d" height="14" fill="%s"/><text x="%d" y="%[2]d">%[9]s</text>`+"\n",
				x, y, limiters[j], x+labels, y-12, bar, color, x+labels+bar+6, fmt.Sprintf(p.format, median))
		}
	}
	return svg.String() + "</svg>\n", nil
}
