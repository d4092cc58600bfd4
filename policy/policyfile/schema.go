package policyfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/policy"
)

// This file is the format: which key sets which field. What the values may be
// is for policy.Config.Validate to say.

// A key is one that a mapping may have, with what reads its value.
type key struct {
	name string
	read func(field)
}

func (k key) is(name string) bool {
	if k.name == budgetKeys {
		return slices.Contains(eachBudgetKey, name)
	}
	return k.name == name
}

func into[T any](value *T, read func(field) T) func(field) {
	return func(f field) { *value = read(f) }
}

// optional is into for a value whose absence is not the same as zero.
func optional[T any](value **T, read func(field) T) func(field) {
	return func(f field) { *value = new(read(f)) }
}

func (d *decoder) config(root *yaml.Node) (c policy.Config) {
	d.read(field{"policy", root.Line, root}, []key{
		{"version", d.version},
		{"default", into(&c.Default, d.policy)},
		{"anonymous", into(&c.Anonymous, d.policy)},
		{"plans", func(f field) {
			c.Plans = byName(d, f, d.policy)
			d.plansUnread = d.unreadable[f.value]
		}},
		{"tenants", into(&c.Tenants, d.tenants)},
		{"costs", func(f field) { c.Costs = byName(d, f, d.number) }},
		{"exempt", into(&c.Exempt, d.texts)},
		{"capacity", into(&c.Capacity, d.capacity)},
		{"refusals", into(&c.Refusals, d.refusals)},
	})
	d.plansUnread = d.plansUnread || c.Plans == nil && d.unreadable[root]
	return c
}

func (d *decoder) policy(of field) (p policy.Policy) {
	b := budget{decoder: d, in: of}
	d.read(of, []key{
		{"plan", into(&p.Plan, d.plan)},
		{budgetKeys, b.set},
		{"rules", into(&p.Rules, d.rules)},
		{"concurrency", into(&p.Concurrency, d.concurrency)},
		{"messages", into(&p.Messages, d.messages)},
		{"weight", into(&p.Weight, d.positive)},
		{"zone", into(&p.Zone, d.name)},
		{"anchor", into(&p.Anchor, d.name)},
		{"shadow", optional(&p.Shadow, d.boolean)},
	})
	p.Budget = b.finish()
	return p
}

func (d *decoder) rule(of field) (r policy.Rule) {
	b := budget{decoder: d, in: of}
	d.read(of, []key{
		{"name", func(f field) { r.Name, _ = d.text(f) }},
		{"methods", into(&r.Methods, d.methods)},
		{"per", func(f field) { r.Per = policy.Split(d.word(f)) }},
		{"key", into(&r.Key, d.name)},
		{"unit", into(&r.Unit, d.name)},
		{"reserve", into(&r.Reserve, d.positive)},
		{budgetKeys, b.set},
		{"concurrency", into(&r.Concurrency, d.concurrency)},
		{"fleet", optional(&r.Fleet, d.boolean)},
		{"standalone", optional(&r.Standalone, d.boolean)},
		{"shadow", optional(&r.Shadow, d.boolean)},
		{"disabled", optional(&r.Disabled, b.waiver)},
	})
	r.Budget = b.finish()
	return r
}

func (d *decoder) messages(of field) (m policy.Messages) {
	b := budget{decoder: d, in: of}
	d.read(of, []key{
		{budgetKeys, b.set},
		{"refuse", optional(&m.Refuse, d.boolean)},
	})
	m.Budget = b.finish()
	return m
}

func (d *decoder) capacity(of field) (c policy.Capacity) {
	d.read(of, []key{
		{"concurrency", into(&c.Concurrency, d.places)},
		{"max", into(&c.Max, d.positive)},
		{"wait", optional(&c.Wait, d.duration)},
		{"streams", into(&c.Streams, d.texts)},
		{"except", into(&c.Except, d.texts)},
		{"shadow", into(&c.Shadow, d.boolean)},
		{"pools", into(&c.Pools, d.pools)},
	})
	return c
}

func (d *decoder) pools(of field) (pools []policy.Pool) {
	for _, item := range d.list(of) {
		pools = append(pools, d.pool(item))
	}
	return pools
}

func (d *decoder) pool(of field) (p policy.Pool) {
	d.read(of, []key{
		{"name", func(f field) { p.Name, _ = d.text(f) }},
		{"methods", into(&p.Methods, d.texts)},
		{"concurrency", into(&p.Concurrency, d.places)},
		{"max", into(&p.Max, d.positive)},
		{"wait", optional(&p.Wait, d.duration)},
		{"streams", into(&p.Streams, d.replacingTexts)},
		{"except", into(&p.Except, d.replacingTexts)},
		{"shadow", optional(&p.Shadow, d.boolean)},
	})
	return p
}

