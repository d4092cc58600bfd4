package quota_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/quota"
)

type span = quota.Span[string]

func TestTheLeastRecentlyUsedSpanMakesWay(t *testing.T) {
	var c quota.Counter[string]
	for start := int64(0); start < 100; start += 10 {
		c.Open(span{Start: start, End: start + 10}, 0)
		c.Touch(c.At(5))
	}
	require.Len(t, c.Spans, 3)
	assert.NotNil(t, c.Starting(80))
	assert.EqualValues(t, 90, c.Before(500).Start)
	assert.EqualValues(t, 0, c.Before(89).Start)
}

func TestOfSpansThatOverlapTheFirstOpenedCounts(t *testing.T) {
	var c quota.Counter[string]
	c.Open(span{Start: 10, End: 20, Label: "true"}, 0)
	c.Open(span{Start: 5, End: 15, Label: "wrong"}, 0)
	assert.Equal(t, "true", c.At(12).Label)
}

func TestTheDateAndTheUptimeMustAgreeThatACounterIsOver(t *testing.T) {
	var c quota.Counter[string]
	c.Open(span{Start: 1000, End: 1080}, 50)
	assert.Positive(t, c.NeededFor(quota.Now{Date: 1e9}, 60))
	assert.Positive(t, c.NeededFor(quota.Now{Date: 1159}, 1e9))
	assert.Zero(t, c.NeededFor(quota.Now{Date: 1200}, 250))
	assert.Zero(t, c.NeededFor(quota.Now{Date: 0}, 250), "a wrong clock opened it")
}

func TestLeasesMatchAPlainList(t *testing.T) {
	type lease struct{ held, spent, renewedAt int64 }
	random := rand.New(rand.NewPCG(1, 2))
	s := quota.Endless[string]()
	want := map[uint64]lease{}
	var now quota.Now
	var used int64
	for step := range 20_000 {
		now.Steady += random.Int64N(quota.LeaseTime / 20)
		for id, l := range want {
			if now.Steady-l.renewedAt >= quota.LeaseTime {
				delete(want, id)
			}
		}
		id := 1 + random.Uint64N(20)
		next := lease{held: random.Int64N(9), spent: random.Int64N(50), renewedAt: now.Steady}
		told := next.spent
		if old, found := want[id]; found {
			next.spent = max(told, old.spent)
			used += next.spent - old.spent
		}
		if random.IntN(4) == 0 {
			s.Release(id, told, now)
			delete(want, id)
		} else {
			s.Renew(id, next.held, told, now)
			want[id] = next
		}
		var held int64
		for _, l := range want {
			held += l.held
		}
		require.Equal(t, held, s.Held(now), "step %d", step)
		require.Equal(t, used, s.Used, "step %d", step)
	}
}

// The time should not depend on how many other leases are open.
func BenchmarkLease(b *testing.B) {
	for _, others := range []uint64{10, 10_000} {
		b.Run(fmt.Sprint(others), func(b *testing.B) {
			s := quota.Endless[string]()
			for id := range others {
				s.Renew(id+1, 1, 0, quota.Now{})
			}
			request := quota.Request{Limit: 1e6, Cost: 1, Lease: others}
			for b.Loop() {
				request.Lease++
				s.Judge(request, quota.Now{})
				s.Take(request, quota.Now{})
				s.Release(request.Lease, 0, quota.Now{})
			}
		})
	}
}
