package harness

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// A Limiter is a limiter with its policy, metrics and log at hand.
type Limiter struct {
	*tenantlimit.Limiter
	Set    *policy.Set
	Log    *Log
	t      *testing.T
	reader *sdkmetric.ManualReader
}

// New makes a Limiter from a policy in YAML, and closes it when the test ends.
func New(t *testing.T, yaml string, opts ...tenantlimit.Option) *Limiter {
	t.Helper()
	l := &Limiter{t: t, Log: new(Log), reader: sdkmetric.NewManualReader()}
	var err error
	l.Set, err = policy.NewSet(Parse(t, yaml), policy.WithLogger(l.Log.Logger()))
	require.NoError(t, err)
	l.Limiter, err = tenantlimit.New(l.Set, append([]tenantlimit.Option{
		tenantlimit.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(l.reader))),
		tenantlimit.WithLogger(l.Log.Logger()),
	}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

// Parse reads a policy that must be valid.
func Parse(t *testing.T, yaml string) policy.Config {
	t.Helper()
	c, err := policyfile.Parse("test.yaml", []byte(yaml))
	require.NoError(t, err)
	return c
}

// Replace changes the policy.
func (l *Limiter) Replace(yaml string) {
	l.t.Helper()
	require.NoError(l.t, l.Set.Replace(Parse(l.t, yaml)))
}

// Decide admits and releases a call that must meet no fault.
func (l *Limiter) Decide(c tenantlimit.Call) tenantlimit.Decision {
	l.t.Helper()
	d, release, err := l.Admit(context.Background(), c)
	require.NoError(l.t, err)
	release()
	return d
}

// Offer makes n calls and returns how many were allowed.
func (l *Limiter) Offer(n int, c tenantlimit.Call) (allowed int) {
	l.t.Helper()
	for range n {
		if l.Decide(c).Allowed {
			allowed++
		}
	}
	return allowed
}

// Metric collects one instrument. See [Collect].
func (l *Limiter) Metric(name string) map[string]int64 { return Collect(l.t, l.reader, name) }

// Collect returns an instrument's values, or a histogram's counts, by the values
// of their attributes in key order, such as "denied main acme named".
func Collect(t *testing.T, reader sdkmetric.Reader, name string) map[string]int64 {
	t.Helper()
	var all metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(context.Background(), &all))
	var points []metricdata.DataPoint[int64]
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name != name {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				points = data.DataPoints
			case metricdata.Gauge[int64]:
				points = data.DataPoints
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					points = append(points, metricdata.DataPoint[int64]{Attributes: p.Attributes, Value: int64(p.Count)})
				}
			}
		}
	}
	values := map[string]int64{}
	for _, p := range points {
		var labels []string
		for _, kv := range p.Attributes.ToSlice() {
			labels = append(labels, kv.Value.Emit())
		}
		values[strings.Join(labels, " ")] = p.Value
	}
	return values
}

// A Log keeps the lines that are written to it.
type Log struct {
	mu    sync.Mutex
	lines []string
}

// Logger writes to l as text.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

// Lines returns the lines that contain text.
func (l *Log) Lines(text string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.lines), func(line string) bool { return !strings.Contains(line, text) })
}