// replacingTexts reads a list that replaces an inherited one. Written as [], it is empty but not nil.
func (d *decoder) replacingTexts(f field) []string {
	texts := d.texts(f)
	if texts == nil && f.value.Kind == yaml.SequenceNode {
		return []string{}
	}
	return texts
}

func (d *decoder) refusals(of field) (r policy.Refusals) {
	d.read(of, []key{
		{"hold", into(&r.Hold, d.duration)},
		{"shared", into(&r.Shared, d.number)},
	})
	return r
}

// read gives each entry of a mapping to its key, starting with unlimited.
func (d *decoder) read(of field, keys []key) {
	entries := d.mapping(of)
	if i := slices.IndexFunc(entries, func(f field) bool { return f.name == "unlimited" }); i > 0 {
		entries[0], entries[i] = entries[i], entries[0]
	}
	for _, f := range entries {
		if i := slices.IndexFunc(keys, func(k key) bool { return k.is(f.name) }); i >= 0 {
			keys[i].read(f)
		} else {
			d.unknown(of, f, keys)
		}
	}
}

func byName[T policy.Policy | int64](d *decoder, of field, read func(field) T) map[string]T {
	entries := d.mapping(of)
	values := make(map[string]T, len(entries))
	for _, f := range entries {
		values[f.name] = read(f)
	}
	return values
}

func (d *decoder) tenants(of field) map[string]policy.Policy {
	d.inTenants = true
	defer func() { d.inTenants = false }()
	return byName(d, of, d.policy)
}

func (d *decoder) rules(of field) (rules []policy.Rule) {
	for _, item := range d.list(of) {
		rules = append(rules, d.rule(item))
	}
	return rules
}

func (d *decoder) version(f field) {
	if v := d.number(f); v != 1 && v != invalid {
		d.reject(f, "must be 1, the only version that this release reads")
	}
}

func (d *decoder) plan(f field) string {
	name, _ := d.text(f)
	return cmp.Or(name, invalidPlan)
}

func (d *decoder) methods(f field) []string {
	methods := d.texts(f)
	if len(methods) == 0 {
		d.reject(f, "is empty: list some, or leave the key out to match every method")
	}
	return methods
}

// word reads one of a few fixed words, in any case.
func (d *decoder) word(f field) string {
	word, _ := d.text(f)
	return strings.ToLower(word)
}

func (d *decoder) places(f field) int64 {
	if strings.EqualFold(f.value.Value, "auto") {
		return policy.Auto
	}
	if first, _ := utf8.DecodeRuneInString(f.value.Value); unicode.IsLetter(first) {
		d.reject(f, fmt.Sprintf("%.40q must be a number or auto", f.value.Value))
		return invalid
	}
	return d.positive(f)
}

// name reads a name or a date. One that cannot be read is still there,
// so that nothing else is blamed for its absence.
func (d *decoder) name(f field) string {
	name, _ := d.text(f)
	return cmp.Or(name, "unreadable")
}

// positive reads a number for which a Config takes zero or less to mean something else.
func (d *decoder) positive(f field) int64 {
	n := d.number(f)
	if n < 1 && !d.unreadable[f.value] {
		d.reject(f, "must be at least 1")
		return invalid
	}
	return n
}

func (d *decoder) limit(f field) int64 {
	if strings.EqualFold(f.value.Value, "unlimited") {
		d.reject(f, `must be a number: for no limit, write "unlimited: true" in its place`)
		return invalid
	}
	return d.number(f)
}

func (d *decoder) concurrency(f field) int64 {
	if strings.EqualFold(f.value.Value, "unlimited") {
		return policy.NoCap
	}
	n := d.number(f)
	if n < 1 && !d.unreadable[f.value] {
		d.reject(f, "must be at least 1, or unlimited: to block calls, set limit to 0")
		return invalid
	}
	return n
}

// unknown reports a key of the mapping in. It may be a misspelling of one that
// the mapping needs.
func (d *decoder) unknown(in, f field, keys []key) {
	d.markUnreadable(in)
	switch {
	case strings.Contains(f.name, ":"):
		d.reject(f, "unknown key: put a plain space after the colon")
	// YAML reads {limit: 6,000} as a limit of 6 and a key named 000.
	case len(f.name) == 3 && strings.Trim(f.name, "0123456789") == "" && isNull(f.value):
		d.reject(f, "unknown key: a comma ends a value, so write numbers like 6000 or 6_000")
	default:
		var list strings.Builder
		for _, k := range keys {
			// A plan is read on any layer, so that validation can say that only a tenant has one.
			if k.name != "plan" || d.inTenants {
				list.WriteString(", " + k.name)
			}
		}
		known := strings.TrimPrefix(list.String(), ", ")
		if last := strings.LastIndex(known, ","); last >= 0 {
			known = known[:last] + " or" + known[last+1:]
		}
		d.reject(f, "unknown key: use "+known)
	}
}
