package engine_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/policy"
)

func sum(values map[string]int64, prefix string) (total int64) {
	for labels, n := range values {
		if strings.HasPrefix(labels, prefix) {
			total += n
		}
	}
	return total
}

func TestMetricsShowEveryDecision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, "default: {limit: 3, window: 1m}\nanonymous: {limit: 10}")
		l.Offer(5, acme)
		l.Offer(1, anonymous)
		l.Offer(1, tenantlimit.Call{Method: "/grpc.health.v1.Health/Check"})

		assert.Equal(t, map[string]int64{"allowed acme named": 3, "denied main acme named": 2, "allowed anonymous": 1}, l.Metric("ratelimit.decisions"))
		assert.Equal(t, map[string]int64{"main acme named": 3, "main anonymous": 10}, l.Metric("ratelimit.limit"))
		assert.Equal(t, map[string]int64{"main acme named": 0, "main anonymous": 9}, l.Metric("ratelimit.remaining"))
		assert.Equal(t, map[string]int64{"": 2}, l.Metric("ratelimit.store.keys"))

		time.Sleep(time.Minute)
		assert.EqualValues(t, 3, l.Metric("ratelimit.remaining")["main acme named"], "a quiet tenant's budget comes back")

		require.NoError(t, l.Close())
		assert.EqualValues(t, 6, sum(l.Metric("ratelimit.decisions"), ""), "the last export is whole")
		assert.Empty(t, l.Metric("ratelimit.remaining"))
	})
}

func TestTotalsAreExactPastTheSeriesCap(t *testing.T) {
	l := harness.New(t, `default: {limit: 2, window: 1h}`)
	flood := func(prefix string, calls int) {
		var wg sync.WaitGroup
		for worker := range 4 {
			wg.Go(func() {
				for i := range 1000 {
					l.Offer(calls, tenantlimit.Call{Tenant: fmt.Sprint(prefix, worker, "-", i)})
				}
			})
		}
		wg.Wait()
	}
	flood("quiet-", 1)
	l.Offer(5, acme)
	assert.EqualValues(t, 3, l.Metric("ratelimit.decisions")["denied main acme named"], "room is kept for a tenant that is refused late")

	flood("noisy-", 3)
	decisions := l.Metric("ratelimit.decisions")
	assert.Less(t, len(decisions), 2000)
	assert.EqualValues(t, 4000+2+8000, sum(decisions, "allowed"))
	assert.EqualValues(t, 3+4000, sum(decisions, "denied"))
	assert.Positive(t, decisions["denied overflow"])
	assert.Contains(t, l.Metric("ratelimit.remaining"), "main acme named")
	assert.NotContains(t, l.Metric("ratelimit.remaining"), "true", "the SDK's own overflow")
}

func TestDeltasAddUpAcrossIdleSpells(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader := newDeltaReader()
		l := harness.New(t, `default: {limit: 5, window: 1s}`, tenantlimit.WithMaxSeries(32),
			tenantlimit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
		for _, calls := range []int{7, 0, 0, 3, 0, 9} {
			for i := range 50 {
				l.Offer(calls, tenantlimit.Call{Tenant: fmt.Sprint(i)})
			}
			deltas := harness.Collect(t, reader, "ratelimit.decisions")
			assert.EqualValues(t, 50*calls, sum(deltas, ""))
			assert.LessOrEqual(t, len(deltas), 32)
			time.Sleep(time.Hour)
		}
	})
}

func TestDeltasAddUpUnderAViewThatDropsTheTenant(t *testing.T) {
	reader := newDeltaReader()
	view := sdkmetric.NewView(sdkmetric.Instrument{Name: "ratelimit.decisions"},
		sdkmetric.Stream{AttributeFilter: attribute.NewDenyKeysFilter("tenant.id")})
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithView(view))
	l := harness.New(t, `default: {limit: 0}`, tenantlimit.WithMeterProvider(provider))
	for round := range 10 {
		for i := range 1000 {
			l.Offer(4, call(fmt.Sprint(round%4, "-", i), ""))
		}
		deltas := harness.Collect(t, reader, "ratelimit.decisions")
		assert.EqualValues(t, 4000, sum(deltas, "denied"))
		for series, delta := range deltas {
			assert.GreaterOrEqual(t, delta, int64(0), series)
		}
	}
}

