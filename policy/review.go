package policy

import (
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/review"
)

func init() {
	review.Validate = func(c review.Config) (review.Answers, error) {
		config := c.(Config)
		compiler, table, err := compile(config, true)
		return &answers{config, compiler, table}, err
	}
}

// answers implements review.Answers.
type answers struct {
	config   Config
	compiler *compiler
	table    *compiled.Table
}

func (a *answers) IsExempt(pattern string) bool { return a.table.Methods.Find(pattern).Exempt }

func (a *answers) InheritsShadow(l review.Layer) bool { return a.inherited(l).Shadow }

func (a *answers) InheritsUnlimited(l review.Layer, budget string) bool {
	parent := a.inherited(l)
	switch budget {
	case compiled.Main:
		return parent.main.IsUnlimited()
	case compiled.Messages:
		// Messages are unlimited until some layer limits them.
		return !parent.unknown && (parent.messages.IsUnlimited() || parent.messages.Budget == Budget{})
	}
	r, _ := parent.rule(budget)
	return r.budget.IsUnlimited()
}

func (a *answers) inherited(l review.Layer) *layer {
	switch l.Section {
	case "anonymous":
		return a.compiler.defaults.leftTo(a.config.Anonymous.Budget)
	case "plans":
		return a.compiler.defaults.leftTo(a.config.Plans[l.Name].Budget)
	case "tenants":
		p := a.config.Tenants[l.Name]
		return a.compiler.parent(p.Plan).leftTo(p.Budget)
	}
	return new(layer)
}
