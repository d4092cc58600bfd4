package memory

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/calendar"
	"github.com/tenantlimit/tenantlimit/internal/format1"
	"github.com/tenantlimit/tenantlimit/internal/record"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// A format1Period is a counter with a period as the first format had it: both the quota and the total.
// Its record's kind is its Period. The numbers that follow are a time after which it could go, and then the start,
// end and usage of its current span and of the last, which may be zeros. Its identity is shortened by text.Keep.
type format1Period struct {
	untrusted     bool
	period        calendar.Period
	current, last [3]int64
}

const format1Numbers = 7

func newFormat1Period(untrusted bool, period calendar.Period, n []int64) format1Period {
	return format1Period{untrusted: untrusted, period: period, current: [3]int64(n[1:4]), last: [3]int64(n[4:7])}
}

// migrate turns each of an old counter's spans into a quota's span, and a row with no unit.
func (j *Journal) migrate(id savedID, old format1Period) {
	ofTake := id.part == ":key" || id.part == ":shared:key" // The quotas of a limiter's Take are not recorded.
	var counter quotaCounter
	for _, numbers := range [][3]int64{old.last, old.current} {
		start, end, used := time.UnixMicro(numbers[0]).UTC(), time.UnixMicro(numbers[1]).UTC(), numbers[2]
		if !start.Before(end) {
			continue
		}
		span := &calendar.Span{Start: start, End: end, Month: calendar.MonthOf(format1.LastDay(start, end))}
		counter.Open(newQuotaSpan(span), j.table.uptime()).Add(used)
		if used > 0 && !ofTake {
			key := record.Key{Group: id.group, Name: id.name, Part: record.ShortPart(id.part)}
			j.table.Served.RestoreRow(record.Row{Span: record.SpanOf(span, old.period), Key: key, Units: used})
		}
	}
	bound := savedID{boundOfKept(id.group), boundOfKept(id.name), boundOfKept(id.part)}
	j.putQuota(bound, old.period, old.untrusted, counter)
}

// boundOfKept returns text.Bound(s), given text.Keep(s), which ends in it if s was shortened.
func boundOfKept(kept string) string {
	if len(kept) > text.MaxKept {
		return kept[text.MaxKept:]
	}
	return text.Bound(kept)
}
