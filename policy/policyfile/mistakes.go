package policyfile

import (
	"errors"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/internal/review"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A decoder turns YAML nodes into a Config, and goes on past mistakes so as to
// report many at once.
type decoder struct {
	mistakes, warnings findings
	// incomplete is set if validation stopped at its own bound on mistakes.
	incomplete bool
	// unreadable holds the values already reported, and the mappings that may be
	// incomplete because of them. Validation would only report them again, in
	// worse words.
	unreadable map[*yaml.Node]bool
	// plansUnread is set if a mistake may have hidden all the plans, in which case
	// the tenants that name one are not to blame.
	plansUnread bool
	// layer is the one being read.
	layer        review.Layer
	limitedFlags []limitedFlag
}

func (d *decoder) add(line int, cause string) { d.mistakes.add(line, cause) }

// reject reports a field's value.
func (d *decoder) reject(f field, cause string) {
	if d.mistakes.full() {
		return
	}
	d.markUnreadable(f)
	d.add(f.line, describe(cause, f.name))
}

func describe(cause string, path ...string) string {
	return (&policy.FieldError{Path: path, Reason: cause}).Error()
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
	if !ok || d.mistakes.full() {
		return
	}
	d.incomplete = len(joined.Unwrap()) >= maxFindings
	index := nodeIndex{}
	for _, err := range joined.Unwrap() {
		e, _ := errors.AsType[*policy.FieldError](err)
		if d.plansUnread && len(e.Path) == 3 && e.Path[0] == "tenants" && e.Path[2] == "plan" {
			continue
		}
		at := index.find(root, e.Path)
		if !d.unreadable[at.value] {
			d.add(at.line, e.Error())
		}
	}
}

// A nodeIndex remembers the entries of mappings, by key.
type nodeIndex map[*yaml.Node]map[string]field

// find follows path from root, as far as the file spells it out.
func (x nodeIndex) find(root *yaml.Node, path []string) field {
	at := field{value: root, line: root.Line}
	for _, step := range path {
		next, ok := x.child(at.value, step)
		if !ok {
			break
		}
		at = next
	}
	return at
}

func (x nodeIndex) child(n *yaml.Node, step string) (f field, ok bool) {
	if n.Kind == yaml.SequenceNode {
		i, err := strconv.Atoi(step)
		if err != nil || i < 0 || i >= len(n.Content) {
			return field{}, false
		}
		return field{step, n.Content[i].Line, follow(n.Content[i])}, true
	}
	if x[n] == nil {
		var silent decoder
		x[n] = map[string]field{}
		for _, entry := range silent.mapping(field{value: n}) {
			x[n][entry.name] = entry
		}
	}
	f, ok = x[n][step]
	return f, ok
}

func (d *decoder) err(name string) error {
	if len(d.mistakes) == 0 {
		return nil
	}
	lines := d.mistakes.lines(name, "")
	if d.incomplete || d.mistakes.full() {
		lines = append(lines, name+": there may be more mistakes: checking stops at 1,000")
	}
	return errors.New(strings.Join(lines, "\n"))
}
