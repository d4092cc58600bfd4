package record

import (
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
)

var january = store.YearMonth{Year: 2021, Month: time.January}

// A node is a Record with a clock that stands still, at noon on a day of January 2021.
type node struct {
	*Record
	t     *testing.T
	clock atomic.Int64
}

func newNode(t *testing.T, client redis.UniversalClient) *node {
	n := &node{t: t}
	n.setDay(10)
	n.Record = New(client, "p", func() time.Time { return time.UnixMilli(n.clock.Load()) })
	n.upgrade.reuseOf = func(time.Duration) time.Duration { return 0 } // A slow machine must not change what a list has.
	t.Cleanup(func() { _ = n.Close() })
	return n
}

func noon(day int) time.Time { return time.Date(2021, time.January, day, 12, 0, 0, 0, time.UTC) }

func (n *node) setDay(day int) { n.clock.Store(noon(day).UnixMilli()) }

func (n *node) serve(tenant string, period store.Period, units int64) {
	n.Add(store.Served{Group: tenant, Name: "main", Unit: "calls", Period: period, Units: units})
}

func (n *node) flush() {
	for _, l := range n.lanes {
		require.NoError(n.t, l.send(n.t.Context(), true))
	}
}

// list returns each row as "tenant, day of its start: units", and its marks.
func (n *node) list(period store.Period) (rows []string, _ error) {
	for row, err := range n.Rows(n.t.Context(), january, period) {
		if err != nil {
			return rows, err
		}
		line := fmt.Sprintf("%s %d: %d", row.Group, row.Start.Day(), row.Used)
		if row.Final {
			line += " final"
		}
		if row.Incomplete {
			line += " incomplete"
		}
		rows = append(rows, line)
	}
	return rows, nil
}

func (n *node) expect(period store.Period, wantErr error, want ...string) {
	n.t.Helper()
	rows, err := n.list(period)
	require.ErrorIs(n.t, err, wantErr)
	assert.ElementsMatch(n.t, want, rows)
}

func TestARecordThatIsNotUsedSendsNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	require.NoError(t, newNode(t, server.Client()).Close())
	assert.NotContains(t, server.Do("info", "commandstats"), "eval")
}

func TestTheLayoutIsFixed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := newNode(t, server.Client())
	n.serve("acme", store.Month, 7)
	require.NoError(t, n.Close())
	pages := server.Admin.Keys(t.Context(), "p:*:2021-01.4:*").Val()
	require.Equal(t, []string{"p:record1:{r5}:2021-01.4:19"}, pages)
	assert.Equal(t, map[string]string{"\x80\x98\xf3\xfe\x0b\x80\xfa\xc6\x02\x08acme\x08main\x00\x0acalls": "7"}, server.Admin.HGetAll(t.Context(), pages[0]).Val())
	assert.Equal(t, time.Duration(-1), server.Admin.TTL(t.Context(), pages[0]).Val())
}

func TestNamesStayWholeOrBounded(t *testing.T) {
	t.Parallel()
	n := newNode(t, redistest.Start(t).Client())
	long := strings.Repeat("/path", 400)
	for _, part := range []string{"", "a\x00{}:\xff", long + "1", long + "2"} {
		n.Add(store.Served{Group: "{\xff}", Name: "a:b", Part: part, Unit: "tokens", Period: store.Month, Units: store.MaxLimit})
	}
	parts := map[string]bool{}
	for row, err := range n.Rows(t.Context(), january, store.Month) {
		require.NoError(t, err)
		assert.Equal(t, []any{"{\xff}", "a:b", "tokens", int64(store.MaxLimit), january}, []any{row.Group, row.Name, row.Unit, row.Used, row.Month})
		assert.LessOrEqual(t, len(row.Part), 129)
		parts[row.Part] = true
	}
	assert.Len(t, parts, 4)
	assert.Contains(t, parts, "a\x00{}:\xff")
}

func TestABatchWhoseReplyIsLostCountsOnce(t *testing.T) {
	t.Parallel()
	proxy, client := redistest.Start(t).Proxy()
	n := newNode(t, client)
	for range 20 {
		n.serve("acme", store.Month, 5)
		for _, l := range n.lanes {
			proxy.LoseReply.Store(true)
			_ = l.send(t.Context(), false)
		}
	}
	proxy.LoseReply.Store(false)
	n.expect(store.Month, nil, "acme 1: 100")
}

