package record

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/url"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
)

// setOld stores a daily counter in the first format. examples/upgrade checks that format against the release.
func setOld(t *testing.T, client redis.Cmdable, tenant, part string, ninth, tenth int64) {
	midnight := func(day int) int64 { return noon(day).Add(-12 * time.Hour).UnixMicro() }
	var value []byte
	for _, n := range []int64{int64(store.Day), midnight(12), midnight(10), midnight(11), tenth, 99, 1, midnight(9), midnight(10), ninth, 0, 1} {
		value = binary.LittleEndian.AppendUint64(value, math.Float64bits(float64(n)))
	}
	value = append(value, url.Values{"g": {tenant}, "n": {"main"}, "p": {part}}.Encode()...)
	require.NoError(t, client.Set(t.Context(), "p:v1:{@"+tenant+"}:main:"+url.QueryEscape(part)+":period", value, 0).Err())
}

func TestOldTotalsAreImportedThroughAnyClient(t *testing.T) {
	t.Parallel()
	type wrapper struct{ redis.UniversalClient }
	_, cluster := redistest.StartCluster(t)
	shards := map[string]string{"a": redistest.Start(t).Addr, "b": redistest.Start(t).Addr}
	for name, client := range map[string]redis.UniversalClient{
		"wrapped server":  wrapper{redistest.Start(t).Client()},
		"cluster":         cluster,
		"wrapped cluster": wrapper{cluster},
		"ring":            redistest.Closing(t, redis.NewRing(&redis.RingOptions{Addrs: shards})),
	} {
		t.Run(name, func(t *testing.T) {
			var want []string
			for i := range 50 {
				tenant := fmt.Sprint("t", i)
				setOld(t, client, tenant, "", 3, 5)
				setOld(t, client, tenant, ":key", 1, 1)
				setOld(t, client, tenant, ":shared:key", 1, 1)
				want = append(want, tenant+" 9: 3 final", tenant+" 10: 5")
			}
			n := newNode(t, client)
			n.expect(store.Day, nil, want...)
			n.expect(store.Day, nil, want...)
		})
	}
}

func TestAnImportFollowsOldNodesUpAndNeverDown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := newNode(t, server.Client())
	setOld(t, server.Admin, "acme", "", 0, 5)
	n.serve("acme", store.Day, 100)
	n.expect(store.Day, nil, "acme 10: 5", "acme 10: 100")
	setOld(t, server.Admin, "acme", "", 0, 8)
	n.expect(store.Day, nil, "acme 10: 8", "acme 10: 100")
	setOld(t, server.Admin, "acme", "", 0, 0)
	n.expect(store.Day, nil, "acme 10: 8", "acme 10: 100")
}

func TestAListThatReusesAnImportCallsNoLaterRowFinal(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := newNode(t, server.Client())
	n.upgrade.reuseOf = func(time.Duration) time.Duration { return time.Hour }
	setOld(t, server.Admin, "acme", "", 3, 5)
	n.expect(store.Day, nil, "acme 9: 3 final", "acme 10: 5")

	setOld(t, server.Admin, "acme", "", 3, 8)
	n.setDay(12)
	n.expect(store.Day, nil, "acme 9: 3 final", "acme 10: 5")

	fresh := newNode(t, server.Client())
	fresh.setDay(12)
	fresh.expect(store.Day, nil, "acme 9: 3 final", "acme 10: 8 final")
}

func TestAnOldNodesChangeOfPlanBillsNothingTwice(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := newNode(t, server.Client())
	setOld(t, server.Admin, "acme", "", 0, 5)
	n.expect(store.Day, nil, "acme 10: 5")

	for field, number := range map[int]int64{0: int64(store.Week), 3: noon(17).Add(12 * time.Hour).UnixMicro(), 4: 9} {
		double := binary.LittleEndian.AppendUint64(nil, math.Float64bits(float64(number)))
		server.Do("setrange", "p:v1:{@acme}:main::period", fmt.Sprint(8*field), string(double))
	}
	n.expect(store.Day, nil, "acme 10: 9")
	n.expect(store.Week, nil)
}

func TestOldTotalsAreImportedWithNoList(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	setOld(t, server.Admin, "acme", "", 0, 5)
	n := newNode(t, server.Client())
	n.serve("acme", store.Month, 1)
	redistest.Await(t, "the import is over", func() bool { return server.Admin.HExists(t.Context(), n.upgradeKey()[0], "found").Val() })
	server.Do("del", "p:v1:{@acme}:main::period")
	n.expect(store.Day, nil, "acme 10: 5")
}

func TestScanIsNeededOnlyDuringAnUpgrade(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	n := newNode(t, server.Client())
	server.Do("acl", "setuser", "default", "-scan")
	n.expect(store.Day, nil)

	server.Do("acl", "setuser", "default", "+scan")
	setOld(t, server.Admin, "acme", "", 0, 5)
	n.expect(store.Day, nil, "acme 10: 5")
	server.Do("acl", "setuser", "default", "-scan")
	n.expect(store.Day, errNoScan)

	server.Do("acl", "setuser", "default", "+scan")
	server.Do("hincrby", n.upgradeKey()[0], "quiet", fmt.Sprint(-int(2*unchangedFor.Seconds())))
	n.expect(store.Day, nil, "acme 10: 5")
	server.Do("config", "resetstat")
	newNode(t, server.Client()).expect(store.Day, nil, "acme 10: 5")
	assert.NotContains(t, server.Do("info", "commandstats"), "cmdstat_scan")
}
