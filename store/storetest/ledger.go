package storetest

import (
	"context"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	day  = 24 * time.Hour
	year = 365 * day
)

// once runs a case a single time, since a Ledger's counters have no algorithm.
var once = all[:1]

// The clock starts on the first of January 2030, and February has 28 days.
var quotaTimed = []testCase{
	{"a span ends on time, and its usage is shown through the next", once, func(s *fixture) {
		c := s.monthly(10)
		s.at(29 * day)
		assert.Equal(s.t, 2*day, s.peek(c).ResetAfter, "even if it is empty")
		r := s.allowed(withCost(c, 10))
		assert.Equal(s.t, 2*day, r.ResetAfter)
		assert.Equal(s.t, span(0, 31, time.January), r.Span)
		assert.EqualValues(s.t, 5, s.overdraw(c, 5).Overdraft)
		s.at(31*day - time.Microsecond)
		assert.Equal(s.t, time.Microsecond, s.denied(c).RetryAfter)
		s.at(31 * day)
		s.shows(c, usage(31, 59, 0), usage(0, 31, 15))
		assert.Equal(s.t, span(31, 59, time.February), s.allowed(c).Span)
		s.shows(c, usage(31, 59, 1), usage(0, 31, 15))
		s.at(90 * day)
		s.shows(c, usage(90, 120, 0), store.PeriodUsage{})
	}},
	{"an overdraft is allowed up to the limit", once, func(s *fixture) {
		c := s.monthly(10)
		assert.True(s.t, s.overdraw(c, 10).Allowed)
		r := s.overdraw(c, store.MaxLimit)
		assert.False(s.t, r.Allowed)
		assert.EqualValues(s.t, store.MaxLimit, r.Overdraft)
		assert.Equal(s.t, 31*day, r.RetryAfter)
	}},
	{"quotas and windows are charged together or not at all", once, func(s *fixture) {
		quota, window := s.monthly(3), s.counter("a", 2, time.Minute)
		assert.Equal(s.t, 2, s.offer(5, quota, window))
		s.at(time.Minute)
		assert.Equal(s.t, 1, s.offer(5, window, quota))
		quota.Shadow = true
		assert.Equal(s.t, 1, s.offer(5, window, quota))
		assert.EqualValues(s.t, 27, s.takeConcurrently(8, 9, s.monthly(30), s.counter("b", 99, time.Hour)))
		s.uses(quota, 30, 0)
	}},
	{"each kind and each period of a name is a counter of its own", once, func(s *fixture) {
		monthly, daily := s.monthly(1000), s.monthly(10)
		daily.Period, daily.Window = store.Day, day
		s.allowed(withCost(monthly, 1000))
		s.allowed(leased(s.inFlight(1), 1, 1))
		s.allowed(s.counter("a", 1, time.Minute))
		for today := range time.Duration(3) {
			s.at(today * day)
			assert.Equal(s.t, 10, s.offer(11, daily))
			s.denied(monthly)
		}
		s.reset(daily)
		s.uses(monthly, 1000, 0)
	}},
	{"long groups and parts are kept apart", once, func(s *fixture) {
		c, long := s.monthly(1), strings.Repeat("{long}\xff", 400)
		for _, s.group = range []string{long + "a", long + "b"} {
			for _, c.Part = range []string{"", long + "a", long + "b"} {
				assert.Equal(s.t, 1, s.offer(2, c))
			}
		}
	}},
	{"a refund goes to the span that was charged", once, func(s *fixture) {
		c := s.monthly(10)
		january := s.reserve(c, 6)
		s.at(31 * day)
		s.allowed(withCost(c, 7))
		s.refund(c, 2, january)
		s.refund(c, 2, store.Receipt{})
		s.shows(c, usage(31, 59, 7), usage(0, 31, 4))
	}},
	{"a reset voids receipts, and spares grants and the last span", once, func(s *fixture) {
		c := s.monthly(10)
		s.allowed(c)
		s.at(31 * day)
		before := s.reserve(c, 6)
		s.grant(c, 5)
		s.reset(c)
		s.allowed(withCost(c, 7))
		s.refund(c, 6, before)
		february := usage(31, 59, 7)
		february.Granted = 5
		s.shows(c, february, usage(0, 31, 1))
	}},
	{"grants add up, follow a new limit, and end with their span", once, func(s *fixture) {
		c := s.monthly(10)
		s.at(27 * day)
		s.grant(c, 25)
		s.grant(c, 5)
		r := s.allowed(c)
		assert.EqualValues(s.t, 30, r.Granted)
		assert.EqualValues(s.t, 39, r.Remaining)
		assert.Equal(s.t, 39, s.offer(45, c))
		assert.EqualValues(s.t, 90, s.peek(s.monthly(100)).Remaining)
		assert.EqualValues(s.t, 2, s.overdraw(c, 2).Overdraft)
		s.at(31 * day)
		assert.Zero(s.t, s.peek(c).Granted)
		assert.Equal(s.t, 10, s.offer(15, c))
	}},
	{"a grant needs a period, and units within bounds", once, func(s *fixture) {
		c := s.monthly(10)
		for _, bad := range []store.Counter{withCost(c, 0), withCost(c, store.MaxLimit+1), s.counter("a", 10, time.Hour), s.inFlight(10)} {
			assert.Error(s.t, s.ledger().Grant(context.Background(), s.group, bad), "%+v", bad)
		}
		assert.Zero(s.t, s.peek(c).Granted)
	}},
	{"a new calendar gives no fresh quota", once, func(s *fixture) {
		c := withCost(s.monthly(10), 10)
		s.allowed(c)
		s.at(20 * day)
		c.Calendar = &store.Calendar{Anchor: time.Date(2031, time.May, 2, 0, 0, 0, 0, time.UTC)}
		assert.Equal(s.t, 11*day, s.denied(c).RetryAfter)
		s.at(31 * day)
		assert.Equal(s.t, span(31, 60, time.March), s.allowed(c).Span, "a span of one day would be too short")
		s.at(32 * day)
		s.denied(c)
		s.shows(c, usage(31, 60, 10), usage(0, 31, 10))
	}},
	{"a span is in the month of its last day, in its own zone", once, func(s *fixture) {
		c := s.monthly(10)
		c.Calendar = &store.Calendar{Zone: time.FixedZone("west", -5*60*60)}
		s.at(31 * day)
		r := s.allowed(c)
		assert.Equal(s.t, 5*time.Hour, r.ResetAfter)
		assert.Equal(s.t, month(time.January), r.Span.Month)
	}},
	{"a wrong clock leaves the true span as it was", once, func(s *fixture) {
		c := s.monthly(10)
		s.at(10 * day)
		s.grant(c, 2)
		s.allowed(withCost(c, 10))
		s.allowed(withCost(c, 2))
		for _, wrongBy := range []time.Duration{year, -year, 5 * year, 70 * day, 2 * year} {
			s.at(10*day + wrongBy)
			s.allowed(c)
			s.at(10 * day)
			assert.Equal(s.t, 21*day, s.denied(c).RetryAfter, "wrong by %v", wrongBy)
			s.uses(c, 12, 0)
		}
		s.at(31 * day)
		assert.Equal(s.t, 10, s.offer(15, c))
	}},
}

