package redisoverrides_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A link is a client's hook that can cut it off from Redis, and counts its reads of the whole hash.
type link struct {
	cut       atomic.Bool
	fullReads atomic.Int64
}

func (*link) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*link) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (l *link) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if l.cut.Load() {
			return errors.New("cut off")
		}
		if cmd.Name() == "hgetall" {
			l.fullReads.Add(1)
		}
		return next(ctx, cmd)
	}
}

func newLinkedNode(t *testing.T, server *redistest.Server) (node, *link) {
	l, client := new(link), server.Client()
	client.AddHook(l)
	// The wrapper keeps New from copying the client, which before go-redis 9.24 drops its hooks.
	return newNode(t, struct{ redis.UniversalClient }{client}), l
}

func block(tenant string) policy.Override { return override(tenant, policy.PerHour(0), time.Hour) }

func (n node) set(t *testing.T, o policy.Override) policy.Override {
	t.Helper()
	require.NoError(t, n.SetOverride(t.Context(), o))
	return o
}

// clear makes one change, to the tenant's main budget.
func (n node) clear(t *testing.T, tenant string) {
	t.Helper()
	_, err := n.ClearOverride(t.Context(), tenant, "ops", policy.Target{})
	require.NoError(t, err)
}

// tenants returns those that have a field with this prefix, in order.
func tenants(t *testing.T, server *redistest.Server, prefix string) []string {
	var found []string
	for _, field := range server.Admin.HKeys(t.Context(), key).Val() {
		if tenant, ok := strings.CutPrefix(field, prefix); ok {
			found = append(found, tenant)
		}
	}
	slices.Sort(found)
	return found
}

// converge waits until Redis, the nodes and one that starts afterwards have just these overrides.
func converge(t *testing.T, server *redistest.Server, nodes []node, want ...policy.Override) {
	t.Helper()
	var ids []string
	for _, o := range want {
		ids = append(ids, o.Tenant)
	}
	redistest.Await(t, "Redis has the overrides", func() bool { return slices.Equal(ids, tenants(t, server, "t:")) })
	for _, n := range append(nodes, newNode(t, server.Client())) {
		redistest.Await(t, "the node has the overrides", func() bool { return slices.EqualFunc(n.Set.Overrides(), want, policy.Override.Equal) })
	}
}

func restart(server *redistest.Server) {
	server.Kill()
	server.Start()
}

func TestLatestChangesSurviveAnOldSnapshot(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, b := newNode(t, server.Client()), newNode(t, server.Client())
	a.set(t, block("cleared"))
	a.set(t, block("raised"))
	server.Do("save")
	a.clear(t, "cleared")
	added := a.set(t, block("added"))
	raised := b.set(t, override("raised", policy.PerHour(100), time.Minute))

	restart(server)
	converge(t, server, []node{a, b}, added, raised)
	assert.Len(t, a.Log.Lines(`override set" tenant=cleared`), 1, "it never came back into force")
}

func TestAChangeThatOneNodeKnowsSurvivesAnEmptyRestart(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	writer, writerLink := newLinkedNode(t, server)
	other, otherLink := newLinkedNode(t, server)
	cleared, kept := writer.set(t, block("cleared")), writer.set(t, block("kept"))
	converge(t, server, []node{other}, cleared, kept)
	require.NoError(t, other.Err())

	otherLink.cut.Store(true)
	writer.clear(t, "cleared")
	added := writer.set(t, block("added"))
	writerLink.cut.Store(true)
	restart(server)

	// The node that is behind gets there first.
	otherLink.cut.Store(false)
	redistest.Await(t, "the hash is back", func() bool { return server.Do("exists", key) == "1" })
	writerLink.cut.Store(false)
	converge(t, server, []node{writer, other}, added, kept)
}

func TestLatestChangesSurviveAFailoverToAReplicaThatWasBehind(t *testing.T) {
	t.Parallel()
	primary, replica, _, client := redistest.StartSentinel(t)
	a, b := newNode(t, client), newNode(t, client)
	a.set(t, block("cleared"))
	redistest.Await(t, "the replica has it", func() bool { return len(tenants(t, replica, "t:")) == 1 })

	// With a password that the primary does not expect, the replica cannot reconnect.
	replica.Do("config", "set", "masterauth", "unexpected")
	primary.Do("client", "kill", "type", "replica")
	a.clear(t, "cleared")
	added := a.set(t, block("added"))
	require.Equal(t, []string{"cleared"}, tenants(t, replica, "t:"))

	primary.Kill()
	converge(t, replica, []node{a, b}, added)
}

