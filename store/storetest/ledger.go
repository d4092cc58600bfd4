package storetest

import (
	"context"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

const day = 24 * time.Hour

// The clock starts on the first of January, and February has 28 days.
var ledgerTimed = []testCase{
	{"a period ends on time, and its total is kept through the next", all[2:], func(s *fixture) {
		c := s.monthly(10)
		s.at(29 * day)
		assert.Equal(s.t, 2*day, s.allowed(withCost(c, 10)).ResetAfter)
		assert.EqualValues(s.t, 5, s.overdraw(c, 5).Overdraft)
		s.at(31*day - time.Microsecond)
		assert.Equal(s.t, time.Microsecond, s.denied(c).RetryAfter)
		s.at(31 * day)
		s.holds(c, s.period(31, 59, 0, 0), s.period(0, 31, 15, 0))
		s.allowed(c)
		s.holds(c, s.period(31, 59, 1, 0), s.period(0, 31, 15, 0))
		s.at(90 * day)
		assert.Equal(s.t, &store.Periods{Current: s.period(90, 120, 0, 0)}, s.peek(c).Periods)
		assert.Empty(s.t, s.totals())
	}},
	{"periods and windows are charged together or not at all", all[2:], func(s *fixture) {
		period, window := s.monthly(3), s.counter("a", 2, time.Minute)
		assert.Equal(s.t, 2, s.offer(5, period, window))
		s.at(time.Minute)
		assert.Equal(s.t, 1, s.offer(5, window, period))
		period.Shadow = true
		assert.Equal(s.t, 1, s.offer(5, window, period))
		period.Limit = 30
		assert.EqualValues(s.t, 27, s.takeConcurrently(8, 9, s.monthly(30), s.counter("b", 99, time.Hour)))
		s.holds(period, s.period(0, 31, 30, 0), store.PeriodUsage{})
	}},
	{"a reserve is apart from use, and settles in its own period", all[2:], func(s *fixture) {
		c, reserve := s.monthly(10), s.monthly(10)
		reserve.Reserve = true
		charge, first, second := s.reserve(c, 2), s.reserve(reserve, 5), s.reserve(reserve, 3)
		s.denied(c)
		s.holds(c, s.period(0, 31, 2, 8), store.PeriodUsage{})
		reserve.Spent = 3
		s.refund(reserve, 0, second)
		s.at(31 * day)
		s.allowed(withCost(c, 7))
		s.refund(reserve, 2, first)
		s.refund(c, 2, charge)
		s.holds(c, s.period(31, 59, 7, 0), s.period(0, 31, 6, 0))
	}},
	{"a reset spares later hits, the last period and what a reserve turns out to be", all[2:], func(s *fixture) {
		c := s.monthly(10)
		reserve := c
		reserve.Reserve = true
		january := s.reserve(reserve, 5)
		s.at(31 * day)
		old, february := s.reserve(c, 6), s.reserve(reserve, 4)
		require.NoError(s.t, s.store.Reset(context.Background(), s.group, []store.Counter{{Name: c.Name, Period: c.Period}}))
		s.allowed(withCost(c, 7))
		s.refund(c, 6, old)
		reserve.Spent = 1
		s.refund(reserve, 4, january)
		s.refund(reserve, 3, february)
		s.holds(c, s.period(31, 59, 8, 0), s.period(0, 31, 1, 0))
	}},
	{"a new calendar gives no fresh quota", all[2:], func(s *fixture) {
		s.group = strings.Repeat("{long}\xff", 200)
		c := withCost(s.monthly(10), 10)
		s.allowed(c)
		s.at(20 * day)
		c.Calendar = &store.Calendar{Anchor: time.Date(2031, time.May, 2, 0, 0, 0, 0, time.UTC)}
		assert.Equal(s.t, 11*day, s.denied(c).RetryAfter)
		s.at(31 * day)
		s.allowed(c)
		s.holds(c, s.period(31, 60, 10, 0), s.period(0, 31, 10, 0))
		s.at(40 * day)
		c.Period = store.Day
		assert.Equal(s.t, day, s.denied(c).RetryAfter)
		s.at(41 * day)
		s.allowed(c)
	}},
}

func (s *fixture) monthly(limit int64) store.Counter {
	if _, ok := s.store.(store.Ledger); !ok {
		s.t.Skip("the store is not a store.Ledger")
	}
	c := s.counter("a", limit, 31*day)
	c.Period = store.Month
	return c
}

// period describes one that runs between two days, counted from the start.
func (s *fixture) period(from, to time.Duration, used, reserved int64) store.PeriodUsage {
	start := new(clock).now()
	return store.PeriodUsage{Start: start.Add(from * day), End: start.Add(to * day), Used: used, Reserved: reserved}
}

func (s *fixture) totals() (totals []store.Total) {
	for total, err := range s.store.(store.Ledger).Totals(context.Background()) {
		require.NoError(s.t, err)
		totals = append(totals, total)
	}
	return totals
}

// holds checks c's usage, both as Peek gives it and as the store's only total.
func (s *fixture) holds(c store.Counter, current, last store.PeriodUsage) {
	s.t.Helper()
	want := store.Periods{Current: current, Last: last}
	assert.Equal(s.t, &want, s.peek(c).Periods)
	assert.Equal(s.t, []store.Total{{Group: s.group, Name: c.Name, Periods: want}}, s.totals())
}
