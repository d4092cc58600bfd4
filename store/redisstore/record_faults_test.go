package redisstore_test

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore/internal/record"
)

// recordClock runs from the middle of a month, so that no test meets the end of one.
var recordClock = func() func() time.Time {
	began := time.Now()
	return func() time.Time { return time.Date(2027, time.March, 15, 0, 0, 0, 0, time.UTC).Add(time.Since(began)) }
}()

func openRecord(tb testing.TB, client redis.UniversalClient) *record.Record {
	r := record.New(client, "tenantlimit", recordClock)
	tb.Cleanup(func() { _ = r.Close() })
	return r
}

func addToRecord(r *record.Record, tenant string, units int64) {
	r.Add(store.Served{Group: tenant, Name: "monthly", Unit: "tokens", Period: store.Month, Units: units})
}

// fillRecord serves each of some tenants once, and returns the right totals.
func fillRecord(r *record.Record, tenants int) map[string]int64 {
	served := map[string]int64{}
	for i := range tenants {
		served[fmt.Sprint("tenant-", i)] = int64(1 + i)
		addToRecord(r, fmt.Sprint("tenant-", i), int64(1+i))
	}
	return served
}

// readRecord returns each tenant's total. It calls each of during after every row.
func readRecord(t *testing.T, r *record.Record, during ...func(row store.Row)) (map[string]int64, error) {
	totals := map[string]int64{}
	for row, err := range r.Rows(t.Context(), store.MonthOf(recordClock()), store.Month) {
		if err != nil {
			return totals, err
		}
		require.Zero(t, totals[row.Group], "%s is listed twice", row.Group)
		totals[row.Group] = row.Used
		for _, f := range during {
			f(row)
		}
	}
	return totals, nil
}

const recordTenants = 300

// A recordFleet is three nodes that serve recordTenants until it is stopped.
type recordFleet struct {
	t       *testing.T
	nodes   []*record.Record
	stopped atomic.Bool
	running sync.WaitGroup

	mu     sync.Mutex
	served map[string]int64
}

func startRecordFleet(t *testing.T, client redis.UniversalClient) *recordFleet {
	f := &recordFleet{t: t, served: map[string]int64{}}
	for range 3 {
		node := openRecord(t, client)
		f.nodes = append(f.nodes, node)
		f.running.Go(func() {
			for i := 0; !f.stopped.Load(); i++ {
				tenant, units := fmt.Sprint("tenant-", i%recordTenants), int64(1+i%7)
				f.mu.Lock()
				f.served[tenant] += units
				f.mu.Unlock()
				addToRecord(node, tenant, units)
				if i%20 == 0 {
					time.Sleep(5 * time.Millisecond)
				}
			}
		})
	}
	t.Cleanup(f.stop)
	f.awaitSending()
	return f
}

func (f *recordFleet) stop() {
	f.stopped.Store(true)
	f.running.Wait()
}

// awaitSending waits until every node has reached Redis, and lists every tenant. No list may have more than was served.
func (f *recordFleet) awaitSending() {
	lastFailure := ""
	for _, node := range f.nodes {
		redistest.Await(f.t, "the node lists", func() bool {
			totals, err := readRecord(f.t, node)
			f.mu.Lock()
			served := maps.Clone(f.served)
			f.mu.Unlock()
			for tenant, used := range totals {
				require.LessOrEqual(f.t, used, served[tenant], tenant)
			}
			if err != nil && err.Error() != lastFailure {
				lastFailure = err.Error()
				f.t.Log(lastFailure)
			}
			return err == nil && len(totals) == recordTenants
		})
	}
}

func (f *recordFleet) expectExactBills(client redis.UniversalClient) {
	f.awaitSending()
	f.stop()
	for _, node := range f.nodes {
		require.NoError(f.t, node.Close())
		lost, _ := node.Status()
		assert.Zero(f.t, lost)
	}
	totals, err := readRecord(f.t, openRecord(f.t, client))
	require.NoError(f.t, err)
	assert.Equal(f.t, f.served, totals)
}

func TestRecordIsExactThroughAServersFaults(t *testing.T) {
	t.Parallel()
	const outage = 1500 * time.Millisecond
	restart := func(s *redistest.Server) { s.Kill(); redistest.Linger(outage); s.Start() }
	refuse := func(setting, value string) func(*redistest.Server) {
		return func(s *redistest.Server) {
			s.Do("config", "set", setting, value)
			redistest.Linger(outage)
			s.Do("config", "set", setting, "0")
		}
	}
	for name, fault := range map[string]struct {
		config []string
		happen func(*redistest.Server)
	}{
		"killed, with a log":      {[]string{"appendonly yes"}, restart},
		"killed, with nothing":    {nil, restart},
		"killed, with a snapshot": {nil, func(s *redistest.Server) { s.Do("save"); redistest.Linger(outage); restart(s) }},
		"frozen":                  {nil, func(s *redistest.Server) { s.Freeze(); redistest.Linger(outage); s.Thaw() }},
		"full":                    {nil, refuse("maxmemory", "1")},
		"short of replicas":       {nil, refuse("min-replicas-to-write", "1")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t, fault.config...)
			// The short timeout makes a frozen server hold several copies of a batch.
			client := redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: 300 * time.Millisecond, PoolSize: 60}))
			fleet := startRecordFleet(t, client)
			fault.happen(server)
			fleet.expectExactBills(server.Client())
		})
	}
}

