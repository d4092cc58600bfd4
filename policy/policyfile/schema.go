package policyfile

import (
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/policy"
)

// This file is the format: which key sets which field. What the values may be
// is for policy.Config.Validate to say.

func (d *decoder) config(root *yaml.Node) (c policy.Config) {
	file := field{"policy", root.Line, root}
	for _, f := range d.mapping(file) {
		switch f.name {
		case "version":
			if v := d.number(f); v != 1 && v != invalid {
				d.reject(f, "must be 1, the only version that this release reads")
			}
		case "default":
			c.Default = d.layer(f)
		case "anonymous":
			c.Anonymous = d.layer(f)
		case "plans":
			c.Plans = byName(d, f, d.layer)
			d.plansUnread = d.unreadable[f.value]
		case "tenants":
			c.Tenants = byName(d, f, d.tenant)
		case "costs":
			c.Costs = byName(d, f, d.number)
		case "exempt":
			c.Exempt = d.texts(f)
		case "capacity":
			c.Capacity = d.capacity(f)
		default:
			d.unknown(file, f, "version, default, anonymous, plans, tenants, costs, exempt or capacity")
		}
	}
	d.plansUnread = d.plansUnread || c.Plans == nil && d.unreadable[root]
	d.checkLimitedFlags(c)
	return c
}

func byName[T policy.Policy | int64](d *decoder, of field, read func(field) T) map[string]T {
	entries := d.mapping(of)
	values := make(map[string]T, len(entries))
	for _, f := range entries {
		values[f.name] = read(f)
	}
	return values
}

const layerKeys = "limit, window, burst, algorithm, unlimited, rules, concurrency, messages, weight or shadow"

// layer reads the default, anonymous or a plan.
func (d *decoder) layer(of field) policy.Policy { return d.policy(of, layerKeys) }

func (d *decoder) tenant(of field) policy.Policy { return d.policy(of, "plan, "+layerKeys) }

func (d *decoder) policy(of field, known string) (p policy.Policy) {
	var unlimited field
	p.Budget, unlimited = d.budget(of, func(f field) {
		switch f.name {
		case "plan":
			if name, ok := d.text(f); ok {
				p.Plan = name
			} else {
				p.Plan = invalidPlan
			}
		case "rules":
			for _, item := range d.list(f) {
				p.Rules = append(p.Rules, d.rule(item, &p))
			}
		case "concurrency":
			p.Concurrency = d.concurrency(f)
		case "messages":
			p.Messages = d.messages(f, &p)
		case "weight":
			p.Weight = d.positive(f)
		case "shadow":
			p.Shadow = new(d.boolean(f))
		default:
			d.unknown(of, f, known)
		}
	})
	d.noteLimitedFlag(p.Budget, limitedFlag{flag: unlimited, in: of, owner: &p, budget: mainBudget})
	return p
}

func (d *decoder) rule(of field, owner *policy.Policy) (r policy.Rule) {
	var unlimited field
	r.Budget, unlimited = d.budget(of, func(f field) {
		switch f.name {
		case "name":
			r.Name, _ = d.text(f)
		case "methods":
			r.Methods = d.texts(f)
			if len(r.Methods) == 0 {
				d.reject(f, "is empty: list some, or leave the key out to match every method")
			}
		case "per":
			per, _ := d.text(f)
			r.Per = policy.Split(strings.ToLower(per))
		case "key":
			r.Key = d.name(f)
		case "unit":
			r.Unit = d.name(f)
		case "reserve":
			r.Reserve = d.positive(f)
		case "standalone":
			r.Standalone = new(d.boolean(f))
		case "shadow":
			r.Shadow = new(d.boolean(f))
		case "disabled":
			r.Disabled = new(d.boolean(f))
			if d.unreadable[f.value] {
				d.markUnreadable(of)
			}
		default:
			d.unknown(of, f, "name, methods, per, key, unit, reserve, limit, window, burst, algorithm, unlimited, standalone, shadow or disabled")
		}
	})
	d.noteLimitedFlag(r.Budget, limitedFlag{flag: unlimited, in: of, owner: owner, budget: ruleBudget(r.Name)})
	return r
}

func (d *decoder) messages(of field, owner *policy.Policy) (m policy.Messages) {
	var unlimited field
	m.Budget, unlimited = d.budget(of, func(f field) {
		if f.name == "refuse" {
			m.Refuse = new(d.boolean(f))
		} else {
			d.unknown(of, f, "limit, window, burst, algorithm, unlimited or refuse")
		}
	})
	d.noteLimitedFlag(m.Budget, limitedFlag{flag: unlimited, in: of, owner: owner, budget: messagesBudget, optional: true})
	return m
}

func (d *decoder) capacity(of field) (c policy.Capacity) {
	for _, f := range d.mapping(of) {
		switch f.name {
		case "concurrency":
			c.Concurrency = policy.Auto
			if !strings.EqualFold(f.value.Value, "auto") {
				c.Concurrency = d.positive(f)
			}
		case "max":
			c.Max = d.positive(f)
		case "wait":
			c.Wait = new(d.duration(f))
		case "streams":
			c.Streams = d.texts(f)
		case "except":
			c.Except = d.texts(f)
		case "shadow":
			c.Shadow = d.boolean(f)
		default:
			d.unknown(of, f, "concurrency, max, wait, streams, except or shadow")
		}
	}
	return c
}

// name reads the name of a key or a unit. One that cannot be read is still there,
// so that nothing else is blamed for its absence.
func (d *decoder) name(f field) string {
	name, ok := d.text(f)
	if !ok {
		return "unreadable"
	}
	return name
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
	}
	return n
}

// budget reads the budget's keys in a mapping, and gives the others to rest.
func (d *decoder) budget(of field, rest func(field)) (b policy.Budget, unlimited field) {
	fields := d.mapping(of)
	for _, f := range fields {
		if f.name == "unlimited" {
			unlimited = f
			if d.boolean(f) {
				b = policy.Unlimited()
			} else if d.unreadable[f.value] {
				d.markUnreadable(of)
			}
		}
	}
	for _, f := range fields {
		switch f.name {
		case "unlimited":
		case "limit":
			b = b.WithLimit(d.limit(f))
		case "window":
			b = b.WithWindow(d.duration(f))
		case "burst":
			b = b.WithBurst(d.number(f))
		case "algorithm":
			algorithm, _ := d.text(f)
			b = b.WithAlgorithm(policy.Algorithm(strings.ToLower(algorithm)))
		default:
			rest(f)
		}
	}
	return b, unlimited
}

// unknown reports a key of the mapping in. It may be a misspelling of one that
// the mapping needs.
func (d *decoder) unknown(in, f field, known string) {
	d.markUnreadable(in)
	switch {
	case strings.Contains(f.name, ":"):
		d.reject(f, "unknown key: put a plain space after the colon")
	// YAML reads {limit: 6,000} as a limit of 6 and a key named 000.
	case len(f.name) == 3 && strings.Trim(f.name, "0123456789") == "" && isNull(f.value):
		d.reject(f, "unknown key: a comma ends a value, so write numbers like 6000 or 6_000")
	default:
		d.reject(f, "unknown key: use "+known)
	}
}
