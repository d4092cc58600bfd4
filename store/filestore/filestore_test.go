package filestore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
	"github.com/tenantlimit/tenantlimit/store/storetest"
)

const day = 24 * time.Hour

var (
	monthly = store.Counter{Name: "monthly", Limit: 1e9, Window: 31 * day, Cost: 1, Kind: store.Periodic, Period: store.Month}
	daily   = store.Counter{Name: "daily", Limit: 1e9, Window: day, Cost: 1}
)

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "usage") }

func open(t *testing.T, path string, opts ...store.Option) *filestore.Store {
	t.Helper()
	s, err := filestore.OpenWith(path, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func take(t *testing.T, s store.Store, group string, counters ...store.Counter) {
	assert.NoError(t, s.Take(context.Background(), group, counters, make([]store.Result, len(counters))))
}

func peek(t *testing.T, s store.Store, group string, c store.Counter) store.Result {
	results := make([]store.Result, 1)
	require.NoError(t, s.Peek(t.Context(), group, []store.Counter{c}, results))
	return results[0]
}

func used(t *testing.T, s store.Store, group string, c store.Counter) int64 {
	return c.Limit - peek(t, s, group, c).Remaining
}

var january = store.YearMonth{Year: 2030, Month: time.January}

// rows returns a list that must be whole.
func rows(t *testing.T, s store.Ledger, month store.YearMonth, period store.Period) (rows []store.Row) {
	for row, err := range s.Rows(t.Context(), month, period) {
		require.NoError(t, err)
		rows = append(rows, row)
	}
	return rows
}

// serve records calls under the monthly counter's name.
func serve(s store.Ledger, group string, period store.Period, units int64) {
	s.Record(store.Served{Group: group, Name: monthly.Name, Unit: "calls", Units: units, Period: period})
}

func billed(t *testing.T, s store.Ledger, month store.YearMonth, period store.Period) (units int64) {
	for _, row := range rows(t, s, month, period) {
		units += row.Used
	}
	return units
}

func contents(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

type clock struct{ elapsed atomic.Int64 }

func (c *clock) advance(d time.Duration) { c.elapsed.Add(int64(d)) }
func (c *clock) now() time.Time {
	return time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(c.elapsed.Load()))
}

func TestConformance(t *testing.T) {
	t.Parallel()
	storetest.Run(t, func(t *testing.T) store.Store { return open(t, newPath(t)) })
	storetest.RunWithClock(t, func(t *testing.T, now func() time.Time) store.Store {
		return open(t, newPath(t), store.WithClock(now))
	})
}

func TestItIsABoundedLedgerThatALimiterCallsDirectly(t *testing.T) {
	s, err := filestore.Open(newPath(t))
	require.NoError(t, err)
	assert.Implements(t, (*store.Ledger)(nil), s)
	assert.Equal(t, store.Status{Bounded: true, MaxKeys: 4_000_000}, s.Status())
	assert.NotNil(t, memory.Of(s))
	assert.Nil(t, memory.Of(struct{ *filestore.Store }{s}), "a user's wrapper is not bypassed")

	require.NoError(t, s.Close())
	require.NoError(t, s.Close())
	take(t, s, "acme", monthly)
	assert.EqualValues(t, 1, used(t, s, "acme", monthly), "it decides after Close")
}

// Saves come between the steps, so a change that the store did not notice is missing after the next restart.
func TestRestartsChangeNothingThatIsKept(t *testing.T) {
	filestore.RewriteOften(t)
	synctest.Test(t, func(t *testing.T) {
		random, clock, path := rand.New(rand.NewPCG(1, 2)), new(clock), newPath(t)
		s := open(t, path, store.WithClock(clock.now))
		want, err := store.NewMemory(store.WithClock(clock.now))
		require.NoError(t, err)
		defer want.Close()

		group := strings.Repeat("long\xff", 500)
		counters := []store.Counter{
			{Name: "sliding", Limit: 20, Window: time.Hour},
			{Name: "exact", Part: group, Limit: 20, Window: time.Hour, Algorithm: store.Exact},
			{Name: "fixed", Limit: 20, Window: time.Hour, Algorithm: store.Fixed},
			{Name: "period", Limit: 20, Window: time.Hour, Kind: store.Periodic, Period: store.Hour},
		}
		refunds := map[string]func(){}
		for step := range 1000 {
			c := &counters[random.IntN(len(counters))]
			c.Cost, c.Refundable = 1+random.Int64N(5), true
			call := []store.Counter{*c}
			got, wanted := make([]store.Result, 2), make([]store.Result, 2)
			switch random.IntN(11) {
			case 10:
				if c.Kind == store.Periodic {
					require.NoError(t, s.Grant(t.Context(), group, *c))
					require.NoError(t, want.Grant(t.Context(), group, *c))
				}
				served := store.Served{Group: group, Name: c.Name, Part: c.Part, Unit: "calls", Units: c.Cost, Period: store.Day}
				s.Record(served)
				want.Record(served)
			case 0:
				require.NoError(t, s.Reset(t.Context(), group, call))
				require.NoError(t, want.Reset(t.Context(), group, call))
			case 1:
				require.NoError(t, s.Overdraw(t.Context(), group, call, got))
				require.NoError(t, want.Overdraw(t.Context(), group, call, wanted))
			case 2, 3:
				if refund := refunds[c.Name]; refund != nil {
					refund()
					delete(refunds, c.Name)
				}
			case 4:
				require.NoError(t, s.Close())
				clock.advance(time.Duration(random.IntN(600)) * time.Second)
				s = open(t, path, store.WithClock(clock.now))
				clear(refunds)
				require.ElementsMatch(t, rows(t, want, january, store.Day), rows(t, s, january, store.Day), "step %d", step)
				for _, c := range counters {
					c.Cost = 1
					if c.Window == time.Minute {
						require.NoError(t, want.Reset(t.Context(), group, []store.Counter{c}))
					}
					require.Equal(t, peek(t, want, group, c), peek(t, s, group, c), "step %d, %s", step, c.Name)
				}
			case 5:
				if c.Period != 0 {
					c.Period = []store.Period{store.Hour, store.Hour, store.Day}[random.IntN(3)]
				} else if c.Algorithm != store.Sliding {
					c.Window = []time.Duration{time.Minute, time.Hour, day}[random.IntN(3)]
				}
				call[0] = *c
				fallthrough
			default:
				if random.IntN(2) == 0 {
					call = append(call, store.Counter{Name: "short", Limit: 100, Window: time.Second, Cost: 1})
				}
				require.NoError(t, s.Take(t.Context(), group, call, got[:len(call)]))
				require.NoError(t, want.Take(t.Context(), group, call, wanted[:len(call)]))
				refunds[c.Name] = func() {
					require.NoError(t, s.Refund(t.Context(), group, call[:1], []store.Receipt{got[0].Receipt}))
					require.NoError(t, want.Refund(t.Context(), group, call[:1], []store.Receipt{wanted[0].Receipt}))
				}
			}
			clock.advance(time.Duration(1+random.IntN(40)) * time.Second)
			time.Sleep(600 * time.Millisecond)
		}
	})
}

func TestCloseKeepsEveryConcurrentCharge(t *testing.T) {
	slow.Long(t)
	filestore.RewriteOften(t)
	path := newPath(t)
	s := open(t, path)
	var rounds atomic.Int64
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for start := time.Now(); time.Since(start) < 1200*time.Millisecond; rounds.Add(1) {
				for tenant := range 50 {
					take(t, s, fmt.Sprint(tenant), daily, monthly)
					serve(s, fmt.Sprint(tenant), store.Year, 1)
				}
			}
		})
	}
	callers.Wait()
	require.NoError(t, s.Close())
	s = open(t, path)
	assert.Equal(t, 50*rounds.Load(), billed(t, s, thisDecember(), store.Year))
	for tenant := range 50 {
		assert.Equal(t, rounds.Load(), used(t, s, fmt.Sprint(tenant), daily))
		assert.Equal(t, rounds.Load(), used(t, s, fmt.Sprint(tenant), monthly))
	}
}

