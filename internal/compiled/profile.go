package compiled

import (
	"slices"

	"github.com/tenantlimit/tenantlimit/store"
)

// Settings is all that governs one tenant, with nothing left to inherit. It is
// a plain value, so a copy has every field.
type Settings struct {
	Plan     string
	Weight   int64
	Calendar *store.Calendar // It is nil for the default one.

	Main, Messages, Cap Rule
	Rules               *Rules // It is nil if there are none.

	RefuseMessages, Shadow bool
	// CapCoversAll says that no standalone rule's cap stands in for Cap.
	CapCoversAll bool
}

// A Profile is the Settings of a plan or a tenant.
type Profile struct {
	Settings

	// Entry is set for a tenant's entry that names no plan, and so goes on top
	// of whichever plan a call names.
	Entry *Layer

	routes routes
}

// RulesFor returns the rules that a call to m is charged to. The main budget comes last, unless a rule stands in for it.
func (p *Profile) RulesFor(m *Method) []*Rule {
	rules := p.Rules.AppendMatching(nil, m)
	if !m.Ambiguous && slices.ContainsFunc(rules, p.replacesMain) {
		return rules
	}
	return append(rules, &p.Main)
}

// replacesMain reports whether r stands in for the main budget. A rule on trial
// cannot, or it would lift a limit. Nor can one that lies beneath a block.
func (p *Profile) replacesMain(r *Rule) bool {
	if r.Dropped && p.Main.Limited() {
		return false
	}
	return r.Standalone && (!r.Shadow || p.Shadow) && !p.Blocked(r)
}

// Blocked reports whether r was inherited from beneath a block.
func (p *Profile) Blocked(r *Rule) bool { return r.Source < p.Main.Source && p.Main.Blocks() }

// Shadows reports whether r only reports what it would refuse. An override is enforced even for a tenant in shadow.
func (p *Profile) Shadows(r *Rule) bool {
	return r.Shadow || r.Lifted || p.Shadow && r.Source != FromOverride
}
