package policyfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/policy"
)

// maxMistakes bounds the length of an error.
const maxMistakes = 1000

// A decoder turns YAML nodes into a Config, and goes on past mistakes so as to
// report them all.
type decoder struct {
	mistakes []mistake
	// unreadable holds the values already reported, and the mappings that may be
	// incomplete because of them. Validation would only report them again, in
	// worse words.
	unreadable map[*yaml.Node]bool
	// plansUnread is set if a mistake may have hidden all the plans, in which case
	// the tenants that name one are not to blame.
	plansUnread  bool
	limitedFlags []limitedFlag
}

type mistake struct {
	line  int
	cause string
}

func (d *decoder) add(line int, cause string) {
	d.mistakes = append(d.mistakes, mistake{max(line, 1), cause})
}

// reject reports a field's value.
func (d *decoder) reject(f field, cause string) {
	d.markUnreadable(f)
	d.add(f.line, (&policy.FieldError{Path: []string{f.name}, Reason: cause}).Error())
}

// markUnreadable suppresses validation errors about f, but not about its entries.
func (d *decoder) markUnreadable(f field) {
	if d.unreadable == nil {
		d.unreadable = map[*yaml.Node]bool{}
	}
	d.unreadable[f.value] = true
}

// locate gives each of Config.Validate's errors its line.
func (d *decoder) locate(root *yaml.Node, err error) {
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return
	}
	index := nodeIndex{}
	for _, err := range joined.Unwrap() {
		e, _ := errors.AsType[*policy.FieldError](err)
		if d.plansUnread && len(e.Path) == 3 && e.Path[0] == "tenants" && e.Path[2] == "plan" {
			continue
		}
		at := field{value: root, line: root.Line}
		for _, step := range e.Path {
			next, ok := index.children(at.value)[step]
			if !ok {
				break
			}
			at = next
		}
		if !d.unreadable[at.value] {
			d.add(at.line, e.Error())
		}
	}
}

// A nodeIndex remembers the children of nodes, by key or position.
type nodeIndex map[*yaml.Node]map[string]field

func (x nodeIndex) children(n *yaml.Node) map[string]field {
	if x[n] == nil {
		x[n] = map[string]field{}
		var silent decoder
		for _, f := range silent.mapping(field{value: n}) {
			x[n][f.name] = f
		}
		for i, f := range silent.list(field{value: n}) {
			x[n][strconv.Itoa(i)] = f
		}
	}
	return x[n]
}

func (d *decoder) err(name string) error {
	if len(d.mistakes) == 0 {
		return nil
	}
	slices.SortFunc(d.mistakes, func(a, b mistake) int {
		return cmp.Or(cmp.Compare(a.line, b.line), cmp.Compare(a.cause, b.cause))
	})
	// An alias repeats its anchor's mistakes.
	mistakes := slices.Compact(d.mistakes)
	var lines []string
	for _, m := range mistakes[:min(len(mistakes), maxMistakes)] {
		lines = append(lines, fmt.Sprintf("%s:%d: %s", name, m.line, m.cause))
	}
	if more := len(mistakes) - maxMistakes; more > 0 {
		lines = append(lines, fmt.Sprintf("%s: and %d more mistakes", name, more))
	}
	return errors.New(strings.Join(lines, "\n"))
}
