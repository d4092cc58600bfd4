package store

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/calendar"
)

// A Period is a unit of the calendar. The zero value is none.
type Period = calendar.Period

// The periods.
const (
	Hour  = calendar.Hour
	Day   = calendar.Day
	Week  = calendar.Week
	Month = calendar.Month
	Year  = calendar.Year
)

// A Calendar says where periods begin. It must not change once a store has seen it. A nil *Calendar is the zero one.
//
//	Zone   *time.Location // whose clocks count; the default is UTC
//	Anchor time.Time      // a date on which a week, a month and a year all begin
//
// The anchor may be in the future, and its time and zone are ignored. Its zero value is a Monday,
// the first of January. A month that lacks the anchor's day has its last day instead.
//
//	func (c *Calendar) Bounds(p Period, t time.Time) (start, end time.Time)
//	func (c *Calendar) Span(p Period, t time.Time, known *Span) *Span
//
// Bounds returns the first instant of the period that t lies in, and of the next.
//
// Span returns the span that t lies in. The argument known is the counter's latest span up to t, or nil. If
// known contains t, Span returns it, so a new calendar never cuts a span short. The next span starts at
// known.End, and runs to the first of c's boundaries that makes it at least half as long as usual. For any
// other t, or if known is nil, the span is the one that Bounds gives.
type Calendar = calendar.Calendar

// A Span is one period of a calendar, such as January 2027 in New York.
//
//	Start, End time.Time // its first instant and that of the next, in UTC
//	Month      YearMonth // the one that its last day is in, in the zone that it had when it began
//
//	func (s *Span) Contains(t time.Time) bool // A nil *Span contains nothing.
type Span = calendar.Span

// A YearMonth is a month of one year.
//
//	Year  int
//	Month time.Month
//
//	func (m YearMonth) Add(n int) YearMonth     // the month that is n later, or earlier if n is negative
//	func (m YearMonth) Sub(other YearMonth) int // how many months later than other m is
//	func (m YearMonth) String() string          // as in "2027-01"
type YearMonth = calendar.YearMonth

// MonthOf returns the month that t is in, in t's own zone.
func MonthOf(t time.Time) YearMonth { return calendar.MonthOf(t) }