// ledger skips the test unless the store is a Ledger.
func (s *fixture) ledger() store.Ledger {
	s.t.Helper()
	ledger, ok := s.store.(store.Ledger)
	if !ok {
		s.t.Skip("the store is not a store.Ledger")
	}
	return ledger
}

func (s *fixture) monthly(limit int64) store.Counter {
	s.ledger()
	c := s.counter("a", limit, 31*day)
	c.Kind, c.Period = store.Periodic, store.Month
	return c
}

func (s *fixture) grant(c store.Counter, units int64) {
	s.t.Helper()
	require.NoError(s.t, s.ledger().Grant(context.Background(), s.group, withCost(c, units)))
}

// reset gives the store only the fields that Reset may read.
func (s *fixture) reset(c store.Counter) {
	s.t.Helper()
	c = store.Counter{Name: c.Name, Part: c.Part, Kind: c.Kind, Period: c.Period, Calendar: c.Calendar}
	require.NoError(s.t, s.store.Reset(context.Background(), s.group, []store.Counter{c}))
}

// shows checks a quota's two spans.
func (s *fixture) shows(c store.Counter, current, last store.PeriodUsage) {
	s.t.Helper()
	assert.Equal(s.t, &store.Periods{Current: current, Last: last}, s.peek(c).Periods)
}

// uses checks a quota's span under way.
func (s *fixture) uses(c store.Counter, used, reserved int64) {
	s.t.Helper()
	current := s.peek(c).Periods.Current
	assert.Equal(s.t, used, current.Used, "used")
	assert.Equal(s.t, reserved, current.Reserved, "reserved")
}

// month returns a month of the clock's first year.
func month(m time.Month) store.YearMonth { return store.YearMonth{Year: 2030, Month: m} }

// span returns the span between two days, counted from the start.
func span(from, to time.Duration, m time.Month) *store.Span {
	start := new(clock).now()
	return &store.Span{Start: start.Add(from * day), End: start.Add(to * day), Month: month(m)}
}

func usage(from, to time.Duration, used int64) store.PeriodUsage {
	start := new(clock).now()
	return store.PeriodUsage{Start: start.Add(from * day), End: start.Add(to * day), Used: used}
}
