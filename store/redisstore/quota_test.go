package redisstore_test

import (
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

const (
	oneDay  = 24 * time.Hour
	oneYear = 365 * oneDay
)

var midJanuary = time.Date(2030, time.January, 15, 0, 0, 0, 0, time.UTC)

func monthly(limit int64) store.Counter {
	return store.Counter{Name: "monthly", Kind: store.Periodic, Period: store.Month, Limit: limit, Window: 31 * oneDay, Cost: 1}
}

// A wallClock is a node's date, which stands still until a test sets it.
type wallClock struct{ micros atomic.Int64 }

func newWallClock(t time.Time) *wallClock {
	c := new(wallClock)
	c.set(t)
	return c
}

func (c *wallClock) set(t time.Time) { c.micros.Store(t.UnixMicro()) }

func (c *wallClock) option() redisstore.Option {
	return redisstore.WithWallClock(func() time.Time { return time.UnixMicro(c.micros.Load()) })
}

func peekAt(t *testing.T, s store.Store, group string, c store.Counter) store.Result {
	t.Helper()
	results := make([]store.Result, 1)
	require.NoError(t, s.Peek(t.Context(), group, []store.Counter{c}, results))
	return results[0]
}

func TestTheScriptChoosesSpansAsTheCalendarDoes(t *testing.T) {
	t.Parallel()
	date := newWallClock(midJanuary)
	s := newStore(t, redistest.Start(t).Client(), patient, date.option())
	lengths := map[store.Period]time.Duration{store.Hour: time.Hour, store.Day: oneDay, store.Week: 7 * oneDay, store.Month: 30 * oneDay, store.Year: oneYear}
	for seed := range uint64(25) {
		random, now := rand.New(rand.NewPCG(seed, 0)), midJanuary
		c := monthly(1000)
		c.Period = store.Period(1 + seed%5)
		var want *store.Span
		for range 30 {
			if random.IntN(2) == 0 {
				zone := time.FixedZone("", 900*(random.IntN(96)-44))
				c.Calendar = &store.Calendar{Zone: zone, Anchor: midJanuary.AddDate(0, 0, random.IntN(365))}
			}
			now = now.Add(time.Duration(random.Int64N(int64(2 * lengths[c.Period])))).Truncate(time.Minute)
			date.set(now)
			want = c.Calendar.Span(c.Period, now, want)
			got := take(t, s, fmt.Sprint(seed), c)
			require.Equal(t, want, got.Span, "seed %d at %v", seed, now)
			require.Equal(t, want.End.Sub(now), got.ResetAfter)
		}
	}
}

func TestANodesWrongDateHarmsNoOtherNode(t *testing.T) {
	t.Parallel()
	for _, off := range []time.Duration{oneYear, -oneYear} {
		c := newClock(redistest.Start(t))
		rightDate, wrongDate := newWallClock(midJanuary), newWallClock(midJanuary)
		right, wrong := c.node(t, rightDate.option()), c.node(t, wrongDate.option())
		require.True(t, take(t, right, "acme", costing(10, monthly(10))).Allowed)

		// Each wrong date opens a span, while the true one only refuses.
		for years := range time.Duration(5) {
			wrongDate.set(midJanuary.Add(off * (years + 1)))
			require.True(t, take(t, wrong, "acme", costing(10, monthly(10))).Allowed)
			c.advance(time.Second)
			refusal := take(t, right, "acme", monthly(10))
			require.False(t, refusal.Allowed)
			require.Equal(t, 17*oneDay, refusal.RetryAfter)
		}
		wrongDate.set(midJanuary)
		assert.Equal(t, 17*oneDay, take(t, wrong, "acme", monthly(10)).RetryAfter, "the wrong span's snapshot is not used")

		rightDate.set(midJanuary.Add(17 * oneDay))
		assert.EqualValues(t, 9, take(t, right, "acme", monthly(10)).Remaining, "the month renews")
	}
}

func TestRedissWrongClockLeavesAQuotaAsItWas(t *testing.T) {
	t.Parallel()
	for _, off := range []time.Duration{oneYear, -oneYear} {
		c, date := newClock(redistest.Start(t)), newWallClock(midJanuary)
		s := c.node(t, date.option())
		take(t, s, "acme", costing(5, monthly(10)))
		c.advance(off)
		take(t, s, "acme", leased(1, costing(2, monthly(10))))
		take(t, s, "acme", monthly(10))
		c.advance(-off)
		take(t, s, "acme", monthly(10))

		c.advance(store.LeaseTime)
		r := peekAt(t, s, "acme", monthly(10))
		assert.EqualValues(t, 3, r.Remaining, "the usage stays, and the lease lapses")
		assert.Equal(t, 17*oneDay, r.ResetAfter)
		date.set(midJanuary.Add(17 * oneDay))
		assert.EqualValues(t, 9, take(t, s, "acme", monthly(10)).Remaining)
	}
}

func TestASpentQuotaIsRefusedLocallyUntilAGrantOrAResetShows(t *testing.T) {
	t.Parallel()
	c, date := newClock(redistest.Start(t)), newWallClock(midJanuary)
	s, operator := c.node(t, date.option()), c.node(t, date.option())
	for _, makeRoom := range []func() error{
		func() error { return operator.Grant(t.Context(), "acme", costing(10, monthly(10))) },
		func() error { return operator.Reset(t.Context(), "acme", []store.Counter{monthly(10)}) },
	} {
		require.True(t, take(t, s, "acme", costing(9, monthly(10))).Allowed)
		take(t, s, "acme", monthly(10))
		fromRedis := take(t, operator, "acme", monthly(10))
		before := scripts(c.server)
		for range 100 {
			require.Equal(t, fromRedis, take(t, s, "acme", monthly(10)))
		}
		assert.Equal(t, before, scripts(c.server))

		require.NoError(t, makeRoom())
		assert.True(t, take(t, operator, "acme", leased(1, monthly(10))).Allowed)
		end(t, operator, leased(1, monthly(10)), 0)
		c.advance(time.Second)
	}
	assert.EqualValues(t, 19, take(t, s, "acme", monthly(10)).Remaining, "a reset keeps the grant")
}

func TestQuotaKeysAreBoundedAndExpire(t *testing.T) {
	t.Parallel()
	server, date := redistest.Start(t), newWallClock(midJanuary)
	s := newStore(t, server.Client(), patient, date.option())
	perMethod := monthly(10)
	perMethod.Part = strings.Repeat("/a", 1024)
	take(t, s, "acme", perMethod)
	take(t, s, "acme", leased(1, places(1)))

	keys := server.Admin.Keys(t.Context(), "*:month").Val()
	require.Len(t, keys, 1)
	assert.Less(t, server.Admin.MemoryUsage(t.Context(), keys[0]).Val(), int64(400))
	assert.InDelta(t, (17+28)*oneDay, server.Admin.PTTL(t.Context(), keys[0]).Val(), float64(time.Minute))
	assert.InDelta(t, 20*time.Second, server.Admin.PTTL(t.Context(), "tenantlimit:v1:{@acme}:exports::inflight").Val(), float64(10*time.Second))

	date.set(midJanuary.Add(oneYear + 16*oneDay))
	take(t, s, "acme", perMethod)
	assert.Greater(t, server.Admin.PTTL(t.Context(), keys[0]).Val(), 44*oneDay, "a wrong date does not bring the expiry forward")
}

func TestACorruptQuotaIsOneFault(t *testing.T) {
	t.Parallel()
	const key = "tenantlimit:v1:{@acme}:monthly::month"
	server := redistest.Start(t)
	s := newStore(t, server.Client(), patient)
	for _, damage := range [][]string{{"set", key, "text"}, {"hset", key, "state", "short"}, {"hset", key, "state", strings.Repeat("\xff", 106)}} {
		server.Do(damage...)
		_, err := try(s, "acme", monthly(10))
		require.ErrorContains(t, err, "corrupt")
		assert.True(t, take(t, s, "acme", monthly(10)).Allowed)
	}
}

// This is what the first format held for a month in New York: 700 used in December 2029,
// and 300 used and 50 reserved in January.
const format1Sample = "000000000000104000d03197f6fa1a430050a5146be81a4300d0f78829f21a430000000000c072400000000000004940" +
	"00d052a0acde1a4300d052a0acde1a430050a5146be81a430000000000e08540000000000000000000d052a0acde1a43" +
	"673d61636d65266e3d6d6f6e74686c7926703d"

func TestAQuotaStartsFromTheFirstFormat(t *testing.T) {
	t.Parallel()
	const key = "tenantlimit:v1:{@acme}:monthly::period"
	server := redistest.Start(t)
	old, err := hex.DecodeString(format1Sample)
	require.NoError(t, err)
	server.Do("set", key, string(old))
	s := newStore(t, server.Client(), patient, newWallClock(midJanuary).option())

	first := func(month time.Month) time.Time { return time.Date(2030, month, 1, 5, 0, 0, 0, time.UTC) }
	assert.Equal(t, &store.Periods{
		Current: store.PeriodUsage{Start: first(1), End: first(2), Used: 300},
		Last:    store.PeriodUsage{Start: first(0), End: first(1), Used: 700},
	}, peekAt(t, s, "acme", monthly(1000)).Periods)
	for _, remaining := range []int64{699, 698} {
		r := take(t, s, "acme", monthly(1000))
		assert.Equal(t, remaining, r.Remaining)
		assert.Equal(t, &store.Span{Start: first(1), End: first(2), Month: store.YearMonth{Year: 2030, Month: time.January}}, r.Span)
	}

	daily := monthly(1000)
	daily.Period = store.Day
	assert.EqualValues(t, 999, take(t, s, "acme", daily).Remaining, "another kind of period starts empty")

	server.Do("del", "tenantlimit:v1:{@acme}:monthly::month")
	require.NoError(t, s.Reset(t.Context(), "acme", []store.Counter{monthly(1000)}))
	assert.Zero(t, used(t, s, "acme", monthly(1000)), "a reset does not bring the old usage back")
	assert.Equal(t, string(old), server.Admin.Get(t.Context(), key).Val())
}

// Nodes of every later release must read this hash.
func TestQuotaFormat(t *testing.T) {
	t.Parallel()
	stored := map[string]string{
		"state": "00004be428001b43000000000000000008004be428001b4300ec96e24d0e1b430000000000000000000000000000f03f0101" + // the header
			"00801c515ae81a4300006fc518f21a4300000000c8c708410000000000000840000000000000000000004be428001b4308004be428001b43" + // January
			"00004be428001b4300000000000000000000000060e366410000000000000040", // a bucket
		"l12345678": "00004be428001b4300000000000000000000000060e3664100000000000000400000000000000000",
		"q0":        "313233343536373800000000f0b36a41",
	}
	c := newClock(redistest.Start(t))
	s := c.node(t, newWallClock(midJanuary).option())
	take(t, s, "acme", costing(3, monthly(10)))
	take(t, s, "acme", leased(0x3837363534333231, costing(2, monthly(10))))
	got := c.server.Admin.HGetAll(t.Context(), "tenantlimit:v1:{@acme}:monthly::month").Val()
	for field, value := range got {
		got[field] = hex.EncodeToString([]byte(value))
	}
	assert.Equal(t, stored, got)
}
