package pace_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
)

const ms = time.Millisecond

// check runs a batch in virtual time. It may take 1.15 times least, and meet 200 refusals.
func check(t *testing.T, name string, over transport, b batch, least time.Duration) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			took, refused := b.run(t, over)
			ratio := float64(took) / float64(least)
			t.Logf("%.3f times the least time, %d refusals", ratio, refused)
			assert.LessOrEqual(t, ratio, 1.15)
			assert.LessOrEqual(t, refused, int64(200))
		})
	})
}

var budgets = map[string]time.Duration{
	"default: {limit: 100, window: 1s}":            19 * time.Second,
	"default: {limit: 600, window: 1m}":            180 * time.Second,
	"default: {limit: 600, window: 1m, burst: 50}": 195 * time.Second,
}

func TestABatchIsQuickAndSeldomRefused(t *testing.T) {
	slow.Long(t)
	for name, over := range transports {
		for policy, least := range budgets {
			for _, work := range []time.Duration{5 * ms, 100 * ms} {
				b := batch{policy: policy, calls: 2000, workers: 32, work: work, latency: ms}
				check(t, fmt.Sprint(name, " ", policy, " ", work), over, b, least)
			}
		}
	}
}

func TestFourPacersShareABudget(t *testing.T) {
	for policy, least := range budgets {
		b := batch{policy: policy, calls: 2000, workers: 32, pacers: 4, work: 20 * ms, latency: ms}
		check(t, policy, overGRPC, b, least)
	}
}

func TestABatchMeetsEachFeature(t *testing.T) {
	const hundred = "default: {limit: 100, window: 1s}\n"
	for name, c := range map[string]struct {
		batch
		least time.Duration
	}{
		"cost":        {batch{policy: hundred + "costs: {" + unaryPath + ": 7}"}, 71 * time.Second},
		"hold":        {batch{policy: hundred + "refusals: {hold: 1s, shared: 100}"}, 9 * time.Second},
		"no headers":  {batch{policy: hundred, options: []tenantlimit.Option{tenantlimit.WithoutHeaders()}}, 9 * time.Second},
		"fixed":       {batch{policy: "default: {limit: 100, window: 1s, algorithm: fixed}"}, 9 * time.Second},
		"period":      {batch{policy: "default: {limit: 600, period: hour}"}, time.Hour},
		"cap":         {batch{policy: "default: {limit: 9000, window: 1s, concurrency: 4}"}, 250 * 52 * ms},
		"cap, budget": {batch{policy: "default: {limit: 50, window: 1s, concurrency: 8}"}, 19 * time.Second},
		"capacity":    {batch{policy: "default: {limit: 9000, window: 1s}\ncapacity: {concurrency: 4, wait: 100ms}"}, 1000 * 50 * ms / 3}, // A tenant must leave a place free.
		"raised":      {batch{policy: "default: {limit: 20, window: 1s}", change: hundred, changeAt: 9900 * ms}, 17 * time.Second},
		"raised unseen": {batch{
			policy: "default: {limit: 20, window: 1s}", change: "default: {limit: 30, window: 1s}", changeAt: 9900 * ms,
			options: []tenantlimit.Option{tenantlimit.WithoutHeaders()},
		}, 36 * time.Second},
		"lowered": {batch{policy: hundred, change: "default: {limit: 20, window: 1s}", changeAt: 4900 * ms}, 29 * time.Second},
	} {
		c.calls, c.workers, c.work, c.latency = 1000, 32, 50*ms, ms
		check(t, name, overGRPC, c.batch, c.least)
		if !testing.Short() {
			check(t, name+" over HTTP", overHTTP, c.batch, c.least)
		}
	}
}

func TestBatchesDrawnAtRandom(t *testing.T) {
	draws := 24
	if testing.Short() {
		draws = 4
	}
	random := rand.New(rand.NewPCG(3, 4))
	for range draws {
		limit := 5 + random.IntN(300)
		window := time.Duration(1+random.IntN(40)) * time.Second
		b := batch{
			policy:  fmt.Sprintf("default: {limit: %d, window: %v}", limit, window),
			calls:   1000,
			workers: 2 + random.IntN(100),
			work:    time.Duration(random.IntN(200)) * ms,
			latency: time.Duration(random.IntN(40)) * ms,
		}
		// The workers take this long over n calls, even with no limit.
		unlimited := func(n int) time.Duration { return time.Duration(n) * (b.work + 2*b.latency) / time.Duration(b.workers) }
		windows := (b.calls - 1) / limit
		least := max(time.Duration(windows)*window+unlimited(b.calls-windows*limit), unlimited(b.calls))
		check(t, fmt.Sprint(b.policy, " ", b.workers, " ", b.work, " ", b.latency), overGRPC, b, least)
	}
}
