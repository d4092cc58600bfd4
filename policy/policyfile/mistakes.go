package policyfile

import (
	"errors"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/policy"
)

// A decoder turns YAML nodes into a Config, and goes on past mistakes so as to
// report many at once.
type decoder struct {
	root *yaml.Node
	// index remembers the entries of mappings, by key.
	index map[*yaml.Node]map[string]field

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
	// inTenants is set while the tenants are being read.
	inTenants bool
	// limitedFlags holds each "unlimited: false" with no limit beside it, by its
	// mapping, and limited is the budget that it is read as.
	limitedFlags map[*yaml.Node]field
	limited      policy.Budget
}

func newDecoder() *decoder {
	return &decoder{
		index: map[*yaml.Node]map[string]field{}, mistakes: findings{}, warnings: findings{},
		unreadable: map[*yaml.Node]bool{}, limitedFlags: map[*yaml.Node]field{},
	}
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
func (d *decoder) markUnreadable(f field) { d.unreadable[f.value] = true }

// fieldErrors returns the mistakes that validation finds in c.
func fieldErrors(c policy.Config) (all []*policy.FieldError) {
	if joined, ok := c.Validate().(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			e, _ := errors.AsType[*policy.FieldError](err)
			all = append(all, e)
		}
	}
	return all
}

// locate gives each of validation's mistakes its line.
func (d *decoder) locate(mistakes []*policy.FieldError) {
	d.incomplete = len(mistakes) >= maxFindings
	for _, e := range mistakes {
		if d.plansUnread && len(e.Path) == 3 && e.Path[0] == "tenants" && e.Path[2] == "plan" {
			continue
		}
		at := d.find(e.Path)
		if !d.unreadable[at.value] {
			d.add(at.line, e.Error())
		}
	}
}

// find follows path from the root, as far as the file spells it out.
func (d *decoder) find(path []string) field {
	at := field{value: d.root, line: d.root.Line}
	for _, step := range path {
		next, ok := d.child(at.value, step)
		if !ok {
			break
		}
		at = next
	}
	return at
}

func (d *decoder) child(n *yaml.Node, step string) (f field, ok bool) {
	if n.Kind == yaml.SequenceNode {
		i, err := strconv.Atoi(step)
		if err != nil || i < 0 || i >= len(n.Content) {
			return field{}, false
		}
		return field{step, n.Content[i].Line, follow(n.Content[i])}, true
	}
	if d.index[n] == nil {
		d.index[n] = map[string]field{}
		for _, entry := range newDecoder().mapping(field{value: n}) {
			d.index[n][entry.name] = entry
		}
	}
	f, ok = d.index[n][step]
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
