package failopen

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

func BenchmarkMemoryRoute(b *testing.B) {
	s, err := New(nil, time.Second, slog.Default())
	require.NoError(b, err)
	defer s.Close()
	counters, results := []store.Counter{{Limit: store.MaxLimit, Window: time.Minute, Cost: 1}}, make([]store.Result, 1)
	run := func(name string, do func(context.Context, Op, string, []store.Counter, []store.Result) error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := do(context.Background(), Take, "acme", counters, results); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run("with", s.Do)
	run("without", s.doCopy)
}