func TestWhatARestartDrops(t *testing.T) {
	clock, path := new(clock), newPath(t)
	minute, longer, reserve := daily, daily, monthly
	minute.Name, minute.Window = "minute", time.Minute
	longer.Window, reserve.Lease = time.Minute+time.Second, 1
	place := store.Counter{Name: "place", Kind: store.InFlight, Limit: 1, Window: store.LeaseTime, Cost: 1, Lease: 2}
	s := open(t, path, store.WithClock(clock.now))
	take(t, s, "acme", minute, longer, monthly)
	take(t, s, "acme", reserve, place)
	require.NoError(t, s.Close())

	s = open(t, path, store.WithClock(clock.now))
	assert.Zero(t, used(t, s, "acme", minute))
	assert.Zero(t, used(t, s, "acme", place))
	assert.EqualValues(t, 1, used(t, s, "acme", longer))
	assert.EqualValues(t, 1, used(t, s, "acme", monthly))
	require.NoError(t, s.Close())

	clock.advance(40 * day)
	s = open(t, path, store.WithClock(clock.now))
	assert.Equal(t, 1, s.Status().Keys)
	assert.Zero(t, used(t, s, "acme", monthly))
	assert.EqualValues(t, 1, peek(t, s, "acme", monthly).Periods.Last.Used)
}

