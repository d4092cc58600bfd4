package redisstore

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
)

// A bareScript runs requests on a server with no queue in between, so that a
// test chooses what is in each batch.
type bareScript struct {
	t      *testing.T
	client *redis.Client
	source string
}

// run makes one script call at a time in seconds, and returns a result for each cost.
func (b bareScript) run(at int, op op, group string, counters []store.Counter, costs []int64) []store.Result {
	b.t.Helper()
	return b.send(at, &request{op: op, key: keyFor(group, counters), costs: costs})
}

func (b bareScript) send(at int, r *request) []store.Result {
	b.t.Helper()
	source := strings.Replace(b.source, "redis.call('TIME')", fmt.Sprintf("{ %d, 0 }", 1_900_000_000+at), 1)
	cmd := r.command(b.t.Context(), newScript(source), false, time.Now)
	require.NoError(b.t, b.client.Process(b.t.Context(), cmd))
	decoded, err := r.decode(cmd)
	require.NoError(b.t, err)
	return decoded.results(r)
}

// Waits alone differ: they allow for the whole batch, since a caller who retried
// after its own wait would meet the later calls' charges too.
func TestABatchOfMixedCostsIsDecidedAsIfOneAtATime(t *testing.T) {
	t.Parallel()
	b := bareScript{t, redistest.Start(t).Client(), counterLua}
	counters := []store.Counter{
		{Name: "a", Limit: 60, Window: time.Minute},
		{Name: "b", Limit: 90, Window: time.Hour, Algorithm: store.Exact},
		{Name: "c", Limit: 30, Window: time.Hour, Algorithm: store.Fixed, Shadow: true},
	}
	width, refused, passedLater := len(counters), 0, 0
	for seed := range uint64(15) {
		random := rand.New(rand.NewPCG(seed, 0))
		together, alone := fmt.Sprint("together", seed), fmt.Sprint("alone", seed)
		for at, op := range []op{opTake, opPeek, opTake, opOverdraw, opTake} {
			var costs []int64
			for range 4 {
				row := []int64{1 + random.Int64N(1<<random.IntN(6)), 1 + random.Int64N(15), 1 + random.Int64N(8)}
				costs = append(costs, slices.Repeat(row, 1+random.IntN(3))...)
			}
			batch := b.run(at, op, together, counters, costs)
			var singles []store.Result
			for row := range slices.Chunk(costs, width) {
				singles = append(singles, b.run(at, op, alone, counters, row)...)
			}
			afterwards := b.run(at, opPeek, alone, counters, costs)
			for i, got := range batch {
				want := singles[i]
				want.ResetAfter = afterwards[i].ResetAfter
				if want.Receipt != (store.Receipt{}) && i >= width && !batch[i-width].Allowed {
					passedLater++
				}
				if !want.Allowed {
					refused++
					require.GreaterOrEqual(t, got.RetryAfter, want.RetryAfter)
					want.RetryAfter = afterwards[i].RetryAfter
					if op == opOverdraw {
						want.RetryAfter = singles[len(singles)-width+i%width].RetryAfter
					}
				}
				require.Equal(t, want, got, "seed %d, op %d, result %d of costs %v", seed, op, i, costs)
			}
		}
	}
	assert.Greater(t, refused, 100)
	assert.Positive(t, passedLater, "no call passed after a dearer one was refused")
}

