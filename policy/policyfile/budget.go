package policyfile

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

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
const budgetKeys = "limit, window, period, burst, algorithm, unlimited"

var eachBudgetKey = strings.Split(budgetKeys, ", ")

func (b *budget) set(f field) {
	switch f.name {
	case "limit":
		b.value = b.value.WithLimit(b.limit(f))
	case "window":
		b.value = b.value.WithWindow(b.window(f))
	case "period":
		b.value = b.value.WithPeriod(policy.Period(b.word(f)))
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

// calendarWord matches a period's name as people write it: month, Monthly, 1 month, 1mo.
var calendarWord = regexp.MustCompile(`^(?:1 ?)?(hour|day|daily|week|month|mo|year)(?:s|ly)?$`)

// window reads a duration, and points to period if the value is a unit of the calendar.
func (b *budget) window(f field) time.Duration {
	match := calendarWord.FindStringSubmatch(strings.ToLower(f.value.Value))
	if match == nil {
		return b.duration(f)
	}
	period := cmp.Or(map[string]string{"daily": "day", "mo": "month"}[match[1]], match[1])
	rolling := map[string]string{"hour": "1h", "day": "1d", "week": "7d", "month": "30d", "year": "365d"}[period]
	b.reject(f, fmt.Sprintf(`%q is not a duration: write "period: %s" to follow the calendar, or "window: %s" for a rolling window`,
		f.value.Value, period, rolling))
	return invalid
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

// finish returns the budget.
func (b *budget) finish() policy.Budget {
	if b.flag.value == nil || b.unreadable[b.in.value] || b.value != (policy.Budget{}) {
		return b.value
	}
	b.limitedFlags[b.in.value] = b.flag
	return b.limited
}

// checkLimitedFlags reports each "unlimited: false" that has no limit to inherit. A
// Config cannot tell one from an empty budget, which may inherit no limit. So the
// file is read again with a budget in its place that suits any limit, but needs one.
func (d *decoder) checkLimitedFlags(known []*policy.FieldError) {
	if len(d.limitedFlags) == 0 {
		return
	}
	again := newDecoder()
	again.limited = policy.Budget{}.WithAlgorithm(policy.Sliding)
	for _, e := range fieldErrors(again.config(d.root)) {
		in := d.find(e.Path)
		flag, isFlagged := d.limitedFlags[in.value]
		isSame := func(k *policy.FieldError) bool { return k.Reason == e.Reason && slices.Equal(k.Path, e.Path) }
		// A layer or rule that lacks a limit anyway has its own message. Messages need none but for the flag.
		lacksAnyway := in.name != "messages" && slices.ContainsFunc(known, isSame)
		if isFlagged && !lacksAnyway && strings.HasPrefix(e.Reason, "has no limit") {
			d.reject(flag, "is false, but there is no limit to inherit: give a limit and window")
			d.markUnreadable(in)
		}
	}
}
