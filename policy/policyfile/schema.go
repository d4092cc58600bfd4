package policyfile

import (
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
		case "tenants":
			c.Tenants = d.policies(f)
		case "exempt":
			c.Exempt = d.texts(f)
		default:
			d.unknown(f, "version, default, anonymous, tenants or exempt")
		}
	}
	return c
}

func (d *decoder) policies(of field) map[string]policy.Policy {
	entries := d.mapping(of)
	byName := make(map[string]policy.Policy, len(entries))
	for _, f := range entries {
		byName[f.name] = d.policy(f)
	}
	return byName
}

func (d *decoder) policy(of field) (p policy.Policy) {
	fields := d.mapping(of)
	for _, f := range fields {
		if f.name == "unlimited" && d.boolean(f) {
			p.Budget = policy.Unlimited()
		}
	}
	for _, f := range fields {
		switch f.name {
		case "unlimited":
		default:
			d.budget(f, &p.Budget, "limit, window, burst or unlimited")
		}
	}
	return p
}

// budget reads f into b, if it is one of a budget's keys.
func (d *decoder) budget(f field, b *policy.Budget, known string) {
	switch f.name {
	case "limit":
		*b = b.WithLimit(d.number(f))
	case "window":
		*b = b.WithWindow(d.duration(f))
	case "burst":
		*b = b.WithBurst(d.number(f))
	default:
		d.unknown(f, known)
	}
}

func (d *decoder) unknown(f field, known string) { d.reject(f, "unknown key: use "+known) }