func TestTwoLimitersShareAProvider(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	provider := tenantlimit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	harness.New(t, `default: {limit: 9, window: 1h}`, provider).Offer(2, acme)
	harness.New(t, `default: {limit: 9, window: 1h}`, provider).Offer(3, acme)
	assert.Equal(t, map[string]int64{"allowed acme named": 5}, harness.Collect(t, reader, "ratelimit.decisions"))
}

func TestLabelsAreShortValidText(t *testing.T) {
	l := harness.New(t, `default: {limit: 9, window: 1h}`)
	for _, id := range []string{"\xff", "\xfe", strings.Repeat("é", 500), strings.Repeat("x", 1<<20)} {
		l.Decide(tenantlimit.Call{Tenant: id})
	}
	decisions := l.Metric("ratelimit.decisions")
	assert.Len(t, decisions, 4)
	for labels := range decisions {
		assert.True(t, utf8.ValidString(labels), "%q", labels)
		assert.Less(t, len(labels), 150)
	}
}

func TestReloadMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 9, window: 1h}`)
		time.Sleep(time.Hour)
		l.Replace(`default: {limit: 8, window: 1h}`)
		loaded := time.Now().Unix()
		time.Sleep(time.Hour)
		require.Error(t, l.Set.Replace(policy.Config{}))

		assert.Equal(t, map[string]int64{"success": 1, "failure": 1}, l.Metric("ratelimit.policy.reloads"))
		assert.Equal(t, map[string]int64{"": loaded}, l.Metric("ratelimit.policy.last_success"))
		assert.Equal(t, map[string]int64{"": 0}, l.Metric("ratelimit.policy.healthy"))
		assert.EqualValues(t, 8, l.Decide(acme).Limit, "a bad policy changes nothing")
	})
}

func newDeltaReader() *sdkmetric.ManualReader {
	delta := func(sdkmetric.InstrumentKind) metricdata.Temporality { return metricdata.DeltaTemporality }
	return sdkmetric.NewManualReader(sdkmetric.WithTemporalitySelector(delta))
}

func TestTheMostRefusedAreNamedWithinTwoCollections(t *testing.T) {
	slow.Long(t)
	for _, maxSeries := range []int{32, 2000} {
		for _, pause := range []time.Duration{0, time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				l := harness.New(t, `default: {limit: 1, window: 24h}`, tenantlimit.WithMaxSeries(maxSeries))
				collect := func() map[string]int64 {
					time.Sleep(pause)
					decisions := l.Metric("ratelimit.decisions")
					assert.Less(t, len(decisions), maxSeries)
					return decisions
				}
				for round := range 3 {
					// The first of these comes back in each round, and the second is new.
					worst := []string{"0-0", fmt.Sprint("worst-", round)}
					for i := range 1000 {
						l.Offer(2, call(fmt.Sprint(round, "-", i), ""))
					}
					for range 3 {
						collect()
					}
					var decisions map[string]int64
					for collection := range 2 {
						for i := range 990 {
							l.Offer(2, call(fmt.Sprint("passing-", round, collection, i), ""))
							l.Offer(1, call(worst[0], ""))
							l.Offer(1, call(worst[1], ""))
						}
						decisions = collect()
					}
					for _, tenant := range worst {
						assert.GreaterOrEqual(t, decisions["denied main "+tenant+" named"], int64(900), "%s, cap %d, pause %v", tenant, maxSeries, pause)
						assert.Contains(t, l.Metric("ratelimit.remaining"), "main "+tenant+" named")
					}
				}
			})
		}
	}
}

func TestManyQuotasLeaveRoomForTenants(t *testing.T) {
	l := harness.New(t, oneAnHour, tenantlimit.WithMaxSeries(32))
	for i := range 40 {
		_, err := l.Take(t.Context(), "ann", 2, tenantlimit.Quota{Name: fmt.Sprint("q", i), Budget: policy.PerHour(1)})
		require.NoError(t, err)
		assert.EqualValues(t, i+1, sum(l.Metric("ratelimit.decisions"), "denied"))
	}
	l.Offer(10, acme)
	assert.EqualValues(t, 9, l.Metric("ratelimit.decisions")["denied main acme named"])
}

func TestAnIdleTenantKeepsItsSeries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 99, window: 1h}`, tenantlimit.WithMaxSeries(32))
		for i := range 100 {
			l.Decide(call(fmt.Sprint("early-", i), ""))
		}
		require.Contains(t, l.Metric("ratelimit.decisions"), "allowed early-0 named")

		var decisions map[string]int64
		for range 20 {
			time.Sleep(time.Minute)
			for _, tenant := range []string{"early-1", "acme", "globex"} {
				l.Decide(call(tenant, ""))
			}
			decisions = l.Metric("ratelimit.decisions")
		}
		assert.EqualValues(t, 1, decisions["allowed early-0 named"])
		assert.EqualValues(t, 21, decisions["allowed early-1 named"], "its row is found again after the sweeper has been")
		assert.NotContains(t, decisions, "allowed acme named", "the other series are kept for tenants that are refused")
		assert.EqualValues(t, 160, sum(decisions, "allowed"))

		l.Offer(110, acme)
		assert.Positive(t, l.Metric("ratelimit.decisions")["denied main acme named"])
	})
}