func TestAChangeAfterALossBeatsOneThatItsNodeNeverSaw(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	early, earlyLink := newLinkedNode(t, server)
	for range 3 {
		early.set(t, override("cleared", policy.PerHour(0), 48*time.Hour))
		early.set(t, block("raised"))
	}
	kept := early.set(t, block("kept"))
	earlyLink.cut.Store(true)
	restart(server)

	late := newNode(t, server.Client())
	late.clear(t, "cleared")
	raised := late.set(t, override("raised", policy.PerHour(100), time.Hour))
	earlyLink.cut.Store(false)
	converge(t, server, []node{early, late}, kept, raised)
	assert.Greater(t, server.Admin.PTTL(t.Context(), key).Val(), 48*time.Hour, "the clear outlasts what it cleared")
}

func TestChangesStayInOrderWhenRedisClockGoesBack(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	ahead := time.Now().Add(30 * time.Minute)
	server.Do("hset", key, "revision", "1", "s:acme", tombstone(ahead, ahead))
	a, b := newNode(t, server.Client()), newNode(t, server.Client())
	converge(t, server, []node{a, b}, a.set(t, block("acme")))
}

func TestNodesThatWriteAtOnceAgree(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var nodes []node
	var want []policy.Override
	var writers sync.WaitGroup
	for i := range 3 {
		n, own := newNode(t, server.Client()), block(fmt.Sprint("own", i))
		nodes, want = append(nodes, n), append(want, own)
		writers.Go(func() {
			for limit := range int64(5) {
				assert.NoError(t, n.SetOverride(t.Context(), override("shared", policy.PerHour(limit), time.Hour)))
				assert.NoError(t, n.SetOverride(t.Context(), own))
			}
		})
	}
	writers.Wait()
	nodes[0].clear(t, "shared")
	converge(t, server, nodes, want...)
}

func tombstone(at, until time.Time) string {
	return fmt.Sprintf(`{"version":%d,"at_ms":%d,"until_ms":%d}`, at.UnixMicro(), at.UnixMilli(), until.UnixMilli())
}

func TestTombstonesEnd(t *testing.T) {
	t.Parallel()
	server, now := redistest.Start(t), time.Now()
	server.Do("hset", key, "revision", "1",
		"s:over", tombstone(now.Add(-3*time.Hour), now.Add(-61*time.Minute)),
		"s:recent", tombstone(now.Add(-3*time.Hour), now.Add(-50*time.Minute)),
		"s:shortened", tombstone(now.Add(-3*time.Hour), now.Add(time.Hour)),
		"t:shortened", `{"unlimited":true,"reason":"ended","by":"ops","until_ms":1}`)
	newNode(t, server.Client()).clear(t, "unknown")
	assert.Equal(t, []string{"recent", "shortened", "unknown"}, tenants(t, server, "s:"))
	assert.Empty(t, tenants(t, server, "t:"))
	assert.InDelta(t, 2*time.Hour, server.Admin.PTTL(t.Context(), key).Val(), float64(time.Minute))
}

func TestTheOldestTombstonesMakeWay(t *testing.T) {
	server, now := redistest.Start(t), time.Now()
	command := []string{"hset", key, "revision", "1"}
	for i := range 10_000 {
		command = append(command, fmt.Sprintf("s:%05d", i), tombstone(now.Add(time.Duration(i-20_000)*time.Second), now.Add(48*time.Hour)))
	}
	server.Do(command...)
	a, b := newNode(t, server.Client()), newNode(t, server.Client())
	a.clear(t, "newest")
	b.set(t, block("acme"))
	stamped := tenants(t, server, "s:")
	require.Len(t, stamped, 10_001)
	assert.Equal(t, "00001", stamped[0])
	assert.Equal(t, []string{"acme", "newest"}, stamped[9_999:])
}

// calls returns how often Redis has run a command, in scripts too.
func calls(t *testing.T, server *redistest.Server, command string) int {
	_, rest, found := strings.Cut(server.Do("info", "commandstats"), "cmdstat_"+command+":calls=")
	if !found {
		return 0
	}
	number, _, _ := strings.Cut(rest, ",")
	n, err := strconv.Atoi(number)
	require.NoError(t, err)
	return n
}

