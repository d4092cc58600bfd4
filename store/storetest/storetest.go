// Package storetest checks a [store.Store] against its contract.
//
// Any store can pass [Run]. A store whose clock can be replaced should also
// pass [RunWithClock], which holds it to the limiter's promises to the
// microsecond. Both also check refunds and overdrafts if the store is a
// [store.Adjuster], and skip those checks if it is not. RunWithClock does the
// same for the quotas, leases and record of a [store.Ledger].
package storetest

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// Run checks what can be checked on the store's own clock, in a few seconds.
// newStore returns an empty store and registers its cleanup with t.
func Run(t *testing.T, newStore func(t *testing.T) store.Store) {
	runCases(t, slices.Concat(contract, adjusterContract), func(t *testing.T, algorithm store.Algorithm) *fixture {
		return &fixture{t: t, store: newStore(t), group: "g", algorithm: algorithm}
	})
}

// RunWithClock checks what depends on exact times: worked examples, and a
// seeded property test against a log of every hit. newStore returns an empty
// store that reads the time only from now, which moves in whole microseconds.
// For a [store.Ledger] it also jumps by years, and back.
func RunWithClock(t *testing.T, newStore func(t *testing.T, now func() time.Time) store.Store) {
	newFixture := func(t *testing.T, algorithm store.Algorithm) *fixture {
		clock := new(clock)
		return &fixture{t: t, store: newStore(t, clock.now), group: "g", algorithm: algorithm, clock: clock}
	}
	runCases(t, slices.Concat(timed, adjusterTimed, quotaTimed, leaseTimed, recordTimed), newFixture)
	t.Run("promises", func(t *testing.T) { checkPromises(newFixture(t, store.Sliding), false) })
	t.Run("promises with refunds and debts", func(t *testing.T) { checkPromises(newFixture(t, store.Sliding), true) })
}

type testCase struct {
	name       string
	algorithms []store.Algorithm
	run        func(*fixture)
}

var all = []store.Algorithm{store.Sliding, store.Exact, store.Fixed}
var rolling = all[:2]

func runCases(t *testing.T, cases []testCase, newFixture func(*testing.T, store.Algorithm) *fixture) {
	for _, c := range cases {
		for _, algorithm := range c.algorithms {
			t.Run(c.name+"/"+compiled.Algorithms[algorithm], func(t *testing.T) { c.run(newFixture(t, algorithm)) })
		}
	}
}

type clock struct{ elapsed atomic.Int64 }

func (c *clock) now() time.Time {
	return time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC).Add(c.since())
}
func (c *clock) since() time.Duration    { return time.Duration(c.elapsed.Load()) }
func (c *clock) advance(d time.Duration) { c.elapsed.Add(int64(d)) }

// A fixture is one test's store, with helpers that call it and check the results.
type fixture struct {
	t         *testing.T
	store     store.Store
	group     string
	algorithm store.Algorithm
	clock     *clock
}

func (s *fixture) counter(name string, limit int64, window time.Duration) store.Counter {
	return store.Counter{Name: name, Limit: limit, Window: window, Cost: 1, Algorithm: s.algorithm}
}

// do runs one of the store's operations, which must not fail.
func (s *fixture) do(op func(context.Context, string, []store.Counter, []store.Result) error, counters ...store.Counter) []store.Result {
	s.t.Helper()
	results := make([]store.Result, len(counters))
	require.NoError(s.t, op(context.Background(), s.group, counters, results))
	return results
}

func (s *fixture) take(cs ...store.Counter) []store.Result { return s.do(s.store.Take, cs...) }
func (s *fixture) peek(c store.Counter) store.Result       { return s.do(s.store.Peek, c)[0] }

func (s *fixture) allowed(c store.Counter) store.Result {
	s.t.Helper()
	r := s.take(c)[0]
	require.True(s.t, r.Allowed, "want allowed, got %+v", r)
	require.Zero(s.t, r.RetryAfter)
	return r
}

func (s *fixture) denied(c store.Counter) store.Result {
	s.t.Helper()
	r := s.take(c)[0]
	require.False(s.t, r.Allowed, "want denied, got %+v", r)
	require.Positive(s.t, r.RetryAfter)
	require.LessOrEqual(s.t, r.RetryAfter, c.Window)
	return r
}

// offer makes n calls and returns how many were admitted.
func (s *fixture) offer(n int, counters ...store.Counter) (passed int) {
	s.t.Helper()
	for range n {
		if admitted(counters, s.take(counters...)) {
			passed++
		}
	}
	return passed
}

// at moves the clock to d from the start.
func (s *fixture) at(d time.Duration) { s.clock.advance(d - s.clock.since()) }

func admitted(counters []store.Counter, results []store.Result) bool {
	for i, c := range counters {
		if !c.Shadow && !results[i].Allowed {
			return false
		}
	}
	return true
}

func withCost(c store.Counter, cost int64) store.Counter {
	c.Cost = cost
	return c
}
