package policy

import (
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
)

// Each function in this file goes through a struct's fields. Its test fails if it misses one.

// clone returns a copy that shares no memory with p.
func (p Policy) clone() *Policy {
	p.Shadow = cloneFlag(p.Shadow)
	p.Messages.Refuse = cloneFlag(p.Messages.Refuse)
	p.Rules = slices.Clone(p.Rules)
	for i := range p.Rules {
		r := &p.Rules[i]
		r.Methods = slices.Clone(r.Methods)
		r.Fleet = cloneFlag(r.Fleet)
		r.Standalone = cloneFlag(r.Standalone)
		r.Shadow = cloneFlag(r.Shadow)
		r.Disabled = cloneFlag(r.Disabled)
	}
	return &p
}

func cloneFlag(flag *bool) *bool {
	if flag == nil {
		return nil
	}
	return new(*flag)
}

// onlyNamesPlan reports whether p says nothing but its Plan.
func (p Policy) onlyNamesPlan() bool {
	return p.Budget == Budget{} &&
		len(p.Rules) == 0 &&
		p.Concurrency == 0 &&
		p.Messages == Messages{} &&
		p.Shadow == nil &&
		p.Weight == 0 &&
		p.Zone == "" &&
		p.Anchor == ""
}

// sameMethod reports whether a and b say the same.
func sameMethod(a, b *compiled.Method) bool {
	return a.Exempt == b.Exempt &&
		a.Ambiguous == b.Ambiguous &&
		a.Cost == b.Cost &&
		slices.Equal(a.Patterns, b.Patterns) &&
		slices.Equal(a.Pools, b.Pools) &&
		slices.Equal(a.InStreams, b.InStreams) &&
		slices.Equal(a.InExcept, b.InExcept)
}
