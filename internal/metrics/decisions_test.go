package metrics_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
)

var (
	allowed = &decision.Decision{Allowed: true, Outcome: decision.Allowed}
	denied  = &decision.Decision{Outcome: decision.Denied, Reason: decision.Rate, Rule: "main"}

	dropTenantID = sdkmetric.WithView(sdkmetric.NewView(sdkmetric.Instrument{Name: "*"},
		sdkmetric.Stream{AttributeFilter: attribute.NewDenyKeysFilter(metrics.TenantKey)}))
)

// A backend adds up one counter from one reader, as a metrics server would. It fails the test if a series falls.
type backend struct {
	*sdkmetric.ManualReader
	instrument string
	totals     map[string]int64 // These are by the values of the attributes, such as "denied main acme named".
}

func newBackend(temporality metricdata.Temporality) *backend {
	selector := func(sdkmetric.InstrumentKind) metricdata.Temporality { return temporality }
	return &backend{sdkmetric.NewManualReader(sdkmetric.WithTemporalitySelector(selector)), "ratelimit.decisions", map[string]int64{}}
}

func (b *backend) collect(t *testing.T) map[string]int64 {
	t.Helper()
	var all metricdata.ResourceMetrics
	require.NoError(t, b.Collect(t.Context(), &all))
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name == b.instrument {
				b.add(t, m.Data.(metricdata.Sum[int64]))
			}
		}
	}
	return b.totals
}

func (b *backend) add(t *testing.T, sum metricdata.Sum[int64]) {
	for _, p := range sum.DataPoints {
		var values []string
		for _, kv := range p.Attributes.ToSlice() {
			values = append(values, kv.Value.AsString())
		}
		series, increase := strings.Join(values, " "), p.Value
		if sum.Temporality == metricdata.CumulativeTemporality {
			increase -= b.totals[series]
		}
		if increase < 0 {
			require.Failf(t, "a counter fell", "%s by %d", series, -increase)
		}
		b.totals[series] += increase
	}
	require.Len(t, b.totals, len(sum.DataPoints), "a series ended")
}

func (b *backend) total(outcome string) (total int64) {
	for series, n := range b.totals {
		if strings.HasPrefix(series, outcome) {
			total += n
		}
	}
	return total
}

func join(t testing.TB, maxSeries int, options ...sdkmetric.Option) *metrics.Member {
	m, err := metrics.Join(sdkmetric.NewMeterProvider(options...), "", maxSeries)
	require.NoError(t, err)
	return m
}

type tenant struct {
	id   string
	slot metrics.Slot
}

func newTenants(prefix string, n int) []tenant {
	tenants := make([]tenant, n)
	for i := range tenants {
		tenants[i].id = fmt.Sprint(prefix, i)
	}
	return tenants
}

// inTurn counts a decision for each tenant, so many times over.
func inTurn(m *metrics.Member, tenants []tenant, times int, dec *decision.Decision) {
	for range times {
		for i := range tenants {
			m.Count(&tenants[i].slot, tenants[i].id, "", dec)
		}
	}
}

func TestASlotIsSmall(t *testing.T) {
	assert.LessOrEqual(t, reflect.TypeFor[metrics.Slot]().Size(), uintptr(16))
}

func TestTotalsAreExactUnderAViewThatDropsTheTenant(t *testing.T) {
	b := newBackend(metricdata.DeltaTemporality)
	m := join(t, 2000, sdkmetric.WithReader(b), dropTenantID)
	tenants := newTenants("t", 4000)
	for i := range 10 {
		inTurn(m, tenants[i%4*1000:][:1000], 4, denied)
		b.collect(t)
	}
	assert.EqualValues(t, 40_000, b.total("denied"))
	assert.Positive(t, b.totals["denied main named"])
}

func TestTotalsAreExactForEveryReader(t *testing.T) {
	for seed := range uint64(6) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			backends := []*backend{newBackend(metricdata.CumulativeTemporality), newBackend(metricdata.DeltaTemporality)}
			options := []sdkmetric.Option{sdkmetric.WithReader(backends[0]), sdkmetric.WithReader(backends[1])}
			if seed%2 == 0 {
				options = append(options, dropTenantID)
			}
			m := join(t, 64, options...)
			tenants, made := newTenants("t", 300), map[*decision.Decision]int64{}
			for range 300 {
				for range random.IntN(20) {
					one := tenants[random.IntN(len(tenants)):][:1]
					if random.IntN(4) == 0 {
						one[0].slot = metrics.Slot{}
					}
					dec, times := []*decision.Decision{allowed, denied}[random.IntN(2)], 1<<random.IntN(9)
					inTurn(m, one, times, dec)
					made[dec] += int64(times)
				}
				time.Sleep(time.Duration(random.IntN(300)) * time.Second)

				b := backends[min(random.IntN(5), 1)]
				require.Less(t, len(b.collect(t)), 64)
				require.Equal(t, made[allowed], b.total("allowed"), "seed %d", seed)
				require.Equal(t, made[denied], b.total("denied"), "seed %d", seed)
			}
		})
	}
}