// fill stores overrides with the longest reasons, and no stamps.
func fill(server *redistest.Server, n int) {
	record := fmt.Sprintf(`{"limit":1,"reason":%q,"by":"ops","until_ms":%d}`, strings.Repeat("x", 1000), time.Now().Add(time.Hour).UnixMilli())
	command := []string{"hset", key, "revision", "1"}
	for i := range n {
		command = append(command, fmt.Sprint("t:", i), record)
	}
	server.Do(command...)
}

func TestAWriteCostsTheSameAmongManyOverrides(t *testing.T) {
	server := redistest.Start(t)
	fill(server, 9_990)
	writer := newNode(t, server.Client())
	writer.set(t, block("first"))
	reader := newNode(t, server.Client())
	redistest.Await(t, "the reader has them", func() bool { return len(reader.Set.Overrides()) == 9_991 })

	server.Do("config", "resetstat")
	writer.set(t, block("second"))
	writer.set(t, block("third"))
	writer.clear(t, "17")
	writer.set(t, block("fourth"))
	redistest.Await(t, "the reader has the changes", func() bool { return len(reader.Set.Overrides()) == 9_993 })
	assert.Zero(t, calls(t, server, "hgetall"))
	assert.Equal(t, 4*4, calls(t, server, "hset")+calls(t, server, "hdel"), "a record, a stamp, a log entry and the revision")
	assert.Less(t, calls(t, server, "hget"), 500, "polls add a few")
}

func TestChangesTakeLinearWork(t *testing.T) {
	allocated := func(overrides int) float64 {
		server := redistest.Start(t)
		writer, reader := newNode(t, server.Client()), newNode(t, server.Client())
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for i := range overrides {
			writer.set(t, block(fmt.Sprint(i)))
		}
		// A change makes its node read first.
		reader.clear(t, "0")
		runtime.ReadMemStats(&after)
		require.Len(t, reader.Set.Overrides(), overrides-1)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	few := allocated(300)
	ratio := allocated(3000) / few
	t.Logf("ten times the overrides allocate %.1f times as much", ratio)
	assert.Less(t, ratio, 15.0)
}

func TestALargeHashComesBackWhole(t *testing.T) {
	server := redistest.Start(t)
	fill(server, 1500)
	n := newNode(t, server.Client())
	n.clear(t, "17")
	server.Do("flushall")
	redistest.Await(t, "the loss is logged", func() bool { return len(n.Log.Lines("count=1500")) == 1 })
	assert.Len(t, tenants(t, server, "t:"), 1499)
	assert.Len(t, tenants(t, server, "s:"), 1500)
}

func TestANodeThatFallsOffTheLogReadsEverything(t *testing.T) {
	server := redistest.Start(t)
	writer := newNode(t, server.Client())
	reader, readerLink := newLinkedNode(t, server)
	readerLink.cut.Store(true)
	before := readerLink.fullReads.Load()
	first := writer.set(t, block("first"))
	for range 1100 {
		writer.clear(t, "busy")
	}
	readerLink.cut.Store(false)
	converge(t, server, []node{reader}, first)
	assert.Equal(t, before+1, readerLink.fullReads.Load())
	assert.Len(t, tenants(t, server, "log:"), 1024)
}

func TestAClearWorksWhileRedisIsFull(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := newNode(t, server.Client())
	n.set(t, block("acme"))
	server.Do("config", "set", "maxmemory", "1")
	require.ErrorContains(t, n.SetOverride(t.Context(), block("other")), "OOM")
	n.clear(t, "acme")
	converge(t, server, []node{n})
}

func TestTheDocumentedCommandsAreEnough(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Do(strings.Fields("acl setuser node on >secret ~tenantlimit:* +eval +evalsha +hget +hgetall +hset +hdel +pexpireat +time")...)
	n := newNode(t, redistest.Closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "node", Password: "secret"})))
	n.set(t, block("cleared"))
	n.clear(t, "cleared")
	kept := n.set(t, block("kept"))
	server.Do("flushall")
	converge(t, server, []node{n}, kept)
	assert.NoError(t, n.Err())
}
