package policyfile

import "github.com/tenantlimit/tenantlimit/policy"

// A claim is an "unlimited: false" with no limit beside it. A Config cannot tell
// that from silence, so the loader must see that there is a limit to inherit.
type claim struct {
	flag, in field
	owner    *policy.Policy                    // where it is written
	budget   func(policy.Policy) policy.Budget // finds the same budget in another layer
	optional bool                              // the budget is unlimited if no layer sets it
}

func mainBudget(p policy.Policy) policy.Budget     { return p.Budget }
func messagesBudget(p policy.Policy) policy.Budget { return p.Messages.Budget }

func ruleBudget(name string) func(policy.Policy) policy.Budget {
	return func(p policy.Policy) policy.Budget {
		for i := range p.Rules {
			if p.Rules[i].Name == name {
				return p.Rules[i].Budget
			}
		}
		return policy.Budget{}
	}
}

// claim keeps c for checkClaims, if the budget that was read makes it one.
func (d *decoder) claim(read policy.Budget, c claim) {
	if c.flag.value != nil && !d.unreadable[c.in.value] && read == (policy.Budget{}) {
		d.claims = append(d.claims, c)
	}
}

func (d *decoder) checkClaims(config policy.Config) {
	for _, c := range d.claims {
		if c.staysUnlimited(config) {
			d.reject(c.flag, "is false, but there is no limit to inherit: give a limit and window")
			d.excuse(c.in)
		}
	}
}

func (c claim) staysUnlimited(config policy.Config) bool {
	plan, found := config.Plans[c.owner.Plan]
	if !found && c.owner.Plan != "" {
		return false // validation reports the plan
	}
	for _, p := range []policy.Policy{*c.owner, plan, config.Default} {
		if b := c.budget(p); b != (policy.Budget{}) {
			return b.IsUnlimited()
		}
		if p.Budget.IsUnlimited() { // which drops all beneath it
			break
		}
	}
	return c.optional
}
