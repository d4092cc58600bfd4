package store

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func BenchmarkKeyCache(b *testing.B) {
	m, err := NewMemory()
	require.NoError(b, err)
	defer m.Close()
	c := &Counter{Name: "main", Limit: 1, Window: time.Hour, Cost: 1}
	require.NoError(b, m.Take(b.Context(), "acme", []Counter{*c}, make([]Result, 1)))

	b.Run("with", func(b *testing.B) {
		for b.Loop() {
			m.keys.find("acme", c)
		}
	})
	b.Run("without", func(b *testing.B) {
		for b.Loop() {
			id := windowID("acme", c)
			if k, _ := m.keys.byHash.Load(m.keys.hash(id)); k.counterID != id {
				b.Fatal("the wrong key")
			}
		}
	})
}
