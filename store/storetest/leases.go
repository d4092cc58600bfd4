package storetest

import (
	"context"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

var leaseTimed = []testCase{
	{"a lease takes up room, and is no part of the usage", once, func(s *fixture) {
		c := s.monthly(10)
		c.Refundable = true
		r := s.allowed(leased(c, 1, 6))
		assert.EqualValues(s.t, 4, r.Remaining)
		assert.Zero(s.t, r.Receipt)
		s.uses(c, 0, 6)
		s.end(store.Lease{Counter: leased(c, 1, 6), Span: r.Span}, 0)
		s.uses(c, 0, 0)
	}},
	{"what a lease has spent counts once, however often it is told", once, func(s *fixture) {
		c := s.monthly(100)
		lease := s.lease(c, 1, 50)
		for range 2 {
			s.renew(lease, 30, 20)
			s.uses(c, 20, 30)
		}
		s.renew(lease, 0, 50)
		s.uses(c, 50, 0)
		for range 2 {
			s.end(lease, 55)
			s.uses(c, 55, 0)
		}
	}},
	{"taking a lease again changes nothing, and is allowed", once, func(s *fixture) {
		for _, c := range []store.Counter{s.monthly(5), s.inFlight(5)} {
			lease := s.lease(c, 1, 5)
			assert.Zero(s.t, s.allowed(lease.Counter).Remaining)
			s.end(lease, 0)
			assert.EqualValues(s.t, 5, s.peek(c).Remaining)
		}
	}},
	{"the wait is short only if leases are in the way", once, func(s *fixture) {
		c := s.monthly(10)
		s.allowed(withCost(c, 2))
		s.lease(c, 1, 6)
		assert.Equal(s.t, store.LeaseWait, s.denied(withCost(c, 8)).RetryAfter)
		assert.Equal(s.t, store.LeaseWait, s.denied(leased(c, 2, 3)).RetryAfter)
		assert.Equal(s.t, 31*day, s.denied(withCost(c, 9)).RetryAfter)
	}},
	{"a lease lapses unless it is renewed", once, func(s *fixture) {
		for _, c := range []store.Counter{s.monthly(10), s.inFlight(10)} {
			renewed := s.lease(c, 1, 3)
			s.lease(c, 2, 7)
			s.clock.advance(store.LeaseTime - time.Microsecond)
			s.denied(leased(c, 3, 1))
			s.renew(renewed, 3, 0)
			s.clock.advance(time.Microsecond)
			assert.EqualValues(s.t, 7, s.peek(c).Remaining)
			s.clock.advance(store.LeaseTime)
			assert.EqualValues(s.t, 10, s.peek(c).Remaining)
		}
	}},
	{"a renewal opens a lease that has lapsed, with no room and no spending", once, func(s *fixture) {
		c := s.monthly(10)
		lease := s.lease(c, 1, 8)
		s.renew(lease, 7, 1)
		s.at(store.LeaseTime)
		s.allowed(withCost(c, 9))
		s.renew(lease, 5, 3)
		s.uses(c, 10, 5)
		s.end(lease, 4)
		s.uses(c, 11, 0)
	}},
	{"a lease that was never taken is opened by a renewal, and not by its end", once, func(s *fixture) {
		c := s.monthly(10)
		s.end(store.Lease{Counter: leased(c, 1, 5)}, 5)
		s.uses(c, 0, 0)
		s.renew(store.Lease{Counter: leased(c, 2, 5)}, 4, 1)
		s.uses(c, 0, 4)
	}},
	{"a lease belongs to the span in which it was taken", once, func(s *fixture) {
		c := s.monthly(10)
		s.at(31*day - time.Second)
		lease := s.lease(c, 1, 10)
		s.at(31 * day)
		s.allowed(withCost(c, 9))
		s.renew(lease, 8, 2)
		s.uses(c, 9, 0)
		s.end(lease, 3)
		s.shows(c, usage(31, 59, 9), usage(0, 31, 3))
	}},
	{"a reset forgets leases, and what they spent before it", once, func(s *fixture) {
		c := s.monthly(10)
		lease := s.lease(c, 1, 10)
		s.renew(lease, 6, 4)
		s.reset(c)
		s.uses(c, 0, 0)
		s.renew(lease, 6, 4)
		s.end(lease, 5)
		s.uses(c, 1, 0)
	}},
	{"a refused call holds no lease", once, func(s *fixture) {
		reserve, place, window := s.monthly(10), s.inFlight(1), s.counter("a", 1, time.Hour)
		s.allowed(window)
		assert.Zero(s.t, s.offer(1, leased(reserve, 1, 5), leased(place, 2, 1), window))
		s.uses(reserve, 0, 0)
		s.lease(place, 3, 1)
		assert.Zero(s.t, s.offer(1, leased(reserve, 4, 5), leased(place, 5, 1)))
		s.uses(reserve, 0, 0)
	}},
	{"places cap calls in flight, and a renewal takes no second one", once, func(s *fixture) {
		c := s.inFlight(5)
		var places []store.Lease
		for id := range uint64(4) {
			place := s.lease(c, id+1, 1)
			place.Held = 1
			places = append(places, place)
		}
		for id := range uint64(10) {
			s.clock.advance(store.LeaseTime / 3)
			require.NoError(s.t, s.ledger().Renew(context.Background(), s.group, places))
			last := s.lease(c, 100+id, 1)
			assert.Nil(s.t, last.Span)
			assert.Equal(s.t, store.LeaseWait, s.denied(leased(c, 200+id, 1)).RetryAfter)
			s.end(last, 0)
		}
	}},
	{"a place needs a lease", once, func(s *fixture) {
		c := s.inFlight(1)
		require.Error(s.t, s.store.Take(context.Background(), s.group, []store.Counter{c}, make([]store.Result, 1)))
		assert.True(s.t, s.peek(c).Allowed)
	}},
	{"a place that was taken by a wrong clock still lapses", once, func(s *fixture) {
		c := s.inFlight(1)
		s.at(year)
		s.lease(c, 1, 1)
		s.at(0)
		s.offer(1, leased(c, 2, 1))
		s.at(store.LeaseTime)
		s.lease(c, 3, 1)
	}},
}

func (s *fixture) inFlight(limit int64) store.Counter {
	s.ledger()
	c := s.counter("a", limit, store.LeaseTime)
	c.Kind = store.InFlight
	return c
}

func leased(c store.Counter, id uint64, units int64) store.Counter {
	c.Lease, c.Cost = id, units
	return c
}

// lease takes a lease, for which there must be room.
func (s *fixture) lease(c store.Counter, id uint64, units int64) store.Lease {
	s.t.Helper()
	c = leased(c, id, units)
	return store.Lease{Counter: c, Span: s.allowed(c).Span}
}

func (s *fixture) renew(lease store.Lease, held, spent int64) {
	s.t.Helper()
	lease.Held, lease.Spent = held, spent
	require.NoError(s.t, s.ledger().Renew(context.Background(), s.group, []store.Lease{lease}))
}

func (s *fixture) end(lease store.Lease, spent int64) {
	s.t.Helper()
	lease.Ended = true
	s.renew(lease, 0, spent)
}
