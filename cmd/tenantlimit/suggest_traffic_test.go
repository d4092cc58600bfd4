package main

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
)

const exportMethod = "/shop.v1.Reports/Export"

// An arrival is one call of the seeded traffic.
type arrival struct {
	at, lasts time.Duration
	call      tenantlimit.Call
}

// seededTraffic is two hours of 200 tenants of heavy-tailed sizes, in order of time. A quarter of them have an hourly job.
func seededTraffic(seed uint64) (all []arrival) {
	const length = 2 * time.Hour
	random := rand.New(rand.NewPCG(seed, 0))
	around := func(mean time.Duration) time.Duration { return time.Duration(random.ExpFloat64() * float64(mean)) }
	for i := range 200 {
		call := tenantlimit.Call{Tenant: fmt.Sprint("tenant-", i), Method: "/shop.v1.Orders/Get"}
		if i%10 == 0 {
			call.Plan = "pro"
		}
		perMinute := min(0.3/math.Pow(1-random.Float64(), 1.1), 200)
		gap := time.Duration(float64(time.Minute) / perMinute)
		for at := around(gap); at < length; at += around(gap) {
			all = append(all, arrival{at, around(300 * time.Millisecond), call})
		}
		if random.IntN(4) > 0 {
			continue
		}
		call.Method = exportMethod
		size, pace := int(min(20/(1-random.Float64()), 1500)), around(200*time.Millisecond)
		for start := time.Duration(random.Int64N(int64(time.Hour))); start < length; start += time.Hour {
			for n, at := 0, start; n < size; n, at = n+1, at+around(pace) {
				all = append(all, arrival{at, around(time.Second), call})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b arrival) int { return cmp.Compare(a.at, b.at) })
	return all
}

// play sends the traffic in virtual time, and returns how many calls were refused.
func play(t *testing.T, l *harness.Limiter, traffic []arrival) (refused int) {
	type event struct {
		at   time.Duration
		call int
	}
	var events []event
	for i, a := range traffic {
		events = append(events, event{a.at, i}, event{a.at + a.lasts, i})
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	start, releases := time.Now(), make([]func(), len(traffic))
	for _, e := range events {
		time.Sleep(e.at - time.Since(start))
		if release := releases[e.call]; release != nil {
			release()
			continue
		}
		permit, err := l.Acquire(t.Context(), traffic[e.call].call)
		require.NoError(t, err)
		releases[e.call] = permit.Release
		if !permit.Decision().Allowed {
			refused++
		}
	}
	return refused
}

// truePeaks returns the most calls that each tenant made in any minute.
func truePeaks(traffic []arrival) map[string]int64 {
	peaks, recent := map[string]int64{}, map[string][]time.Duration{}
	for _, a := range traffic {
		id := a.call.Tenant
		recent[id] = append(recent[id], a.at)
		for recent[id][0] <= a.at-time.Minute {
			recent[id] = recent[id][1:]
		}
		peaks[id] = max(peaks[id], int64(len(recent[id])))
	}
	return peaks
}

func TestSuggestRefusesNoneOfItsTraffic(t *testing.T) {
	slow.Long(t)
	const (
		plain = `default: {limit: 1000000000, window: 1m}`
		full  = `
default:
  limit: 1000000
  window: 1m
  burst: 500000
  shadow: true
  rules:
    - {name: hourly, limit: 1000000, window: 1h}
    - {name: exports, methods: [/shop.v1.Reports/*], per: method, limit: 1000000, window: 10s, burst: 700000}
plans:
  pro: {limit: 2000000, weight: 3}`
	)
	for seed, c := range []struct{ policy, headroom string }{{plain, "1.5"}, {full, "1"}, {full, "1.5"}, {plain, "1"}} {
		traffic := seededTraffic(uint64(seed))
		var file string
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, c.policy)
			h := watch(t, l)
			require.Zero(t, play(t, l, traffic))
			file = suggested(t, []string{"--headroom", c.headroom}, h)
		})
		assert.Regexp(t, `has watched for 2h|has watched for 1h59m`, file)
		assert.NotContains(t, file, " shadow: true", "a policy in shadow could refuse nothing")

		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, file)
			assert.Zero(t, play(t, l, traffic), "seed %d", seed)

			table := compiled.Of(l.Set).Load()
			byDefault, peaks, most := table.Default.Main.Counter.Limit, truePeaks(traffic), 0.0
			assert.Positive(t, table.Default.Cap.Counter.Limit)
			onDefault := 0
			for _, a := range traffic {
				profile, _ := table.Profile(a.call.Tenant, a.call.Plan)
				peak, unchecked := peaks[a.call.Tenant]
				delete(peaks, a.call.Tenant)
				switch limit := profile.Main.Counter.Limit; {
				case !unchecked:
				case limit <= byDefault:
					onDefault++
				default:
					most = max(most, float64(limit)/float64(peak))
				}
			}
			// A measured peak can be a little above the true one, since a slot counts until its last hit is old.
			assert.LessOrEqual(t, most, 3.1)
			assert.Greater(t, onDefault, 150)
			assert.Less(t, len(table.Tenants), 70)
			t.Logf("seed %d: %d calls, default %d, %d entries, at most %.2f times the peak", seed, len(traffic), byDefault, len(table.Tenants), most)
		})
	}
}
