package storetest

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

// These cases move the store's clock themselves.
var timed = []testCase{
	{"the wait is the true one", all, func(s *fixture) {
		c := s.counter("a", 10, time.Minute)
		for range 10 {
			s.allowed(c)
			s.clock.advance(2 * time.Second)
		}
		assert.Equal(s.t, 40*time.Second, s.denied(c).RetryAfter)
	}},
	{"a limit of one", all, func(s *fixture) {
		c := s.counter("a", 1, 10*time.Second)
		s.at(7654321 * time.Microsecond)
		s.allowed(c)
		assert.Equal(s.t, 10*time.Second, s.denied(c).RetryAfter)
		s.clock.advance(10*time.Second - time.Microsecond)
		assert.Equal(s.t, time.Microsecond, s.denied(c).RetryAfter)
		s.clock.advance(time.Microsecond)
		s.allowed(c)
	}},
	{"no second budget at the window's edge", rolling, func(s *fixture) {
		c := s.counter("a", 100, time.Minute)
		s.allowed(c)
		s.at(59 * time.Second)
		require.Equal(s.t, 99, s.offer(99, c))
		passed := 0
		for second := time.Duration(60); second < 119; second++ {
			s.at(second * time.Second)
			passed += s.offer(5, c)
		}
		assert.Equal(s.t, 1, passed)
		s.at(119 * time.Second)
		assert.Equal(s.t, 99, s.offer(150, c))
	}},
	{"a fixed window opens at its first hit and resets whole", all[2:], func(s *fixture) {
		c := s.counter("a", 100, time.Minute)
		s.at(10 * time.Second)
		s.allowed(c)
		s.at(69 * time.Second)
		assert.Equal(s.t, time.Second, s.allowed(c).ResetAfter)
		assert.Equal(s.t, 98, s.offer(150, c))
		s.at(70 * time.Second)
		assert.Equal(s.t, 100, s.offer(150, c))
	}},
	{"refusals are not counted", all, func(s *fixture) {
		c, passed := s.counter("a", 100, time.Minute), 0
		for range 3 * 150 {
			passed += s.offer(1, c)
			s.clock.advance(time.Minute / 150)
		}
		assert.Equal(s.t, 300, passed)
	}},
	{"bursts within the budget are never refused", all, func(s *fixture) {
		c := s.counter("a", 1000, time.Minute)
		for range 3 {
			assert.Equal(s.t, 900, s.offer(900, c))
			s.clock.advance(61 * time.Second)
		}
	}},
	{"a longer window holds live usage, even when first seen on a refusal", all, func(s *fixture) {
		s.allowed(s.counter("a", 1, time.Second))
		long := s.counter("a", 1, store.MaxWindow)
		s.denied(long)
		s.at(300 * 24 * time.Hour)
		assert.Equal(s.t, 66*24*time.Hour, s.denied(long).RetryAfter)
	}},
	{"a longer window does not recall expired usage", all, func(s *fixture) {
		s.allowed(s.counter("a", 1, time.Minute))
		s.at(61 * time.Second)
		s.allowed(s.counter("a", 1, time.Hour))
	}},
	{"a shorter window frees usage at once", all, func(s *fixture) {
		s.allowed(s.counter("a", 1, time.Hour))
		s.at(time.Minute)
		s.allowed(s.counter("a", 1, time.Minute))
	}},
	{"totals do not wrap over a long life", []store.Algorithm{store.Sliding, store.Fixed}, func(s *fixture) {
		c := withCost(s.counter("a", store.MaxLimit, time.Minute), store.MaxLimit/2)
		for range 300 {
			s.allowed(c)
			s.clock.advance(30 * time.Second)
		}
		s.allowed(c)
		s.offer(1, c)
		s.denied(withCost(c, 1))
	}},
}
