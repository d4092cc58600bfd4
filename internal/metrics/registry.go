package metrics

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/puzpuzpuz/xsync/v4"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

const (
	// Scope is the name of the meter.
	Scope = "github.com/tenantlimit/tenantlimit"
	// MinSeries is the lowest cap that leaves room for tenants.
	MinSeries = 32

	// seriesPerName is how many series each limiter name takes: three fixed rows, with four outcomes each.
	seriesPerName = 3 * 4
	// minTenantSeries is how many series must be left for tenants, after the limiter names have taken theirs.
	minTenantSeries = 8
)

// A registry holds the counters of one MeterProvider. The SDK caps an
// instrument's series whichever limiter they come from, so all the limiters on a
// provider share one. It outlives them, so that the export at shutdown has every count.
// It keeps no reference to a closed limiter, which can therefore be freed.
type registry struct {
	// provider is held so that its address is not reused while the registry lives.
	provider metric.MeterProvider
	shadows  *xsync.Map[shadowID, *atomic.Int64]
	started  time.Time

	// Calls read these without the mutex. They change only under it.
	maxSeries atomic.Int64
	rowBar    atomic.Int64  // See naming.go.
	round     atomic.Uint32 // Each collection adds one. It starts at one, to differ from a new Slot's zero.

	mu      sync.Mutex
	byName  map[string]*Decisions
	members map[string]bool // These are the names on the gauges of the limiters that are open.

	rows       []*row   // These are the open rows of tenants, in the latest collection's order.
	draining   []*Usage // These belong to closed rows, and may have calls that are still running.
	rankedAt   time.Time
	candidates int64 // This counts the rows that have no named series.
	named      int64 // This counts the named series.
	namedFixed int64 // This counts the named series that belong to fixed rows and have a rule.

	// countersMu is held while calling the SDK, which must never be done under mu:
	// a collection takes mu while it holds the SDK's lock.
	countersMu sync.Mutex
	counters   map[string]*counter // These are by the instrument's name.
}

// registries is keyed by the provider's address. Its pointers are weak, since only a provider's
// callbacks and its limiters should keep a registry alive.
var (
	registriesMu sync.Mutex
	registries   = map[string]weak.Pointer[registry]{}
)

func registryFor(provider metric.MeterProvider) (*registry, error) {
	registriesMu.Lock()
	defer registriesMu.Unlock()
	address := fmt.Sprintf("%T %[1]p", provider)
	if reg := registries[address].Value(); reg != nil {
		return reg, nil
	}
	reg := &registry{
		provider: provider,
		started:  time.Now(),
		shadows:  xsync.NewMap[shadowID, *atomic.Int64](),
		byName:   map[string]*Decisions{},
		members:  map[string]bool{},
		counters: map[string]*counter{},
	}
	reg.round.Store(1)
	if err := reg.register(); err != nil {
		return nil, err
	}
	maps.DeleteFunc(registries, func(_ string, p weak.Pointer[registry]) bool { return p.Value() == nil })
	registries[address] = weak.Make(reg)
	return reg, nil
}

func (reg *registry) register() error {
	meter := reg.provider.Meter(Scope)
	counter, err := meter.Int64ObservableCounter("ratelimit.decisions",
		metric.WithUnit("{decision}"), metric.WithDescription("Decisions, by tenant and outcome."))
	if err != nil {
		return err
	}
	shadows, err := meter.Int64ObservableCounter("ratelimit.shadow.denials",
		metric.WithUnit("{call}"), metric.WithDescription("Calls that each limit in shadow would have refused."))
	if err != nil {
		return err
	}
	handlerTime, err := meter.Float64ObservableCounter("ratelimit.handler.time",
		metric.WithUnit("s"), metric.WithDescription("Time that calls have spent in handlers, by tenant."))
	if err != nil {
		return err
	}
	peak, err := meter.Int64ObservableGauge("ratelimit.peak",
		metric.WithUnit("{unit}"), metric.WithDescription("The most that a tenant has used of a budget in the last 5 to 10 minutes."))
	if err != nil {
		return err
	}
	_, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, p := range reg.collect(time.Now()) {
			o.ObserveInt64(counter, p.count, p.name)
		}
		for id, count := range reg.shadows.All() {
			o.ObserveInt64(shadows, count.Load(), id.name())
		}
		times, peaks := reg.collectUsage()
		for _, p := range times {
			o.ObserveFloat64(handlerTime, p.seconds, p.name)
		}
		for _, p := range peaks {
			o.ObserveInt64(peak, p.count, p.name)
		}
		return nil
	}, counter, shadows, handlerTime, peak)
	return err
}

func (reg *registry) now() int64 { return int64(time.Since(reg.started)) }

// A Member is one limiter's handle on the metrics that it shares with the provider's other limiters.
type Member struct {
	*Decisions
	// Attributes go on the limiter's counters and histograms. Those of limiters
	// with the same name add up.
	Attributes []attribute.KeyValue
	// GaugeAttributes go on its gauges. A gauge would hide another with the same
	// attributes, so a name that is in use gets a number.
	GaugeAttributes []attribute.KeyValue

	gaugeName string
}

// Join adds a limiter, whose name may be empty. The provider's cap on series
// becomes the highest that any of its limiters gave.
func Join(provider metric.MeterProvider, name string, maxSeries int) (*Member, error) {
	reg, err := registryFor(provider)
	if err != nil {
		return nil, err
	}
	reg.mu.Lock()
	defer reg.mu.Unlock()
	reg.maxSeries.Store(max(reg.maxSeries.Load(), int64(maxSeries)))
	if reg.byName[name] == nil {
		needed := int64(len(reg.byName)+1)*seriesPerName + minTenantSeries
		needed = max(needed, reg.named+seriesPerName+1) // Tenants keep the series that they have.
		if needed > reg.maxSeries.Load() {
			return nil, fmt.Errorf("%d limiter names on one MeterProvider need a series cap of at least %d, not %d",
				len(reg.byName)+1, needed, reg.maxSeries.Load())
		}
		reg.byName[name] = newDecisionsLocked(reg, nameAttributes(name))
	}
	reg.setRowBarLocked()

	m := &Member{Decisions: reg.byName[name], Attributes: nameAttributes(name), gaugeName: name}
	for n := 2; reg.members[m.gaugeName]; n++ {
		m.gaugeName = name + "#" + strconv.Itoa(n)
	}
	reg.members[m.gaugeName] = true
	m.GaugeAttributes = nameAttributes(m.gaugeName)
	return m, nil
}

func nameAttributes(name string) []attribute.KeyValue {
	if name == "" {
		return nil
	}
	return []attribute.KeyValue{LimiterKey.String(name)}
}

// Now returns the time by the provider's monotonic clock, in nanoseconds.
func (m *Member) Now() int64 { return m.registry.now() }

// GaugeSeries returns how many series this limiter may give each gauge.
func (m *Member) GaugeSeries() int {
	m.registry.mu.Lock()
	defer m.registry.mu.Unlock()
	return int(m.registry.maxSeries.Load()-1) / max(len(m.registry.members), 1)
}

// Leave frees the limiter's name and its share of the gauges. Its decisions are
// still counted and reported.
func (m *Member) Leave() {
	m.registry.mu.Lock()
	defer m.registry.mu.Unlock()
	delete(m.registry.members, m.gaugeName)
}
