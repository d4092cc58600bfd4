package policyfile

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// maxFindings bounds the mistakes that are gathered, and likewise the warnings.
const maxFindings = 1000

// A finding is a mistake or a warning.
type finding struct {
	line  int
	cause string
}

// findings is a set, because an alias repeats what is found in its anchor.
type findings map[finding]bool

func (fs findings) add(line int, cause string) {
	if !fs.full() {
		fs[finding{max(line, 1), cause}] = true
	}
}

func (fs findings) full() bool { return len(fs) >= maxFindings }

// lines returns the findings in the order of the file.
func (fs findings) lines(name, prefix string) []string {
	sorted := slices.SortedFunc(maps.Keys(fs), func(a, b finding) int {
		return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.cause, b.cause))
	})
	var lines []string
	for _, f := range sorted {
		lines = append(lines, fmt.Sprintf("%s:%d: %s%s", name, f.line, prefix, f.cause))
	}
	return lines
}
