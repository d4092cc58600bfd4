package compiled

import (
	"cmp"
	"slices"
	"unique"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

// A Split says how a rule's counter is divided.
type Split uint8

// The splits.
const (
	Whole Split = iota
	ByMethod
	ByAddress
	ByKey
)

// String returns s as a policy names it.
func (s Split) String() string { return [...]string{"tenant", "method", "address", "key"}[s] }

// A Rule is a budget for some of a tenant's calls.
type Rule struct {
	Budget
	Name    string
	Methods []string // These are patterns. With none, the rule matches every method.
	Split   Split
	Key     string // This names the call's key, for ByKey.

	// A rule with a Unit takes Reserve from its budget in place of the call's cost.
	Unit    string
	Reserve int64

	// A Cap limits calls in flight, on this node or with Fleet on all. Only then does the store see its counter.
	Cap, Fleet bool
	// OwnCap is the cap on the calls that match this rule, or nil.
	OwnCap *Rule
	// CapAdded says that only an override gives the rule a cap, which therefore never stands in for the tenant's.
	CapAdded bool
	// ForPart returns the rule as it is for a key that has an override, or else nil. It is itself nil if no key has one.
	ForPart func(part []byte) *Rule

	Standalone, Shadow, Disabled bool
	// Dropped is set for a rule that an unlimited layer has dropped. It is kept only so that its usage is recorded.
	Dropped bool
}

// RecordedUnit names what r's usage is recorded in.
func (r *Rule) RecordedUnit() string {
	if r.Name == Messages {
		return "messages"
	}
	return cmp.Or(r.Unit, "calls")
}

// KeyPart names the counter for one value of a key: a colon, the key's name, an equals sign and the value.
func KeyPart(name, value string) string { return string(AppendKeyPart(nil, name, value)) }

// AppendKeyPart appends a [KeyPart].
func AppendKeyPart(part []byte, name, value string) []byte {
	part = append(part, ':')
	part = append(part, name...)
	part = append(part, '=')
	return append(part, text.Bound(value)...)
}

// Rules is one layer of rules, on top of those that it inherits. A layer hides
// inherited rules of the same name. Layers are not flattened, so that a tenant
// who changes one rule costs one rule's memory.
type Rules struct {
	parent    *Rules
	byName    map[string]*Rule
	byPattern map[PatternID][]*Rule
	every     []*Rule // the rules that name no method
}

// NewRules puts rules on top of parent, which may be nil.
func NewRules(parent *Rules, rules []*Rule) *Rules {
	if len(rules) == 0 {
		return parent
	}
	rs := &Rules{parent: parent, byName: make(map[string]*Rule, len(rules))}
	for _, r := range sorted(rules) {
		rs.byName[r.Name] = r
		switch {
		case r.Disabled:
		case len(r.Methods) == 0:
			rs.every = append(rs.every, r)
		default:
			rs.index(r)
		}
	}
	return rs
}

// Dropped returns what is left of rs under an unlimited layer: each rule that is recorded, with no limit.
// If the main budget is recorded, standalone rules stay too, to keep their calls out of its count.
func (rs *Rules) Dropped(mainRecorded bool) *Rules {
	var kept []*Rule
	for _, r := range rs.All() {
		if r.Recorded == 0 && (!r.Standalone || !mainRecorded) {
			continue
		}
		dropped := *r
		dropped.Budget = Budget{Source: r.Source, Recorded: r.Recorded}
		dropped.OwnCap = nil
		dropped.Dropped = true
		kept = append(kept, &dropped)
	}
	return NewRules(nil, kept)
}

func (rs *Rules) index(r *Rule) {
	if rs.byPattern == nil {
		rs.byPattern = map[PatternID][]*Rule{}
	}
	for _, pattern := range r.Methods {
		id := unique.Make(pattern)
		rs.byPattern[id] = append(rs.byPattern[id], r)
	}
}

// AppendMatching appends the rules in force for a method.
func (rs *Rules) AppendMatching(rules []*Rule, m *Method) []*Rule {
	for layer := rs; layer != nil; layer = layer.parent {
		for _, id := range m.Patterns {
			rules = rs.appendVisible(rules, layer, layer.byPattern[id])
		}
		rules = rs.appendVisible(rules, layer, layer.every)
	}
	return rules
}

func (rs *Rules) appendVisible(rules []*Rule, layer *Rules, candidates []*Rule) []*Rule {
	for _, r := range candidates {
		// A rule may name a method by several patterns.
		if (rs == layer || !rs.hides(r, layer)) && !slices.Contains(rules, r) {
			rules = append(rules, r)
		}
	}
	return rules
}

// hides reports whether a layer above r's replaces it. A rule inherits nothing from a dropped one, not even
// its methods, so that one goes on recording beside it unless it has a period of its own or is disabled.
func (rs *Rules) hides(r *Rule, layer *Rules) bool {
	for above := rs; above != layer; above = above.parent {
		other := above.byName[r.Name]
		if other != nil && (!r.Dropped || other.Recorded != 0 || other.Disabled) {
			return true
		}
	}
	return false
}

// Find returns the rule in force that has this name, or nil.
func (rs *Rules) Find(name string) *Rule {
	for ; rs != nil; rs = rs.parent {
		if r := rs.byName[name]; r != nil && (r.Disabled || r.Dropped) {
			break
		} else if r != nil {
			return r
		}
	}
	return nil
}

// All returns the rules in force, by name.
func (rs *Rules) All() (rules []*Rule) {
	for layer := rs; layer != nil; layer = layer.parent {
		for _, r := range layer.byName {
			if !r.Disabled && !rs.hides(r, layer) {
				rules = append(rules, r)
			}
		}
	}
	return sorted(rules)
}

// containsFunc reports whether f is true of any rule in any layer, even one that is hidden or disabled.
func (rs *Rules) containsFunc(f func(*Rule) bool) bool {
	for ; rs != nil; rs = rs.parent {
		for _, r := range rs.byName {
			if f(r) {
				return true
			}
		}
	}
	return false
}

func sorted(rules []*Rule) []*Rule {
	slices.SortFunc(rules, func(a, b *Rule) int { return cmp.Compare(a.Name, b.Name) })
	return rules
}
