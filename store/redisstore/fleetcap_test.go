package redisstore_test

import (
	"fmt"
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
)

const twoExports = `default: {limit: 100000, window: 1m, rules: [{name: exports, concurrency: 2, fleet: true}]}`

func fleetCap(places int) string {
	return fmt.Sprintf(`default: {limit: 100000, window: 1m, rules: [{name: exports, concurrency: %d, fleet: true}]}`, places)
}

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
	l.Decide(tenantlimit.Call{Tenant: "loads-the-script"})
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

func TestAClientThatKeepsToAFleetsCapIsNeverRefused(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	var nodes []*harness.Limiter
	for range 3 {
		proxy, client := server.Proxy()
		proxy.SetRoundTrip(time.Millisecond)
		nodes = append(nodes, harness.New(t, fleetCap(5), tenantlimit.WithStore(newStore(t, client, patient))))
	}
	var workers sync.WaitGroup
	for worker := range 5 {
		workers.Go(func() {
			for i := range 100 {
				d, release, err := nodes[(worker+i)%len(nodes)].Admit(t.Context(), export)
				release()
				assert.NoError(t, err)
				assert.True(t, d.Allowed)
			}
		})
	}
	workers.Wait()
}

func TestAPauseOfRedisLeavesNoPlaceTaken(t *testing.T) {
	server := redistest.Start(t)
	counters := newStore(t, server.Client())
	l := harness.New(t, fleetCap(1), tenantlimit.WithStore(counters))
	// The first call that Redis decides must be admitted.
	admit := func() (release func()) {
		redistest.Await(t, "Redis decides a call", func() bool {
			var d tenantlimit.Decision
			var err error
			d, release, err = l.Admit(t.Context(), export)
			require.True(t, d.Allowed)
			if err != nil {
				release()
			}
			return err == nil
		})
		return release
	}
	paused := func(during func()) {
		server.Freeze()
		defer server.Thaw()
		during()
		time.Sleep(100 * time.Millisecond)
	}

	paused(admit())
	admit()()
	paused(func() {
		_, release, err := l.Admit(t.Context(), export)
		release()
		require.Error(t, err)
	})
	admit()()
}

// This runs on the real clock, through two rounds of renewals.
func TestRenewalsTakeNoSecondPlace(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	busy := harness.New(t, fleetCap(6), tenantlimit.WithStore(newStore(t, server.Client(), patient)))
	other := harness.New(t, fleetCap(6), tenantlimit.WithStore(newStore(t, server.Client(), patient)))
	for range 5 {
		d, release, err := busy.Admit(t.Context(), export)
		defer release()
		require.NoError(t, err)
		require.True(t, d.Allowed)
	}
	for start := time.Now(); time.Since(start) < 9*time.Second; time.Sleep(time.Millisecond) {
		d, release, err := other.Admit(t.Context(), export)
		release()
		require.NoError(t, err)
		require.True(t, d.Allowed)
	}
}
