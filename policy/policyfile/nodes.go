package policyfile

import (
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/internal/duration"
)

// A field is an entry of a mapping or an item of a list, with aliases followed.
type field struct {
	// name is the key as typed, so that the tenant 007 is not the number 7.
	name  string
	line  int
	value *yaml.Node
}

func follow(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// mapping returns f's entries. As YAML has it, those merged in with << yield to
// the mapping's own, and to earlier merges.
func (d *decoder) mapping(f field) []field {
	size := len(f.value.Content) / 2
	return d.appendEntries(make([]field, 0, size), f, make(map[string]bool, size))
}

// appendEntries appends the entries of f whose names are not taken, and then those of
// the mappings that f merges in. All share one list, so an entry is handled once
// however deeply the merges are nested.
func (d *decoder) appendEntries(entries []field, f field, taken map[string]bool) []field {
	if !d.expect(f, yaml.MappingNode, "must be a mapping of keys to values") {
		return entries
	}
	content := f.value.Content
	lines := make(map[string]int, len(content)/2)
	var sources []field
	for i := 0; i+1 < len(content) && !d.mistakes.full(); i += 2 {
		key := follow(content[i])
		entry := field{key.Value, content[i].Line, follow(content[i+1])}
		d.warnOfNull(entry, key)
		d.warnOfTag(entry, key)
		d.warnOfTag(entry, entry.value)
		switch first, repeated := lines[entry.name]; {
		case key.Kind != yaml.ScalarNode:
			d.add(entry.line, "a key must be text: quote it if it starts with a bracket")
		case key.ShortTag() == "!!merge":
			sources = append(sources, d.oneOrList(entry)...)
		case repeated:
			d.reject(entry, fmt.Sprintf("is repeated: it is also on line %d", first))
		default:
			lines[entry.name] = entry.line
			if !taken[entry.name] {
				taken[entry.name] = true
				entries = append(entries, entry)
			}
		}
	}
	for _, source := range sources {
		entries = d.appendEntries(entries, source, taken)
	}
	return entries
}

func (d *decoder) list(f field) []field {
	if !d.expect(f, yaml.SequenceNode, "must be a list, such as [a, b]") || d.mistakes.full() {
		return nil
	}
	items := make([]field, len(f.value.Content))
	for i, item := range f.value.Content {
		items[i] = field{f.name, item.Line, follow(item)}
		d.warnOfTag(items[i], items[i].value)
	}
	return items
}

func (d *decoder) oneOrList(f field) []field {
	if f.value.Kind == yaml.SequenceNode || isNull(f.value) {
		return d.list(f)
	}
	return []field{f}
}

// expect lets a collection be left blank, as when its items are commented out.
func (d *decoder) expect(f field, kind yaml.Kind, cause string) bool {
	if f.value.Kind != kind && !isNull(f.value) {
		d.reject(f, cause)
	}
	return f.value.Kind == kind
}

func (d *decoder) text(f field) (s string, ok bool) {
	switch {
	case f.value.Kind != yaml.ScalarNode:
		d.reject(f, "must be a single value")
	case f.value.Value == "":
		d.reject(f, "has no value")
	default:
		d.warnOfNull(f, f.value)
		return f.value.Value, true
	}
	return "", false
}

func (d *decoder) texts(f field) []string {
	items := d.oneOrList(f)
	all := slices.Grow([]string(nil), len(items))
	for _, item := range items {
		s, _ := d.text(item)
		all = append(all, s)
	}
	return all
}

// invalid stands in for a number or duration that could not be read. It is out
// of every range, so validation draws no conclusions from it.
const invalid = -2

// invalidPlan does the same for a plan's name. YAML text is never this.
const invalidPlan = "\xff"

// Other spellings mean different things to different readers: 010 is eight in
// YAML 1.1, and 1.000 is a thousand in much of the world.
var wholeNumber = regexp.MustCompile(`^[-+]?(0|[1-9][0-9]*(_[0-9]+)*)$`)

// Helm and other tools that hold numbers as floats write a million as 1e+06. The
// lengths are bounded so that expanding a number is cheap.
var exponentNumber = regexp.MustCompile(`^[-+]?(0|[1-9][0-9]{0,29})(\.[0-9]{1,30})?[eE][-+]?[0-9]{1,3}$`)

// expandExponent returns s in plain digits, if it is a whole number with an
// exponent. It is exact, where a float would round a small fraction away.
func expandExponent(s string) string {
	if !exponentNumber.MatchString(s) {
		return s
	}
	if n, ok := new(big.Rat).SetString(s); ok && n.IsInt() {
		return n.Num().String()
	}
	return s
}

func (d *decoder) number(f field) int64 {
	s, ok := d.text(f)
	if !ok {
		return invalid
	}
	digits := expandExponent(s)
	if !wholeNumber.MatchString(digits) {
		d.reject(f, fmt.Sprintf("%.40q is not a whole number: write it like 6000 or 6_000, with no leading zero", s))
		return invalid
	}
	n, err := strconv.ParseInt(strings.ReplaceAll(digits, "_", ""), 10, 64)
	if err != nil {
		d.reject(f, fmt.Sprintf("%.40s is out of range: numbers run up to 10^12", s))
		return invalid
	}
	return n
}

func (d *decoder) duration(f field) time.Duration {
	s, ok := d.text(f)
	if !ok {
		return invalid
	}
	length, err := duration.Parse(s)
	if err != nil {
		d.reject(f, err.Error())
		return invalid
	}
	return length
}

func (d *decoder) boolean(f field) bool {
	s, ok := d.text(f)
	switch strings.ToLower(s) {
	case "true", "yes", "on":
		return true
	case "false", "no", "off":
	default:
		if ok {
			d.reject(f, fmt.Sprintf("%.40q must be true or false", s))
		}
	}
	return false
}
