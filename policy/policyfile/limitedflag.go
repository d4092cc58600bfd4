package policyfile

import "github.com/tenantlimit/tenantlimit/policy"

// A limitedFlag is an "unlimited: false" with no limit beside it. A Config cannot
// tell that from an empty budget, so the loader checks for a limit to inherit.
type limitedFlag struct {
	flag, in field
	// owner is the policy in which the flag is written.
	owner *policy.Policy
	// budget finds the same budget in another layer.
	budget func(policy.Policy) policy.Budget
	// optional is set if the budget is unlimited when no layer sets it.
	optional bool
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

// noteLimitedFlag keeps c for checkLimitedFlags, if the flag is all that its
// budget states.
func (d *decoder) noteLimitedFlag(read policy.Budget, c limitedFlag) {
	if c.flag.value != nil && !d.unreadable[c.in.value] && read == (policy.Budget{}) {
		d.limitedFlags = append(d.limitedFlags, c)
	}
}

func (d *decoder) checkLimitedFlags(config policy.Config) {
	for _, c := range d.limitedFlags {
		if c.staysUnlimited(config) {
			d.reject(c.flag, "is false, but there is no limit to inherit: give a limit and window")
			d.markUnreadable(c.in)
		}
	}
}

func (c limitedFlag) staysUnlimited(config policy.Config) bool {
	plan, found := config.Plans[c.owner.Plan]
	if !found && c.owner.Plan != "" {
		// Validation reports the unknown plan.
		return false
	}
	for _, p := range []policy.Policy{*c.owner, plan, config.Default} {
		if b := c.budget(p); b != (policy.Budget{}) {
			return b.IsUnlimited()
		}
		// An unlimited main budget drops all that its layer would inherit.
		if p.Budget.IsUnlimited() {
			break
		}
	}
	return c.optional
}
