// Package calendar finds where hours, days, weeks, months and years begin. Package store exports its types.
package calendar

import (
	"cmp"
	"time"
)

// A Period is a unit of the calendar. The zero value is none.
type Period uint8

// The periods.
const (
	Hour Period = iota + 1
	Day
	Week
	Month
	Year
)

// A Calendar says where periods begin. It must not change once a store has seen it.
type Calendar struct {
	_ struct{}

	// Zone is whose clocks count. The default is UTC.
	Zone *time.Location
	// Anchor is a date on which a week, a month and a year all begin. It may be in the future,
	// and its time and zone are ignored. The zero value is a Monday, the first of January.
	Anchor time.Time
}

// Bounds returns the first instant of the period that t lies in, and of the next. A nil
// Calendar is the zero one. A month that lacks the anchor's day has its last day instead.
func (c *Calendar) Bounds(p Period, t time.Time) (start, end time.Time) {
	c = cmp.Or(c, &Calendar{})
	t = t.In(cmp.Or(c.Zone, time.UTC))
	if p == Hour {
		begun := t.Truncate(offsetStep)
		return onTheHour(begun, -offsetStep), onTheHour(begun.Add(offsetStep), offsetStep)
	}
	// Where clocks go back across midnight, the next period may have begun too.
	for n := -1; !end.After(t) || n < 1; n++ {
		start, end = end, firstInstant(c.firstDay(p, t, n), t.Location())
	}
	return start, end
}

// Every zone's offset is a whole number of quarter hours.
const offsetStep = 15 * time.Minute

func onTheHour(t time.Time, step time.Duration) time.Time {
	for t.Minute() >= 15 {
		t = t.Add(step)
	}
	return t
}

// firstDay returns the date, in UTC, of the period that begins n days, weeks, months or years after t's.
func (c *Calendar) firstDay(p Period, t time.Time, n int) time.Time {
	year, month, day := t.Date()
	switch p {
	case Week:
		day += 7*n + int(c.Anchor.Weekday()-t.Weekday())
	case Month:
		month += time.Month(n)
	case Year:
		year, month = year+n, c.Anchor.Month()
	default:
		day += n
	}
	if p >= Month {
		lastDay := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
		day = min(c.Anchor.Day(), lastDay)
	}
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
}

// firstInstant returns when zone's clocks first show a date, or a later one. Midnight
// may be skipped or come twice, and time.Date does not say which instant it then gives.
func firstInstant(date time.Time, zone *time.Location) time.Time {
	_, before := date.AddDate(0, 0, -1).In(zone).Zone()
	midnight := date.Add(-time.Duration(before) * time.Second).In(zone)
	_, after := midnight.Zone()
	if after == before {
		return midnight
	}
	changed, _ := midnight.ZoneBounds()
	midnight = midnight.Add(time.Duration(before-after) * time.Second)
	if midnight.Before(changed) {
		return changed
	}
	return midnight
}

// A Span is one period of a calendar, such as January 2027 in New York.
type Span struct {
	_ struct{}

	Start, End time.Time // its first instant and that of the next, in UTC
	// Month is the one that its last day is in, in the zone that it had when it began.
	Month YearMonth
}

// Contains reports whether t lies in s. A nil Span contains nothing.
func (s *Span) Contains(t time.Time) bool {
	return s != nil && !t.Before(s.Start) && t.Before(s.End)
}

// Span returns the span that t lies in, for a counter whose latest span up to then is known, or nil.
//
// That is known itself if it contains t, so a new calendar never cuts a span short. The span after it starts where it
// ends, and runs to the first of c's boundaries that makes it at least half as long as usual. Any other is c's own period.
func (c *Calendar) Span(p Period, t time.Time, known *Span) *Span {
	if known.Contains(t) {
		return known
	}
	start, end := c.Bounds(p, t)
	if known != nil && !t.Before(known.End) {
		usualStart, nextEnd := c.Bounds(p, known.End)
		if 2*nextEnd.Sub(known.End) < nextEnd.Sub(usualStart) {
			_, nextEnd = c.Bounds(p, nextEnd)
		}
		if t.Before(nextEnd) {
			start, end = known.End, nextEnd
		}
	}
	zone := time.UTC
	if c != nil && c.Zone != nil {
		zone = c.Zone
	}
	return &Span{Start: start.UTC(), End: end.UTC(), Month: MonthOf(end.Add(-1).In(zone))}
}
