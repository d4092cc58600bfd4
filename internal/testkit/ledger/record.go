package ledger

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// An item is what one sum of the record is for.
type item struct {
	tenant, rule, part, unit string
	period                   policy.Period
}

// A sale is some units that were served, with the time on the node's clock.
type sale struct {
	item
	at    time.Time
	units int64
}

// sales are all that was ever served under budgets that have a period.
type sales []sale

// add notes units that are served now. An empty user stands for a rule that is not split.
func (s *sales) add(tenant, rule, user string, period policy.Period, units int64) {
	it := item{tenant: tenant, rule: rule, unit: "calls", period: period}
	if user != "" {
		it.part = "user=" + user
	}
	if rule == "tokens" {
		it.unit = "tokens"
	}
	if period != "" && units > 0 {
		*s = append(*s, sale{it, time.Now(), units})
	}
}

// audit holds the record to its invariant: for each item, the rows add up to what was served. No row may
// hold more than was served within its bounds. If a rule's keys may be past their bound, only the sum of its parts is known.
func (s sales) audit(l *tenantlimit.Limiter, pastBound func(item) bool) error {
	summed := func(it item) item {
		if pastBound(it) {
			it.part = ""
		}
		return it
	}
	served, recorded := map[item]int64{}, map[item]int64{}
	for _, sale := range s {
		served[summed(sale.item)] += sale.units
	}
	for month := range s.months() {
		for row, err := range l.MonthTotals(context.Background(), month.Year, month.Month) {
			if err != nil {
				return fmt.Errorf("listing %v: %w", month, err)
			}
			it := summed(item{row.Tenant, row.Rule, row.Part, row.Unit, row.Period})
			recorded[it] += row.Used

			var within int64
			for _, sale := range s {
				if summed(sale.item) == it && !sale.at.Before(row.Start) && sale.at.Before(row.End) {
					within += sale.units
				}
			}
			if row.Used > within || row.Incomplete {
				return fmt.Errorf("a row is %+v, and %d were served within its bounds", row, within)
			}
		}
	}
	if !maps.Equal(served, recorded) {
		return fmt.Errorf("the record adds up to %v, and what was served is %v", recorded, served)
	}
	return nil
}

// longestSpan has the most days from a time to the end of its span, if that is over 2. A change of calendar can make a span half as long again.
var longestSpan = map[policy.Period]int{policy.Week: 12, policy.Month: 48, policy.Year: 551}

// months returns this month, and each whose rows may hold a sale.
func (s sales) months() map[store.YearMonth]bool {
	months := map[store.YearMonth]bool{store.MonthOf(time.Now().UTC()): true}
	for _, sale := range s {
		first := store.MonthOf(sale.at.UTC().AddDate(0, 0, -1))
		last := store.MonthOf(sale.at.UTC().AddDate(0, 0, 1+cmp.Or(longestSpan[sale.period], 2)))
		for n := range last.Sub(first) + 1 {
			months[first.Add(n)] = true
		}
	}
	return months
}