func TestRecordIsExactThroughAFailoverToAReplicaThatIsBehind(t *testing.T) {
	t.Parallel()
	primary, replica, _, client := redistest.StartSentinel(t)
	fleet := startRecordFleet(t, client)
	primary.Do("acl", "setuser", "default", "-psync", "-sync")
	primary.Do("client", "kill", "type", "replica")
	// Each node sends a batch that the replica lacks. This must not linger, since
	// the sentinel promotes no replica that has been cut off for five seconds.
	time.Sleep(1200 * time.Millisecond)
	primary.Kill()
	redistest.Await(t, "the replica is promoted", func() bool { return strings.Contains(replica.Do("info", "replication"), "role:master") })
	fleet.expectExactBills(client)
}

func TestRecordIsExactThroughAReshardAndAWrapper(t *testing.T) {
	t.Parallel()
	servers, cluster := redistest.StartCluster(t)
	client := struct{ redis.UniversalClient }{cluster}
	fleet := startRecordFleet(t, client)

	var moving atomic.Bool
	moving.Store(true)
	var listing sync.WaitGroup
	listing.Go(func() {
		for moving.Load() {
			if totals, err := readRecord(t, fleet.nodes[0]); err == nil {
				assert.Len(t, totals, recordTenants)
			}
		}
	})
	for lane := range 8 {
		redistest.MoveSlot(t, servers, fmt.Sprintf("{r%d}", lane))
	}
	moving.Store(false)
	listing.Wait()
	fleet.expectExactBills(client)
}

func TestRecordMarksOnlyANodeThatIsKilledDuringAnOutage(t *testing.T) {
	t.Parallel()
	for name, duringOutage := range map[string]bool{"during an outage": true, "at any other time": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			doomedClient := server.Client()
			doomed, survivor := openRecord(t, doomedClient), openRecord(t, server.Client())
			for _, node := range []*record.Record{doomed, survivor} {
				addToRecord(node, "acme", 10)
				_, err := readRecord(t, node)
				require.NoError(t, err)
			}
			if duringOutage {
				server.Freeze()
			}
			require.NoError(t, doomedClient.Close())
			addToRecord(survivor, "acme", 1)
			redistest.Linger(2500 * time.Millisecond)
			server.Thaw()

			totals, err := readRecord(t, survivor, func(row store.Row) { assert.Equal(t, duringOutage, row.Incomplete) })
			assert.Equal(t, map[string]int64{"acme": 21}, totals)
			if duringOutage {
				require.ErrorIs(t, err, store.ErrIncomplete)
			} else {
				require.NoError(t, err)
			}
		})
	}
}

func TestRecordListIsWholeOrFailsIfRedisRestartsMeanwhile(t *testing.T) {
	t.Parallel()
	for name, saved := range map[string]bool{"with its data": true, "empty": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			writer := openRecord(t, server.Client())
			served := fillRecord(writer, 1000)
			require.NoError(t, writer.Close())
			if saved {
				server.Do("save")
			}
			restart := sync.OnceFunc(func() { server.Kill(); server.Start() })
			totals, err := readRecord(t, openRecord(t, server.Client()), func(store.Row) { restart() })
			if !saved {
				require.Error(t, err)
			} else if err == nil {
				assert.Equal(t, served, totals)
			}
		})
	}
}

func TestRecordOutlivesVolatileEviction(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "maxmemory 4mb", "maxmemory-policy volatile-lru")
	writer := openRecord(t, server.Client())
	served := fillRecord(writer, 1000)
	require.NoError(t, writer.Close())
	for i := range 200 {
		server.Do("set", fmt.Sprint("cached-", i), strings.Repeat("x", 50_000), "ex", "1000")
	}
	require.NotContains(t, server.Do("info", "stats"), "evicted_keys:0")
	totals, err := readRecord(t, openRecord(t, server.Client()))
	require.NoError(t, err)
	assert.Equal(t, served, totals)
}

func TestRecordTakesUsageWhileRedisIsStopped(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	node := openRecord(t, server.Client())
	addToRecord(node, "acme", 1)
	_, err := readRecord(t, node)
	require.NoError(t, err)
	server.Do("save")
	server.Kill()

	addToRecord(node, "acme", 5000)
	_, err = readRecord(t, node)
	require.Error(t, err)
	server.Start()
	redistest.Await(t, "the usage arrives", func() bool {
		totals, err := readRecord(t, node)
		return err == nil && totals["acme"] == 5001
	})
	_, err = node.Status()
	require.NoError(t, err)
}

func TestRecordCloseFailsIfUsageIsUnsent(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*redistest.Server){"frozen": (*redistest.Server).Freeze, "dead": (*redistest.Server).Kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			node := openRecord(t, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})))
			fail(server)
			addToRecord(node, "acme", 5000)
			require.ErrorContains(t, node.Close(), "5000 units")
			addToRecord(node, "acme", 1)
			lost, _ := node.Status()
			assert.Equal(t, int64(5001), lost)
		})
	}
}

func TestRecordWaitsForARingToBeWhole(t *testing.T) {
	t.Parallel()
	one, two := redistest.Start(t), redistest.Start(t, "appendonly yes")
	ring := redistest.Closing(t, redis.NewRing(&redis.RingOptions{
		Addrs: map[string]string{"one": one.Addr, "two": two.Addr}, HeartbeatFrequency: 20 * time.Millisecond, DialerRetries: 1, MaxRetries: -1,
	}))
	fleet := startRecordFleet(t, ring)
	two.Kill()
	redistest.Await(t, "the Ring drops the shard", func() bool { return ring.Len() == 1 })
	_, err := readRecord(t, fleet.nodes[0])
	require.ErrorContains(t, err, "1 of the Ring's shards")
	redistest.Await(t, "the node says why it cannot send", func() bool {
		_, err := fleet.nodes[0].Status()
		return err != nil
	})
	two.Start()
	fleet.expectExactBills(ring)
}