func TestTotalsAreExactWhileCollectionsCloseRows(t *testing.T) {
	b := newBackend(metricdata.DeltaTemporality)
	m := join(t, metrics.MinSeries, sdkmetric.WithReader(b))
	tenants := newTenants("t", 200)
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for range 100 {
				inTurn(m, tenants, 1, denied)
				inTurn(m, tenants, 1, allowed)
			}
		})
	}
	for range 200 {
		b.collect(t)
	}
	callers.Wait()
	b.collect(t)
	assert.EqualValues(t, 80_000, b.total("denied"))
	assert.EqualValues(t, 80_000, b.total("allowed"))
}

func TestAFloodOfTenantsStopsMakingRowsAndHidesNoOffender(t *testing.T) {
	b := newBackend(metricdata.CumulativeTemporality)
	m := join(t, 2000, sdkmetric.WithReader(b))
	crowd := newTenants("crowd-", 100_000)
	for round := range 3 {
		inTurn(m, crowd, 5, denied)
		assert.Zero(t, testing.AllocsPerRun(1, func() { inTurn(m, crowd, 1, denied) }), "the sixth and seventh refusals")
		assert.Less(t, len(m.Tenants()), 5000)

		loud := newTenants(fmt.Sprint("loud-", round, "-"), 10)
		inTurn(m, loud, 100, denied)
		points := b.collect(t)
		for i := range loud {
			assert.Greater(t, points["denied main "+loud[i].id+" named"], int64(80), loud[i].id)
		}
	}
	assert.EqualValues(t, 3*701_000, b.total("denied"))
}

func TestASpellOfRefusalsForAllLeavesNamesForLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(metricdata.CumulativeTemporality)
		m := join(t, 200, sdkmetric.WithReader(b))
		everyone := newTenants("t", 1000)
		for range 10 {
			inTurn(m, everyone, 200, denied)
			time.Sleep(time.Minute)
			b.collect(t)
		}
		time.Sleep(2 * time.Hour)
		inTurn(m, newTenants("late-", 1), 10, denied)
		assert.EqualValues(t, 10, b.collect(t)["denied main late-0 named"])
	})
}

func TestGaugesFollowTheMostRefusedOnceNamesHaveRunOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBackend(metricdata.CumulativeTemporality)
		provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(b))
		m, err := metrics.Join(provider, "", metrics.MinSeries)
		require.NoError(t, err)
		for i := range 30 {
			inTurn(m, newTenants(fmt.Sprint("early-", i, "-"), 1), 2000, denied)
			b.collect(t)
			time.Sleep(time.Hour)
		}
		m.Count(nil, "late", "pro", denied)
		require.NotContains(t, b.collect(t), "denied main late named")
		assert.Less(t, len(b.totals), metrics.MinSeries)

		first := m.Tenants()[1] // The anonymous tenant comes before all.
		assert.Equal(t, []string{"late", "pro"}, []string{first.ID, first.Plan})

		_, err = metrics.Join(provider, "second", metrics.MinSeries)
		assert.ErrorContains(t, err, "need a series cap of at least", "its series would not fit")
	})
}

func TestATenantKeepsItsRowWithANewSlotOrNone(t *testing.T) {
	b := newBackend(metricdata.CumulativeTemporality)
	m := join(t, metrics.MinSeries, sdkmetric.WithReader(b))
	require.True(t, m.WantsSlot(decision.Allowed))
	inTurn(m, newTenants("t", 100), 1, allowed)
	b.collect(t)
	require.False(t, m.WantsSlot(decision.Allowed))
	require.True(t, m.WantsSlot(decision.Denied))

	m.Count(new(metrics.Slot), "t0", "", allowed)
	m.Count(nil, "t0", "", allowed)
	assert.EqualValues(t, 3, b.collect(t)["allowed t0 named"])
	assert.Zero(t, testing.AllocsPerRun(10, func() { m.Count(nil, "t99", "", allowed) }))
}

func TestShadowRulesPastHalfOfTheCapAreCountedTogether(t *testing.T) {
	b := newBackend(metricdata.CumulativeTemporality)
	b.instrument = "ratelimit.shadow.denials"
	m := join(t, 32, sdkmetric.WithReader(b))
	for i := range 200 {
		m.Count(nil, "acme", "", &decision.Decision{Allowed: true, Outcome: decision.ShadowDenied, Rule: fmt.Sprint("rule", i%100)})
	}
	points := b.collect(t)
	assert.Len(t, points, 17)
	assert.EqualValues(t, 2, points["rule15"])
	assert.EqualValues(t, 168, points[""])
}

func BenchmarkCount(b *testing.B) {
	for _, n := range []int{100, 100_000} {
		for _, dec := range []*decision.Decision{allowed, denied} {
			b.Run(fmt.Sprint(dec.Outcome, "-", n), func(b *testing.B) {
				m, tenants := join(b, 2000), newTenants("tenant-", n)
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					if i == n {
						i = 0
					}
					m.Count(&tenants[i].slot, tenants[i].id, "", dec)
				}
			})
		}
	}
}