func TestARowIsFinalOnceEveryNodeHasPassedItsEnd(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	lastMinute := noon(10).Add(12*time.Hour - time.Minute).UnixMilli()
	killed := server.Client()
	a, b, closed, dead := newNode(t, server.Client()), newNode(t, server.Client()), newNode(t, server.Client()), newNode(t, killed)
	for _, n := range []*node{a, b, closed, dead} {
		n.clock.Store(lastMinute)
		n.serve("acme", store.Day, 1)
		n.flush()
	}
	require.NoError(t, closed.Close())
	require.NoError(t, killed.Close())
	a.expect(store.Day, nil, "acme 10: 4")

	a.clock.Add(silenceLimit.Milliseconds() / 2)
	b.clock.Add(silenceLimit.Milliseconds() / 2)
	b.flush()
	a.expect(store.Day, nil, "acme 10: 4")
	a.clock.Add(silenceLimit.Milliseconds() / 2)
	a.expect(store.Day, nil, "acme 10: 4 final")
}

func TestAnIdleNodeDoesNotHoldFinalityBack(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	idle, reader := newNode(t, server.Client()), newNode(t, server.Client())
	idle.clock.Add((12*time.Hour - time.Second).Milliseconds())
	idle.serve("acme", store.Day, 1)
	idle.flush()
	reader.clock.Store(idle.clock.Load() + 2000)
	reader.expect(store.Day, nil, "acme 10: 1")
	idle.clock.Add(2000)
	redistest.Await(t, "the row is final", func() bool {
		rows, _ := reader.list(store.Day)
		return rows[0] == "acme 10: 1 final"
	})
}

func TestARollbackIsRepairedOrMarked(t *testing.T) {
	t.Parallel()
	for name, keepFor := range map[string]time.Duration{"repaired": time.Hour, "marked": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			n := newNode(t, server.Client())
			n.keepFor = keepFor
			n.setDay(8)
			n.serve("acme", store.Day, 7)
			n.setDay(10)
			n.serve("acme", store.Day, 1000)
			n.flush()
			server.Do("save")
			n.serve("acme", store.Day, 50_000)
			n.flush()
			server.Kill()
			server.Start()

			wantLost := int64(0)
			if keepFor > 0 {
				n.expect(store.Day, nil, "acme 8: 7 final", "acme 10: 51000")
			} else {
				wantLost = 50_000
				n.expect(store.Day, store.ErrIncomplete, "acme 8: 7 final", "acme 10: 1000 incomplete")
				newNode(t, server.Client()).expect(store.Day, store.ErrIncomplete, "acme 8: 7 final", "acme 10: 1000 incomplete")
				n.expect(store.Month, nil)
			}
			lost, _ := n.Status()
			assert.Equal(t, wantLost, lost)
		})
	}
}

func TestTheLossOfANodeThatHasLeftIsNoticed(t *testing.T) {
	t.Parallel()
	for name, snapshot := range map[string]bool{"back to a snapshot": true, "back to nothing": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			stays, leaves := newNode(t, server.Client()), newNode(t, server.Client())
			stays.serve("acme", store.Month, 1)
			stays.flush()
			if snapshot {
				server.Do("save")
			}
			leaves.serve("acme", store.Month, 100)
			require.NoError(t, leaves.Close())
			stays.flush()
			server.Kill()
			server.Start()
			stays.expect(store.Month, store.ErrIncomplete, "acme 1: 1 incomplete")
		})
	}
}

func TestASuccessorMarksWhatANodeTookWithIt(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	killed := server.Client()
	first, successor := newNode(t, killed), newNode(t, server.Client())
	first.setDay(8)
	first.serve("acme", store.Day, 7)
	first.setDay(10)
	first.serve("acme", store.Day, 1)
	first.flush()
	server.Freeze()
	require.NoError(t, killed.Close())
	first.serve("acme", store.Day, 500)

	successor.setDay(11)
	successor.serve("acme", store.Day, 2)
	redistest.Linger(sendEvery + 2*shortestOutage)
	server.Thaw()
	successor.flush()
	successor.setDay(12)
	successor.expect(store.Day, store.ErrIncomplete, "acme 8: 7 final", "acme 10: 1 final incomplete", "acme 11: 2 final incomplete")
}

