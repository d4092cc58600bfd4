package redisstore_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

const twoExports = `default: {limit: 100000, window: 1m, rules: [{name: exports, concurrency: 2, fleet: true}]}`

var export = tenantlimit.Call{Tenant: "acme"}

func TestAFleetsCapHoldsUnderABurst(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var admitted atomic.Int64
	var asked, ended sync.WaitGroup
	asked.Add(300)
	var l *harness.Limiter
	for range 3 {
		proxy, client := server.Proxy()
		proxy.SetRoundTrip(3 * time.Millisecond)
		node := harness.New(t, twoExports, tenantlimit.WithStore(newStore(t, client, patient)))
		for range 100 {
			ended.Go(func() {
				d, release, err := node.Admit(t.Context(), export)
				defer release()
				assert.NoError(t, err)
				if d.Allowed {
					admitted.Add(1)
				} else {
					assert.Equal(t, "exports concurrency 1s", d.Rule+" "+d.Reason.String()+" "+d.RetryAfter.String())
				}
				asked.Done()
				asked.Wait()
			})
		}
		l = node
	}
	ended.Wait()
	assert.EqualValues(t, 2, admitted.Load())
	redistest.Await(t, "the places are free, and refused calls have cost nothing", func() bool {
		usage, err := l.Usage(t.Context(), export)
		return err == nil && usage.Budgets[0].Used == 2 && usage.Budgets[1].Used == 0
	})
}

func TestAFleetsCapCostsNoRoundTripAtAdmission(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	l := harness.New(t, twoExports, tenantlimit.WithStore(newStore(t, server.Client(), patient)))
	redistest.Await(t, "the store has warmed up", func() bool { return strings.Contains(server.Do("info", "commandstats"), "cmdstat_eval:") })
	server.Do("config", "resetstat")
	d, release, err := l.Admit(t.Context(), export)
	defer release()
	require.NoError(t, err)
	assert.EqualValues(t, 99_999, d.Remaining)
	assert.Contains(t, server.Do("info", "commandstats"), "cmdstat_evalsha:calls=1,")
}

// This runs on the real clock, for Redis's is under test too.
func TestALiveNodeKeepsItsPlaceAndADeadOnesComesFree(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	doomed := server.Client()
	live := harness.New(t, twoExports, tenantlimit.WithStore(newStore(t, server.Client(), patient)))
	for _, l := range []*harness.Limiter{live, harness.New(t, twoExports, tenantlimit.WithStore(newStore(t, doomed, patient)))} {
		d, release, err := l.Admit(t.Context(), export)
		defer release()
		require.NoError(t, err)
		require.True(t, d.Allowed)
	}
	require.False(t, live.Decide(export).Allowed)

	require.NoError(t, doomed.Close())
	time.Sleep(15 * time.Second)
	other := harness.New(t, twoExports, tenantlimit.WithStore(newStore(t, server.Client(), patient)))
	d, release, err := other.Admit(t.Context(), export)
	defer release()
	require.NoError(t, err)
	assert.True(t, d.Allowed)
	assert.False(t, other.Decide(export).Allowed)
}

func TestWhileRedisIsAwayEachNodeKeepsToTheFleetsCapAlone(t *testing.T) {
	t.Parallel()
	l := harness.New(t, twoExports, tenantlimit.WithStore(newStore(t, redistest.New(t).Client(), patient)))
	for _, want := range []bool{true, true, false} {
		d, release, _ := l.Admit(t.Context(), export)
		defer release()
		assert.Equal(t, want, d.Allowed)
	}
}

func TestRenewingPlacesLeasesNoMoreOfThem(t *testing.T) {
	t.Parallel()
	c := newClock(redistest.Start(t))
	s := c.node(t, redisstore.WithLeases())
	renewal := store.Counter{Name: "exports", Limit: store.MaxLimit, Window: 12 * time.Second, Cost: 1, Reserve: true}
	for range 3 {
		take(t, s, "acme", renewal)
	}
	assert.EqualValues(t, 3, used(t, s, "acme", renewal))
}
