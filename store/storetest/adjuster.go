package storetest

import (
	"context"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

var adjusterContract = []testCase{
	{"a refund gives back part of a charge or all of it", all, func(s *fixture) {
		c := s.counter("a", 10, time.Hour)
		first, second := s.reserve(c, 6), s.reserve(c, 4)
		s.denied(c)
		s.refund(c, 2, first)
		assert.EqualValues(s.t, 2, s.peek(c).Remaining)
		s.refund(c, 4, second)
		assert.Zero(s.t, s.allowed(withCost(c, 6)).Remaining)
	}},
	{"a counter that is wholly refunded is empty", all, func(s *fixture) {
		c := s.counter("a", 10, time.Hour)
		s.refund(c, 10, s.reserve(c, 10))
		assert.Equal(s.t, store.Result{Allowed: true, Remaining: 10}, s.peek(c))
	}},
	{"only a refundable charge has a receipt", all, func(s *fixture) {
		c := s.counter("a", 2, time.Hour)
		s.reserve(c, 1)
		c.Refundable = true
		assert.Zero(s.t, s.peek(c).Receipt)
		c.Refundable = false
		assert.Zero(s.t, s.allowed(c).Receipt)

		roomy := s.counter("b", 2, time.Hour)
		c.Refundable, roomy.Refundable = true, true
		for _, r := range s.take(roomy, c) {
			assert.Zero(s.t, r.Receipt, "the call was refused")
		}
	}},
	{"a zero receipt refunds nothing", all, func(s *fixture) {
		c, unused := s.counter("a", 10, time.Hour), s.counter("b", 10, time.Hour)
		s.reserve(c, 6)
		s.refund(c, 6, store.Receipt{})
		s.refund(unused, 6, store.Receipt{})
		assert.EqualValues(s.t, 4, s.peek(c).Remaining)
		assert.EqualValues(s.t, 10, s.peek(unused).Remaining)
	}},
	{"a refund after a reset spares later hits", all, func(s *fixture) {
		c := s.counter("a", 10, time.Hour)
		old := s.reserve(c, 6)
		require.NoError(s.t, s.store.Reset(context.Background(), s.group, []store.Counter{c}))
		s.allowed(withCost(c, 7))
		s.refund(c, 6, old)
		assert.EqualValues(s.t, 3, s.peek(c).Remaining)
	}},
	{"a shadow counter is refunded only where it was charged", all, func(s *fixture) {
		adjuster := s.adjuster()
		enforced, shadow := withCost(s.counter("a", 10, time.Hour), 2), withCost(s.counter("b", 3, time.Hour), 2)
		enforced.Refundable, shadow.Refundable, shadow.Shadow = true, true, true
		counters := []store.Counter{enforced, shadow}
		withRoom, without := s.take(counters...), s.take(counters...)
		require.Zero(s.t, without[1].Receipt)

		require.NoError(s.t, adjuster.Refund(context.Background(), s.group, counters, []store.Receipt{without[0].Receipt, without[1].Receipt}))
		assert.EqualValues(s.t, 8, s.peek(enforced).Remaining)
		assert.EqualValues(s.t, 1, s.peek(shadow).Remaining)
		require.NoError(s.t, adjuster.Refund(context.Background(), s.group, counters, []store.Receipt{withRoom[0].Receipt, withRoom[1].Receipt}))
		assert.EqualValues(s.t, 10, s.peek(enforced).Remaining)
		assert.EqualValues(s.t, 3, s.peek(shadow).Remaining)
	}},
	{"an overdraft is allowed up to the limit and charged past it", all, func(s *fixture) {
		c := s.counter("a", 10, time.Hour)
		for _, want := range []int64{5, 0} {
			r := s.overdraw(c, 5)
			assert.True(s.t, r.Allowed)
			assert.Equal(s.t, want, r.Remaining)
			assert.Zero(s.t, r.RetryAfter)
		}
		r := s.overdraw(c, 25)
		assert.False(s.t, r.Allowed)
		assert.Zero(s.t, r.Remaining)
		assert.InDelta(s.t, time.Hour, r.RetryAfter, float64(time.Minute))
		s.denied(c)
		assert.EqualValues(s.t, 65, s.peek(s.counter("a", 100, time.Hour)).Remaining)
	}},
	{"an overdraft charges every counter", all, func(s *fixture) {
		wide, narrow, shadow := s.counter("a", 100, time.Hour), s.counter("b", 10, time.Hour), s.counter("c", 10, time.Hour)
		shadow.Shadow = true
		counters := []store.Counter{withCost(wide, 30), withCost(narrow, 30), withCost(shadow, 30)}
		results := s.do(s.adjuster().Overdraw, counters...)
		for i, c := range counters {
			assert.Equal(s.t, i == 0, results[i].Allowed)
			assert.EqualValues(s.t, 70, s.peek(s.counter(c.Name, 100, time.Hour)).Remaining)
		}
	}},
	{"a refund pays off debt first", all, func(s *fixture) {
		c := s.counter("a", 10, time.Hour)
		receipt := s.reserve(c, 8)
		s.overdraw(c, 7)
		s.refund(c, 8, receipt)
		assert.EqualValues(s.t, 3, s.peek(c).Remaining)
	}},
	{"the largest refund does not cancel the largest debt", all, func(s *fixture) {
		c := s.counter("a", store.MaxLimit, time.Hour)
		if s.algorithm == store.Exact {
			c.Limit = store.MaxExactLimit
		}
		receipt := s.reserve(c, c.Limit)
		for range 3 {
			s.overdraw(c, store.MaxLimit)
		}
		s.refund(c, c.Limit, receipt)
		s.denied(c)
	}},
	{"an adjustment out of bounds is an error and changes nothing", all, func(s *fixture) {
		adjuster, good := s.adjuster(), s.counter("good", 5, time.Hour)
		receipts := []store.Receipt{s.reserve(good, 2), {}}
		for _, bad := range []store.Counter{
			s.counter("a", 0, time.Hour), s.counter("a", 5, 0),
			withCost(s.counter("a", 5, time.Hour), 0), withCost(s.counter("a", 5, time.Hour), -1),
			withCost(s.counter("a", 5, time.Hour), store.MaxLimit+1),
		} {
			counters := []store.Counter{good, bad}
			require.Error(s.t, adjuster.Refund(context.Background(), s.group, counters, receipts), "%+v", bad)
			require.Error(s.t, adjuster.Overdraw(context.Background(), s.group, counters, make([]store.Result, 2)), "%+v", bad)
			require.EqualValues(s.t, 3, s.peek(good).Remaining)
		}
	}},
}

var adjusterTimed = []testCase{
	{"a refund after expiry spares later hits", all, func(s *fixture) {
		c := s.counter("a", 10, time.Minute)
		old := s.reserve(c, 4)
		s.at(30 * time.Second)
		s.allowed(c)
		s.at(time.Minute)
		want := s.allowed(withCost(c, 5)).Remaining
		s.refund(c, 4, old)
		assert.Equal(s.t, want, s.peek(c).Remaining)
	}},
	{"a refund after the window shrank and grew spares later hits", rolling, func(s *fixture) {
		long, short := s.counter("a", 10, time.Hour), s.counter("a", 10, time.Minute)
		expired := s.reserve(long, 4)
		s.at(50 * time.Second)
		live := s.reserve(long, 3)
		s.at(70 * time.Second)
		s.allowed(short)
		require.EqualValues(s.t, 5, s.allowed(long).Remaining)
		s.refund(long, 4, expired)
		assert.EqualValues(s.t, 5, s.peek(long).Remaining)
		s.refund(long, 3, live)
		assert.EqualValues(s.t, 8, s.peek(long).Remaining)
	}},
	{"a refund does not bring back its own window", all, func(s *fixture) {
		short, long := s.counter("a", 10, time.Minute), s.counter("a", 10, time.Hour)
		receipt := s.reserve(short, 4)
		s.allowed(long)
		s.at(10 * time.Minute)
		s.refund(short, 3, receipt)
		assert.EqualValues(s.t, 8, s.peek(long).Remaining)
	}},
	{"a refund from a slot that a shorter window cut into spares later hits", all[:1], func(s *fixture) {
		long, short := s.counter("a", 1_000_000, 24*time.Hour), s.counter("a", 1000, time.Minute)
		s.allowed(long)
		s.at(10 * time.Minute)
		receipt := s.reserve(long, 800)
		s.at(10*time.Minute + time.Second)
		s.allowed(withCost(short, 100))
		s.refund(long, 800, receipt)
		assert.LessOrEqual(s.t, s.peek(short).Remaining, short.Limit-100)
	}},
	{"a refund goes to the closed slot that was charged", rolling, func(s *fixture) {
		c := s.counter("a", 30, time.Minute)
		var receipts []store.Receipt
		for i := range time.Duration(3) {
			s.at(i * 10 * time.Second)
			receipts = append(receipts, s.reserve(c, 10))
		}
		s.refund(c, 4, receipts[1])
		for cost, wait := range map[int64]time.Duration{14: 40, 15: 50, 20: 50, 21: 60} {
			assert.Equal(s.t, wait*time.Second, s.denied(withCost(c, cost)).RetryAfter, "cost %d", cost)
		}
		s.refund(c, 10, receipts[2])
		assert.Equal(s.t, 50*time.Second, s.peek(c).ResetAfter)
		s.refund(c, 10, receipts[0])
		assert.Equal(s.t, 50*time.Second, s.denied(withCost(c, 25)).RetryAfter)
	}},
	{"slots with the same stamp are refunded in any order", all, func(s *fixture) {
		c := s.counter("a", 20, time.Minute)
		small, large, middle := s.reserve(c, 1), s.reserve(c, 9), s.reserve(c, 5)
		s.at(10 * time.Second)
		s.allowed(withCost(c, 5))
		s.refund(c, 9, large)
		assert.EqualValues(s.t, 9, s.peek(c).Remaining)
		s.refund(c, 1, small)
		s.refund(c, 5, middle)
		assert.EqualValues(s.t, 15, s.peek(c).Remaining)
		if s.algorithm != store.Fixed {
			assert.Equal(s.t, time.Minute, s.denied(withCost(c, 16)).RetryAfter)
		}
	}},
	{"the wait includes debt", rolling, func(s *fixture) {
		c := s.counter("a", 10, time.Minute)
		s.allowed(withCost(c, 4))
		s.at(10 * time.Second)
		s.allowed(withCost(c, 6))
		s.at(20 * time.Second)
		assert.Equal(s.t, 40*time.Second, s.overdraw(c, 3).RetryAfter)
		assert.Equal(s.t, 50*time.Second, s.overdraw(c, 1).RetryAfter)
		assert.Equal(s.t, 50*time.Second, s.denied(c).RetryAfter)
		assert.Equal(s.t, time.Minute, s.overdraw(c, 6).RetryAfter)
	}},
	{"debt ends with its window", all, func(s *fixture) {
		c := s.counter("a", 10, time.Minute)
		s.overdraw(c, 1000)
		s.at(time.Minute - time.Microsecond)
		assert.Equal(s.t, time.Microsecond, s.denied(c).RetryAfter)
		s.at(time.Minute)
		s.allowed(withCost(c, 10))
	}},
	{"debt does not overflow", all, func(s *fixture) {
		c := s.counter("a", 10, time.Minute)
		for range 10_000 {
			s.clock.advance(5 * time.Millisecond)
			r := s.overdraw(c, store.MaxLimit)
			require.False(s.t, r.Allowed)
			require.Zero(s.t, r.Remaining)
		}
		s.clock.advance(s.denied(c).RetryAfter - time.Microsecond)
		s.denied(c)
		s.clock.advance(time.Microsecond)
		assert.EqualValues(s.t, 9, s.allowed(c).Remaining)
	}},
}

func (s *fixture) adjuster() store.Adjuster {
	s.t.Helper()
	adjuster, ok := s.store.(store.Adjuster)
	if !ok {
		s.t.Skip("the store is not a store.Adjuster")
	}
	return adjuster
}

// reserve takes units and returns their receipt. Like refund and overdraw, it
// skips the test unless the store is an Adjuster.
func (s *fixture) reserve(c store.Counter, units int64) store.Receipt {
	s.t.Helper()
	s.adjuster()
	c.Cost, c.Refundable = units, true
	receipt := s.allowed(c).Receipt
	require.NotZero(s.t, receipt)
	return receipt
}

func (s *fixture) refund(c store.Counter, units int64, receipt store.Receipt) {
	s.t.Helper()
	counters := []store.Counter{withCost(c, units)}
	require.NoError(s.t, s.adjuster().Refund(context.Background(), s.group, counters, []store.Receipt{receipt}))
}

func (s *fixture) overdraw(c store.Counter, units int64) store.Result {
	return s.do(s.adjuster().Overdraw, withCost(c, units))[0]
}
