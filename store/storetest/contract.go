package storetest

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

var contract = []testCase{
	{"counts down to a refusal", all, func(s *fixture) {
		c := s.counter("a", 3, time.Hour)
		for want := int64(2); want >= 0; want-- {
			r := s.allowed(c)
			assert.Equal(s.t, want, r.Remaining)
			assert.InDelta(s.t, time.Hour, r.ResetAfter, float64(time.Minute))
		}
		assert.Zero(s.t, s.denied(c).Remaining)
	}},
	{"a refused cost leaves room for a smaller one", all, func(s *fixture) {
		c := s.counter("a", 10, time.Hour)
		s.allowed(withCost(c, 7))
		assert.EqualValues(s.t, 3, s.denied(withCost(c, 4)).Remaining)
		assert.Zero(s.t, s.allowed(withCost(c, 3)).Remaining)
	}},
	{"stacked counters do not drain each other", all, func(s *fixture) {
		tenant, method := s.counter("tenant", 10, time.Hour), s.counter("method", 3, time.Hour)
		assert.Equal(s.t, 3, s.offer(5, tenant, method))
		assert.EqualValues(s.t, 7, s.peek(tenant).Remaining)
	}},
	{"many counters on one call", all, func(s *fixture) {
		var counters []store.Counter
		for i := range 20 {
			counters = append(counters, s.counter(string(rune('a'+i)), int64(22-i), time.Hour))
		}
		assert.Equal(s.t, 3, s.offer(5, counters...))
		assert.EqualValues(s.t, 19, s.peek(counters[0]).Remaining)
	}},
	{"a shadow counter reports and never refuses", all, func(s *fixture) {
		enforced, shadow := s.counter("a", 4, time.Hour), s.counter("b", 2, time.Hour)
		shadow.Shadow = true
		assert.Equal(s.t, 3, s.offer(3, enforced, shadow))
		results := s.take(enforced, shadow)
		assert.True(s.t, results[0].Allowed)
		assert.False(s.t, results[1].Allowed)

		shadow.Limit = 5
		assert.Zero(s.t, s.offer(1, enforced, shadow))
		assert.EqualValues(s.t, 3, s.peek(shadow).Remaining, "charged only when admitted with room")
	}},
	{"a new limit meets the usage already counted", all, func(s *fixture) {
		require.Equal(s.t, 50, s.offer(50, s.counter("a", 100, time.Hour)))
		assert.Zero(s.t, s.denied(s.counter("a", 10, time.Hour)).Remaining)
		assert.EqualValues(s.t, 149, s.allowed(s.counter("a", 200, time.Hour)).Remaining)
	}},
	{"peek spends nothing", all, func(s *fixture) {
		c := s.counter("a", 1, time.Hour)
		for range 2 {
			assert.Equal(s.t, store.Result{Allowed: true, Remaining: 1}, s.peek(c))
		}
		s.allowed(c)
		assert.False(s.t, s.peek(c).Allowed)
		assert.Positive(s.t, s.peek(c).RetryAfter)
	}},
	{"reset forgets only its own counters", all, func(s *fixture) {
		a, b := s.counter("a", 1, time.Hour), s.counter("b", 1, time.Hour)
		require.Equal(s.t, 1, s.offer(2, a, b))
		s.denied(a)
		require.NoError(s.t, s.store.Reset(context.Background(), s.group, []store.Counter{{Name: "a"}, {Name: "unused"}}))
		s.allowed(a)
		s.denied(b)
	}},
	{"distinct identities never share", all, func(s *fixture) {
		long := strings.Repeat("x", 100_000)
		words := []string{"", "a", "A", ":", "a:", ":a", "%3A", "{", "}", "{}", "\x00", "\xff", "\xfe", long, long + "y"}
		for _, want := range []func(store.Counter) store.Result{s.allowed, s.denied} {
			for _, s.group = range words {
				for _, name := range words {
					for _, part := range words[:6] {
						c := s.counter(name, 1, time.Hour)
						c.Part = part
						want(c)
					}
				}
			}
		}
	}},
	{"the largest budget is counted to the unit", all, func(s *fixture) {
		c := s.counter("a", store.MaxLimit, store.MaxWindow)
		if s.algorithm == store.Exact {
			c.Limit = store.MaxExactLimit
		}
		s.allowed(c)
		assert.EqualValues(s.t, 1, s.allowed(withCost(c, c.Limit-2)).Remaining)
		s.denied(withCost(c, c.Limit))
		s.denied(withCost(c, 2))
		s.allowed(c)
		s.denied(c)
	}},
	{"a counter out of bounds is an error and charges nothing", all, func(s *fixture) {
		good := s.counter("good", 5, time.Hour)
		for _, bad := range []store.Counter{
			s.counter("a", 0, time.Hour), s.counter("a", store.MaxLimit+1, time.Hour),
			s.counter("a", 5, 0), s.counter("a", 5, store.MaxWindow+1),
			withCost(s.counter("a", 5, time.Hour), 0), withCost(s.counter("a", 5, time.Hour), -1),
			withCost(s.counter("a", 5, time.Hour), 6),
		} {
			results := make([]store.Result, 2)
			require.Error(s.t, s.store.Take(context.Background(), s.group, []store.Counter{bad}, results[:1]), "%+v", bad)
			require.Error(s.t, s.store.Take(context.Background(), s.group, []store.Counter{good, bad}, results), "%+v", bad)
		}
		assert.EqualValues(s.t, 5, s.peek(good).Remaining)
	}},
	{"calls at once get exactly the limit", all, func(s *fixture) {
		assert.EqualValues(s.t, 25, s.takeConcurrently(50, 1, s.counter("a", 25, time.Hour)))
	}},
	{"calls at once are charged to all counters or to none", all, func(s *fixture) {
		wide, narrow := s.counter("wide", 5000, time.Hour), s.counter("narrow", 90, time.Hour)
		assert.EqualValues(s.t, 90, s.takeConcurrently(16, 20, wide, narrow))
		assert.EqualValues(s.t, 5000-90, s.peek(wide).Remaining)
	}},
	{"a retry after the wait passes", all, func(s *fixture) {
		c := s.counter("a", 2, 200*time.Millisecond)
		r := s.take(c)[0]
		for calls := 1; r.Allowed; calls++ {
			require.Less(s.t, calls, 100, "never refused")
			r = s.take(c)[0]
		}
		// This sleep is real, because the store's own clock is under test.
		time.Sleep(r.RetryAfter)
		s.allowed(c)
	}},
}

// takeConcurrently makes `each` calls from each of callers goroutines, and returns
// how many were admitted.
func (s *fixture) takeConcurrently(callers, each int, counters ...store.Counter) int64 {
	var (
		passed atomic.Int64
		wg     sync.WaitGroup
		start  = make(chan struct{})
	)
	for range callers {
		wg.Go(func() {
			<-start
			results := make([]store.Result, len(counters))
			for range each {
				err := s.store.Take(context.Background(), s.group, counters, results)
				if assert.NoError(s.t, err) && admitted(counters, results) {
					passed.Add(1)
				}
			}
		})
	}
	close(start)
	wg.Wait()
	return passed.Load()
}
