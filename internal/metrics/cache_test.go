package metrics

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/tenantlimit/tenantlimit/internal/shortcut"
)

func BenchmarkRowCache(b *testing.B) {
	m, err := Join(noop.NewMeterProvider(), "", MinSeries)
	require.NoError(b, err)
	defer m.Leave()
	count := func(b *testing.B) {
		for b.Loop() {
			m.Count("acme", "", Allowed, Cause{})
		}
	}
	b.Run("with", count)
	// A tenant whose place is taken is looked up in the map.
	m.cache.Place(shortcut.Hash("acme")).Store(m.overflow)
	b.Run("without", count)
}