// A backend adds up ratelimit.decisions from one reader, as a metrics server would.
type backend struct {
	reader     *sdkmetric.ManualReader
	cumulative bool

	last   map[string]int64
	totals map[string]int64 // These are by series, over all time.
}

func (b *backend) collect(t *testing.T) {
	points := harness.Collect(t, b.reader, "ratelimit.decisions")
	require.Less(t, len(points), 32)
	for series := range b.last {
		require.Contains(t, points, series, "a series ended")
	}
	for series, value := range points {
		if b.cumulative {
			value -= b.last[series]
		}
		require.GreaterOrEqual(t, value, int64(0), series)
		b.totals[series] += value
	}
	b.last = points
}

func TestTotalsAreExactForReadersAtDifferentPaces(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			backends := []*backend{
				{reader: sdkmetric.NewManualReader(), cumulative: true, totals: map[string]int64{}},
				{reader: newDeltaReader(), totals: map[string]int64{}},
			}
			provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(backends[0].reader), sdkmetric.WithReader(backends[1].reader))
			l := harness.New(t, `default: {limit: 3, window: 1m}`, tenantlimit.WithMaxSeries(32), tenantlimit.WithMeterProvider(provider))
			for _, b := range backends {
				b.collect(t)
			}

			made := map[string]int64{}
			for step := range 400 {
				for range random.IntN(6) {
					tenant, calls := fmt.Sprint("t", random.IntN(40)), 1<<random.IntN(7)
					allowed := l.Offer(calls, call(tenant, ""))
					made["allowed "+tenant+" named"] += int64(allowed)
					made["denied main "+tenant+" named"] += int64(calls - allowed)
				}
				time.Sleep(time.Duration(random.IntN(20)) * time.Second)

				// The seed says which reader is the slow one.
				b := backends[seed%2]
				if random.IntN(5) == 0 {
					b = backends[1-seed%2]
				}
				b.collect(t)
				for _, outcome := range []string{"allowed", "denied"} {
					require.Equal(t, sum(made, outcome), sum(b.totals, outcome), "seed %d, step %d, %s", seed, step, outcome)
				}
			}
			for _, b := range backends {
				for series, n := range made {
					assert.LessOrEqual(t, b.totals[series], n, "seed %d: %s has more than its tenant's calls", seed, series)
				}
				assert.Positive(t, b.totals["denied overflow"], "seed %d never reaches the cap", seed)
			}
		})
	}
}

func TestLimitersOnOneProviderHideNothingOfEachOther(t *testing.T) {
	for _, c := range []struct {
		names             [2]string
		limits, decisions map[string]int64
	}{
		{
			[2]string{"edge", "core"},
			map[string]int64{"edge main acme named": 5, "core main acme named": 9},
			map[string]int64{"edge allowed acme named": 2, "core allowed acme named": 3},
		},
		{
			[2]string{"", ""},
			map[string]int64{"main acme named": 5, "#2 main acme named": 9},
			map[string]int64{"allowed acme named": 5},
		},
	} {
		reader := sdkmetric.NewManualReader()
		provider := tenantlimit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
		first := harness.New(t, "default: {limit: 5, window: 1h}\nanonymous: {unlimited: true}", provider, tenantlimit.WithName(c.names[0]))
		second := harness.New(t, "default: {limit: 9, window: 1h}\nanonymous: {unlimited: true}", provider, tenantlimit.WithName(c.names[1]))
		first.Offer(2, acme)
		second.Offer(3, acme)
		assert.Equal(t, c.limits, harness.Collect(t, reader, "ratelimit.limit"))
		assert.Equal(t, c.decisions, harness.Collect(t, reader, "ratelimit.decisions"))
		assert.Len(t, harness.Collect(t, reader, "ratelimit.store.healthy"), 2)

		for i := range 3000 {
			first.Offer(6, call(fmt.Sprint("first-", i), ""))
			second.Offer(10, call(fmt.Sprint("second-", i), ""))
		}
		assert.EqualValues(t, 5+3000*16, sum(harness.Collect(t, reader, "ratelimit.decisions"), ""))
		for _, name := range []string{"ratelimit.decisions", "ratelimit.limit", "ratelimit.remaining"} {
			points := harness.Collect(t, reader, name)
			assert.Less(t, len(points), 2000, name)
			assert.NotContains(t, points, "true", "%s reached the SDK's own overflow", name)
		}
	}
}

