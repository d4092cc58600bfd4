package tenantlimit_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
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
		delta := func(sdkmetric.InstrumentKind) metricdata.Temporality { return metricdata.DeltaTemporality }
		reader := sdkmetric.NewManualReader(sdkmetric.WithTemporalitySelector(delta))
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