func TestTheScriptsWorkDoesNotGrowWithCostOrRefunds(t *testing.T) {
	slow.Sequential(t)
	t.Parallel()
	server := redistest.Start(t)
	counters := []store.Counter{{Name: "a", Limit: store.MaxExactLimit, Window: 24 * time.Hour, Algorithm: store.Exact}}

	// The time moves on by itself here, so one script can fill every slot.
	fill := "for second = 1, 10000 do (function()\n" +
		strings.Replace(counterLua, "redis.call('TIME')", "{ 1900000000 + second, 0 }", 1) + "\nend)() end return 1"
	r := request{op: opTake, key: newRequestKey("test", identify("g", counters), "g", counters), costs: []int64{1}}
	client := server.Client().WithTimeout(time.Minute)
	require.NoError(t, client.Process(t.Context(), r.command(t.Context(), newScript(fill), false, time.Now)))

	// A step is one turn of any loop.
	counting := regexp.MustCompile(`(?m)^\s*((for|while) .*? do|repeat)\b`).ReplaceAllString(counterLua, "$0 steps = steps + 1 ")
	b := bareScript{t, client, "local steps = 0\n" + strings.Replace(counting, "return reply", "redis.call('SET', 'steps', steps) return reply", 1)}
	steps := func() int {
		n, err := client.Get(t.Context(), "steps").Int()
		require.NoError(t, err)
		return n
	}
	stepsFor := func(cost int64) int {
		result := b.run(10_000, opTake, "g", counters, []int64{cost})[0]
		require.Equal(t, 24*time.Hour-time.Duration(10_000-cost)*time.Second, result.RetryAfter)
		return steps()
	}
	cheapest := stepsFor(1)
	assert.Positive(t, cheapest)
	assert.Less(t, cheapest, 20)
	assert.Equal(t, cheapest, stepsFor(5000))
	assert.Equal(t, cheapest, stepsFor(10_000))

	stampAt := func(second int) int64 { return int64(1_900_000_000+second) * 1e6 }
	stepsToRefund := func(seconds ...int) int {
		r := request{op: opRefund, key: r.key}
		for _, second := range seconds {
			r.refunds = append(r.refunds, refund{units: 1, receipt: store.Receipt{Generation: stampAt(1), Stamp: stampAt(second)}})
		}
		b.send(10_000, &r)
		return steps()
	}
	assert.Less(t, stepsToRefund(2), 100)
	assert.Less(t, stepsToRefund(9999), 100)
	assert.Less(t, stepsToRefund(rand.New(rand.NewPCG(1, 1)).Perm(9990)[:maxRefunds]...), 70_000, "they share one pass")
	assert.InDelta(t, 2+maxRefunds, b.run(10_000, opPeek, "g", counters, []int64{1})[0].Remaining, 2)
}

func TestABatchOfRefundsFreesWhatEachWouldAlone(t *testing.T) {
	t.Parallel()
	b := bareScript{t, redistest.Start(t).Client(), counterLua}
	for seed := range uint64(40) {
		random, group := rand.New(rand.NewPCG(seed, 0)), fmt.Sprint(seed)
		// Charges lie more than a slot's span apart, or share a stamp, so no units move.
		counters := []store.Counter{{Name: "a", Limit: 1000, Window: 100 * time.Second, Algorithm: store.Algorithm(seed % 2)}}
		var left [30]int64
		var refunds []refund
		for range 40 {
			second := random.IntN(len(left))
			left[second]++
		}
		for second, charges := range left {
			left[second] = 0
			for range charges {
				cost := 1 + random.Int64N(20)
				receipt := b.run(2*second, opTake, group, counters, []int64{cost})[0].Receipt
				owed := []int64{0, cost, cost, random.Int64N(cost)}[random.IntN(4)]
				refunds = append(refunds, refund{units: owed, receipt: receipt})
				left[second] += cost - owed
			}
		}
		random.Shuffle(len(refunds), reflect.Swapper(refunds))
		for batch := range slices.Chunk(refunds, 1+random.IntN(len(refunds))) {
			b.send(60, &request{op: opRefund, key: keyFor(group, counters), refunds: batch})
		}
		for second := range left {
			want := counters[0].Limit
			for _, units := range left[second:] {
				want -= units
			}
			require.Equal(t, want, b.run(99+2*second, opSnapshot, group, counters, []int64{1})[0].Remaining, "seed %d", seed)
		}
	}
}

func TestAKeyLastsUntilItsLastHitExpires(t *testing.T) {
	t.Parallel()
	b := bareScript{t, redistest.Start(t).Client(), strings.Replace(counterLua, "return reply", "redis.call('SET', 'ttl', last_ttl) return reply", 1)}
	b.source = "local last_ttl\n" + strings.Replace(b.source, "'PX', ttl)", "'PX', ttl) last_ttl = ttl", 1)
	lastTTL := func() string { return b.client.Get(t.Context(), "ttl").Val() }

	hourly := []store.Counter{{Name: "main", Limit: 10, Window: time.Hour}}
	receipt := b.run(0, opTake, "g", hourly, []int64{3})[0].Receipt
	assert.Equal(t, "3600002", lastTTL())

	// A refund keeps to the stored window, whichever one it names.
	for at, want := range []string{"3600002", "3599002"} {
		b.send(at, &request{op: opRefund, key: keyFor("g", perMinute(10, 1)), refunds: []refund{{units: 1, receipt: receipt}}})
		assert.Equal(t, want, lastTTL())
	}
}