// Any mix of a lane's keys may be evicted, with or without the node that wrote them still there to send its batches again.
func TestEvictionIsNeverSilentAndNeverBillsTwice(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	for mix := 1; mix < 16; mix++ {
		if mix == 8 {
			continue // Nothing is evicted.
		}
		server.Do("flushall")
		n := newNode(t, server.Client())
		n.serve("acme", store.Month, 10)
		n.flush()
		n.flush()
		writerLeft := mix&8 != 0
		if writerLeft {
			require.NoError(t, n.Close())
		}
		pageKey := server.Admin.Keys(t.Context(), "p:*:2021-01.4:*").Val()[0]
		indexKey := pageKey[:strings.LastIndexByte(pageKey, ':')]
		evicted := []string{"del"}
		for i, key := range []string{pageKey, indexKey, strings.TrimSuffix(indexKey, ":2021-01.4")} {
			if mix&(1<<i) != 0 {
				evicted = append(evicted, key)
			}
		}
		server.Do(evicted...)

		rows, err := n.list(store.Month)
		if err == nil {
			assert.Equal(t, []string{"acme 1: 10"}, rows, "%v, and the writer left: %v", evicted, writerLeft)
		} else {
			require.ErrorIs(t, err, store.ErrIncomplete)
			assert.Subset(t, []string{"acme 1: 10 incomplete"}, rows, "%v, and the writer left: %v", evicted, writerLeft)
		}
		require.NoError(t, n.Close())
	}
}

func TestARowThatIsCorruptOrTooLargeIsMarked(t *testing.T) {
	t.Parallel()
	for _, value := range []string{"junk", fmt.Sprint(int64(math.MaxInt64))} {
		server := redistest.Start(t)
		n := newNode(t, server.Client())
		n.serve("acme", store.Month, 10)
		n.flush()
		key := server.Admin.Keys(t.Context(), "p:*:2021-01.4:*").Val()[0]
		server.Do("hset", key, server.Admin.HKeys(t.Context(), key).Val()[0], value)
		n.serve("acme", store.Month, 10)
		_, err := n.list(store.Month)
		require.ErrorIs(t, err, store.ErrIncomplete)
	}
}

func TestUsageWithNoRoomIsCountedAndMarked(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := newNode(t, server.Client())
	n.start.Do(func() {}) // Nothing is sent meanwhile.
	n.serve("acme", store.Month, 1)
	n.serve("globex", store.Month, 1)
	for _, l := range n.lanes {
		l.pending.usage.bytes += maxPendingBytes
	}
	n.serve("acme", store.Month, 10)
	for i := range 100 {
		n.serve(fmt.Sprint(i), store.Day, 1)
	}
	n.flush()
	rows, err := n.list(store.Day)
	require.ErrorIs(t, err, store.ErrIncomplete)
	lost, _ := n.Status()
	assert.Equal(t, int64(100-len(rows)), lost)
	assert.Positive(t, lost)
	n.expect(store.Month, nil, "acme 1: 11", "globex 1: 1")
}

func TestRowsAreRemovedOnlyWhenBothClocksHaveAgreedForADay(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := newNode(t, server.Client())
	n.serve("acme", store.Month, 1)
	n.serve("acme", store.Hour, 2)
	require.NoError(t, n.Close())
	pruneAt := func(year int, month time.Month, day int) {
		for _, l := range n.lanes {
			require.NoError(t, l.prune(t.Context(), time.Date(year, month, day, 12, 0, 0, 0, time.UTC)))
		}
	}

	require.NoError(t, n.prune(t.Context()), "only Redis's clock is years ahead")
	pruneAt(2025, time.June, 1)
	pruneAt(2021, time.March, 31)
	pruneAt(2021, time.April, 1)
	n.expect(store.Hour, nil, "acme 10: 2")
	pruneAt(2021, time.April, 2)
	n.expect(store.Hour, nil)
	pruneAt(2022, time.February, 27)
	pruneAt(2022, time.February, 28)
	n.expect(store.Month, nil, "acme 1: 1")
	pruneAt(2022, time.March, 1)
	pruneAt(2022, time.March, 2)
	assert.Empty(t, server.Admin.Keys(t.Context(), "p:*:2021-01*").Val())

	n.clock.Store(noon(1).AddDate(0, 14, 0).UnixMilli())
	n.expect(store.Month, store.ErrExpired)
}

func TestANodeWhoseClockIsAheadRemovesNothing(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n, today := newNode(t, server.Client()), time.Now()
	n.clock.Store(today.UnixMilli())
	n.serve("acme", store.Month, 1)
	n.flush()
	keys := server.Admin.Keys(t.Context(), "p:*.4*").Val()
	for years := range 5 {
		n.clock.Store(today.AddDate(years, 0, 0).UnixMilli())
		require.NoError(t, n.prune(t.Context()))
	}
	assert.Len(t, keys, 2)
	assert.ElementsMatch(t, keys, server.Admin.Keys(t.Context(), "p:*.4*").Val())
}
