package policyfile

import (
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/review"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A budget gathers the keys that layers, rules and messages have in common.
type budget struct {
	*decoder
	// in is the mapping being read, and flag is its key unlimited, if it has one.
	in, flag field
	value    policy.Budget
}

// budgetKeys stands in a table for all the keys that set reads.
const budgetKeys = "limit, window, burst, algorithm, unlimited"

var eachBudgetKey = strings.Split(budgetKeys, ", ")

func (b *budget) set(f field) {
	switch f.name {
	case "limit":
		b.value = b.value.WithLimit(b.limit(f))
	case "window":
		b.value = b.value.WithWindow(b.duration(f))
	case "burst":
		b.value = b.value.WithBurst(b.number(f))
	case "algorithm":
		b.value = b.value.WithAlgorithm(policy.Algorithm(b.word(f)))
	case "unlimited":
		// This key is read first, so validation finds any that are combined with it.
		b.flag = f
		if b.waiver(f) {
			b.value = policy.Unlimited()
		}
	}
}

// waiver reads a switch with which the mapping would need no limit. If the switch
// is unreadable, the mapping is not blamed for lacking one.
func (b *budget) waiver(f field) bool {
	on := b.boolean(f)
	if b.unreadable[f.value] {
		b.markUnreadable(b.in)
	}
	return on
}

// A limitedFlag is an "unlimited: false" with no limit beside it. A Config cannot
// tell that from an empty budget, so the loader asks for a limit to inherit.
type limitedFlag struct {
	in, flag field
	layer    review.Layer
	budget   string
}

// finish returns the budget, which has this name in its layer.
func (b *budget) finish(name string) policy.Budget {
	if b.flag.value != nil && !b.unreadable[b.in.value] && b.value == (policy.Budget{}) {
		b.limitedFlags = append(b.limitedFlags, limitedFlag{b.in, b.flag, b.layer, name})
	}
	return b.value
}

func (d *decoder) checkLimitedFlags(answers review.Answers) {
	for _, f := range d.limitedFlags {
		if answers.InheritsUnlimited(f.layer, f.budget) {
			d.reject(f.flag, "is false, but there is no limit to inherit: give a limit and window")
			d.markUnreadable(f.in)
		}
	}
}