func TestAClockThatWasSetBackLengthensNoWindow(t *testing.T) {
	clock, path := new(clock), newPath(t)
	s := open(t, path, store.WithClock(clock.now))
	take(t, s, "acme", daily, monthly)
	require.NoError(t, s.Close())
	clock.advance(-10 * day)
	s = open(t, path, store.WithClock(clock.now))
	clock.advance(day - 1)
	assert.EqualValues(t, 1, used(t, s, "acme", daily))
	clock.advance(1)
	assert.Zero(t, used(t, s, "acme", daily))
	clock.advance(9 * day)
	assert.EqualValues(t, 1, used(t, s, "acme", monthly))
}

func TestOpenDropsNothingAtTheCap(t *testing.T) {
	path := newPath(t)
	s := open(t, path)
	for tenant := range 10 {
		take(t, s, fmt.Sprint(tenant), daily, monthly)
	}
	require.NoError(t, s.Close())
	s = open(t, path, store.WithMaxKeys(4))
	assert.Equal(t, 20, s.Status().Keys)
	for tenant := range 10 {
		take(t, s, fmt.Sprint(tenant), daily, monthly)
		assert.EqualValues(t, 4, used(t, s, fmt.Sprint(tenant), daily)+used(t, s, fmt.Sprint(tenant), monthly))
	}
}

func TestTheFileStaysSmall(t *testing.T) {
	slow.Sequential(t)
	filestore.RewriteOften(t)
	hourly, rolling := monthly, daily
	hourly.Period, rolling.Window = store.Hour, time.Hour
	for name, c := range map[string]struct{ newTenants, restarts bool }{
		"the same tenants": {}, "tenants come and go": {newTenants: true}, "and it restarts": {newTenants: true, restarts: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				path := newPath(t)
				s := open(t, path)
				// These rounds write 40 KB each. The counters of up to four are needed at once.
				for round := range 20 {
					for tenant := range 100 {
						if c.newTenants {
							tenant += 100 * round
						}
						take(t, s, fmt.Sprintf("%02000d", tenant), hourly, rolling)
					}
					time.Sleep(time.Hour)
					if c.restarts {
						require.NoError(t, s.Close())
						s = open(t, path)
					}
					info, err := os.Stat(path)
					require.NoError(t, err)
					require.Less(t, info.Size(), int64(300<<10), "round %d", round)
				}
			})
		})
	}
}

func TestAnIdleStoreSeldomWritesAndThenSavesWithinASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		s := open(t, path)
		take(t, s, "acme", monthly)
		time.Sleep(time.Second)
		before := len(contents(t, path))
		time.Sleep(365 * day)
		idle := len(contents(t, path))
		assert.Less(t, idle-before, 1000, "bytes written in a year")

		take(t, s, "acme", daily)
		time.Sleep(time.Second)
		assert.Contains(t, string(contents(t, path)[idle:]), daily.Name)
	})
}