func TestClosedLimitersAreFreedWhileTheProviderLives(t *testing.T) {
	heap := func() int64 {
		runtime.GC()
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	set, err := policy.NewSet(harness.Parse(t, oneAnHour), policy.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)

	before := heap()
	for range 10 {
		l, err := tenantlimit.New(set, tenantlimit.WithMeterProvider(provider), tenantlimit.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, err)
		for i := range 20_000 {
			_, _, _ = l.Admit(t.Context(), tenantlimit.Call{Tenant: fmt.Sprint(i), Plan: "unknown"})
		}
		require.NoError(t, l.Close())
	}
	assert.Less(t, heap()-before, int64(2<<20))
	assert.EqualValues(t, 200_000, sum(harness.Collect(t, reader, "ratelimit.decisions"), "allowed"))
	assert.Equal(t, map[string]int64{"": 200_000}, harness.Collect(t, reader, "ratelimit.policy.unknown_plans"))
	require.NoError(t, provider.Shutdown(t.Context()))
}

func TestNewRefusesMoreNamesThanTheCapHolds(t *testing.T) {
	provider := tenantlimit.WithMeterProvider(sdkmetric.NewMeterProvider())
	l := harness.New(t, oneAnHour, provider, tenantlimit.WithMaxSeries(32))
	harness.New(t, oneAnHour, provider, tenantlimit.WithMaxSeries(32), tenantlimit.WithName("second"))
	_, err := tenantlimit.New(l.Set, provider, tenantlimit.WithMaxSeries(32), tenantlimit.WithName("third"))
	require.ErrorContains(t, err, "3 limiter names on one MeterProvider need a series cap of at least 44, not 32")
	harness.New(t, oneAnHour, provider, tenantlimit.WithMaxSeries(44), tenantlimit.WithName("third"))
}

func TestARuleNamedCapacityIsToldFromTheCapacity(t *testing.T) {
	l := harness.New(t, `
default: {limit: 100, window: 1h, rules: [{name: capacity, methods: /a.B/C, limit: 1, window: 1h}]}
capacity: {concurrency: 1, wait: 0s}`)
	l.Offer(4, tenantlimit.Call{Tenant: "acme", Method: "/a.B/C"})
	_, release, err := l.Admit(t.Context(), acme)
	require.NoError(t, err)
	defer release()
	require.Equal(t, tenantlimit.ReasonCapacity, l.Decide(acme).Reason)

	assert.Equal(t, map[string]int64{
		"allowed acme named": 2, "denied capacity acme named": 1, "denied rate capacity acme named": 3,
	}, l.Metric("ratelimit.decisions"))
}

func TestEveryShadowLimitThatWouldRefuseIsCounted(t *testing.T) {
	l := harness.New(t, `
default:
  limit: 4
  window: 1h
  rules:
    - {name: a, limit: 1, window: 1h, shadow: true}
    - {name: b, limit: 2, window: 1h, shadow: true}
    - {name: c, limit: 0, shadow: true}
    - {name: roomy, limit: 99, window: 1h, shadow: true}
capacity: {concurrency: 1, wait: 0s, shadow: true}`)
	l.Offer(2, acme)
	_, release, err := l.Admit(t.Context(), acme)
	require.NoError(t, err)
	defer release()
	require.Equal(t, 1, l.Offer(3, acme))

	assert.Equal(t, map[string]int64{"a": 3, "b": 2, "c": 4, "capacity": 1}, l.Metric("ratelimit.shadow.denials"))
	assert.EqualValues(t, 4, sum(l.Metric("ratelimit.decisions"), "shadow_denied"), "each call is one decision")
}
