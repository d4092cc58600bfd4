package engine_test

import (
	"fmt"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

const roomy = "default: {limit: 100000, window: 1s}\n"

// timeReader returns an option, and a function that collects ratelimit.handler.time by the tenant's id or kind.
func timeReader(t *testing.T) (tenantlimit.Option, func() map[string]float64) {
	t.Helper()
	reader := sdkmetric.NewManualReader()
	return tenantlimit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))), func() map[string]float64 {
		var all metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(t.Context(), &all))
		seconds := map[string]float64{}
		for _, m := range all.ScopeMetrics[0].Metrics {
			if m.Name != "ratelimit.handler.time" {
				continue
			}
			for _, p := range m.Data.(metricdata.Sum[float64]).DataPoints {
				who, named := p.Attributes.Value(metrics.TenantKey)
				if !named {
					who, _ = p.Attributes.Value(metrics.KindKey)
				}
				seconds[who.AsString()] = p.Value
			}
		}
		return seconds
	}
}

func TestStuckCallsCountAsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		option, seconds := timeReader(t)
		l, e := watched(t, roomy, option)
		stuck, quick := begin(t, l, call("acme", "/a.S/Export")), begin(t, l, call("acme", "/a.S/Get"))
		time.Sleep(2 * time.Second)
		quick.Release()
		quick.Release()
		time.Sleep(3 * time.Second)
		assert.Equal(t, []activity.MethodTime{
			{Method: "/a.S/Export", Calls: 1, Time: 5 * time.Second}, {Method: "/a.S/Get", Calls: 1, Time: 2 * time.Second},
		}, e.Activity("acme").Methods(e.Now()))
		assert.Equal(t, map[string]float64{"acme": 7}, seconds())

		time.Sleep(time.Hour)
		assert.Equal(t, 65*time.Second, e.Activity("acme").Time(e.Now()))
		assert.EqualValues(t, 1, e.Activity("acme").InFlight())
		stuck.Release()
		time.Sleep(30 * time.Second)
		assert.Equal(t, 35*time.Second, e.Activity("acme").Time(e.Now()))
		time.Sleep(time.Minute)
		assert.Empty(t, e.Activity("acme").Methods(e.Now()))
		assert.Equal(t, map[string]float64{"acme": 3607}, seconds())
	})
}

func TestAWaitForAPlaceIsNotHandlerTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		option, seconds := timeReader(t)
		l, e := watched(t, roomy+"capacity: {concurrency: 1, wait: 5s}", option)
		var calls sync.WaitGroup
		for range 4 {
			calls.Go(func() {
				d, release, err := l.Admit(t.Context(), acme)
				assert.NoError(t, err)
				defer release()
				if d.Allowed {
					time.Sleep(2 * time.Second)
				}
			})
		}
		calls.Wait()
		seen := e.Activity("acme")
		served := 4 - seen.Recent(e.Now()).Refused
		require.Greater(t, served, int64(1))
		assert.Equal(t, time.Duration(served)*2*time.Second, seen.Time(e.Now()))
		assert.Equal(t, map[string]float64{"acme": float64(2 * served)}, seconds())
		assert.EqualValues(t, 4, seen.PeakInFlight(), "a cap would count those that wait")
		assert.Zero(t, seen.InFlight())
	})
}

func TestOnlyCallsThatKeepTheServerBusyAreTimed(t *testing.T) {
	const capacity = "capacity: {concurrency: 9, streams: [/a.S/Export], except: [/a.S/Poll]}"
	for _, c := range []struct {
		yaml, method     string
		stream, upgraded bool
		want             time.Duration
	}{
		{method: "/a.S/Watch", stream: true},
		{method: "/a.S/Socket", upgraded: true, want: time.Second},
		{yaml: capacity, method: "/a.S/Watch", stream: true},
		{yaml: capacity, method: "/a.S/Poll"},
		{yaml: capacity, method: "/a.S/Export", stream: true, want: 3 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			option, seconds := timeReader(t)
			l, e := watched(t, roomy+c.yaml, option)
			p := begin(t, l, tenantlimit.Call{Tenant: "acme", Method: c.method, Stream: c.stream})
			time.Sleep(time.Second)
			if c.upgraded {
				p.ReleasePlace()
			}
			time.Sleep(2 * time.Second)
			assert.EqualValues(t, 1, e.Activity("acme").InFlight(), c)
			p.Release()
			assert.Equal(t, c.want, e.Activity("acme").Time(e.Now()), c)
			assert.InDelta(t, c.want.Seconds(), seconds()["acme"], 1e-9, c)
		})
	}
}

func TestAStreamsMessagesHaveAPeak(t *testing.T) {
	l := harness.New(t, `default: {limit: 9, window: 1h, messages: {limit: 100, window: 1h}}`)
	harness.Upload(harness.As(t, "acme"), harness.Serve(t, l.Limiter).Client(), 6)
	assert.Equal(t, map[string]int64{"main acme named": 1, "messages acme named": 6, "concurrency acme named": 1}, l.Metric("ratelimit.peak"))
}

func TestInventedMethodsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, e := watched(t, roomy)
		work := func(method string) {
			defer begin(t, l, call("acme", method)).Release()
			time.Sleep(10 * time.Millisecond)
		}
		for i := range 1000 {
			work(fmt.Sprint("GET /", i))
		}
		methods := e.Activity("acme").Methods(e.Now())
		assert.Len(t, methods, 33)
		assert.Equal(t, activity.MethodTime{Calls: 968, Time: 9680 * time.Millisecond}, methods[0])

		for range 8 {
			time.Sleep(10 * time.Second)
			work("GET /0")
		}
		work("GET /late")
		assert.Equal(t, "GET /late", e.Activity("acme").Methods(e.Now())[1].Method, "idle methods make way")
	})
}

func TestHandlerTimeIsExactPastTheSeriesCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		option, seconds := timeReader(t)
		l, _ := watched(t, `default: {limit: 2, window: 1h}`, option, tenantlimit.WithMaxSeries(32))
		var calls sync.WaitGroup
		for i := range 200 {
			calls.Go(func() {
				c := tenantlimit.Call{Tenant: fmt.Sprint(i)}
				// Refusals give some tenants rows, which are closed while their calls run.
				l.Decide(tenantlimit.Call{Tenant: c.Tenant, Cost: 3})
				p, err := l.Acquire(t.Context(), c)
				assert.NoError(t, err)
				time.Sleep(20 * time.Minute)
				p.Release()
			})
		}
		last := map[string]float64{}
		for minute := 1; minute <= 25; minute++ {
			time.Sleep(time.Minute)
			now, total := seconds(), 0.0
			for s := range maps.Values(now) {
				total += s
			}
			for who, before := range last {
				require.GreaterOrEqual(t, now[who], before, who)
			}
			require.Less(t, len(now), 32)
			require.InDelta(t, 200*60*min(minute, 20), total, 1e-6)
			last = now
		}
		calls.Wait()
	})
}
