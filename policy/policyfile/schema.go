package policyfile

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/policy"
)

// This file is the format: which key sets which field. What the values may be
// is for policy.Config.Validate to say.

func (d *decoder) config(root *yaml.Node) (c policy.Config) {
	for _, f := range d.mapping(field{"policy", root.Line, root}) {
		switch f.name {
		case "version":
			if v := d.number(f); v != 1 && v != invalid {
				d.reject(f, "must be 1, the only version that this release reads")
			}
		case "default":
			c.Default = d.policy(f)
		case "anonymous":
			c.Anonymous = d.policy(f)
		case "plans":
			c.Plans = byName(d, f, d.policy)
		case "tenants":
			c.Tenants = byName(d, f, d.policy)
		case "costs":
			c.Costs = byName(d, f, d.number)
		case "exempt":
			c.Exempt = d.texts(f)
		default:
			d.unknown(f, "version, default, anonymous, plans, tenants, costs or exempt")
		}
	}
	for f, plan := range d.notUnlimited {
		if cmp.Or(c.Plans[plan].Budget, c.Default.Budget).IsUnlimited() {
			d.reject(f, "is false, but there is no limit to inherit: give a limit and window")
		}
	}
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

func (d *decoder) policy(of field) (p policy.Policy) {
	var unlimited field
	p.Budget, unlimited = d.budget(of, func(f field) {
		switch f.name {
		case "plan":
			p.Plan, _ = d.text(f)
		case "rules":
			for _, item := range d.list(f) {
				p.Rules = append(p.Rules, d.rule(item))
			}
		case "concurrency":
			p.Concurrency = d.concurrency(f)
		case "messages":
			p.Messages = d.messages(f)
		case "shadow":
			p.Shadow = new(d.boolean(f))
		default:
			d.unknown(f, "plan, limit, window, burst, algorithm, unlimited, rules, concurrency, messages or shadow")
		}
	})
	if unlimited.value != nil && p.Budget == (policy.Budget{}) {
		d.notUnlimited[unlimited] = p.Plan
	}
	return p
}

func (d *decoder) rule(of field) (r policy.Rule) {
	r.Budget, _ = d.budget(of, func(f field) {
		switch f.name {
		case "name":
			r.Name, _ = d.text(f)
		case "methods":
			if r.Methods = d.texts(f); len(r.Methods) == 0 {
				d.reject(f, "is empty: list some, or leave the key out to match every method")
			}
		case "per":
			per, _ := d.text(f)
			r.Per = policy.Split(strings.ToLower(per))
		case "standalone":
			r.Standalone = new(d.boolean(f))
		case "shadow":
			r.Shadow = new(d.boolean(f))
		case "disabled":
			r.Disabled = new(d.boolean(f))
		default:
			d.unknown(f, "name, methods, per, limit, window, burst, algorithm, unlimited, standalone, shadow or disabled")
		}
	})
	return r
}

func (d *decoder) messages(of field) (m policy.Messages) {
	m.Budget, _ = d.budget(of, func(f field) {
		if f.name == "refuse" {
			m.Refuse = new(d.boolean(f))
		} else {
			d.unknown(f, "limit, window, burst, algorithm, unlimited or refuse")
		}
	})
	return m
}

func (d *decoder) concurrency(f field) int64 {
	if strings.EqualFold(f.value.Value, "unlimited") {
		return policy.NoCap
	}
	n := d.number(f)
	if n == 0 || n == policy.NoCap {
		d.reject(f, "must be at least 1, or unlimited: to block calls, set limit to 0")
	}
	return n
}

// budget reads the budget's keys in a mapping, and gives the others to rest.
func (d *decoder) budget(of field, rest func(field)) (b policy.Budget, unlimited field) {
	fields := d.mapping(of)
	for _, f := range fields {
		if f.name == "unlimited" {
			if unlimited = f; d.boolean(f) {
				b = policy.Unlimited()
			}
		}
	}
	for _, f := range fields {
		switch f.name {
		case "unlimited":
		case "limit":
			b = b.WithLimit(d.number(f))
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

func (d *decoder) unknown(f field, known string) { d.reject(f, "unknown key: use "+known) }
