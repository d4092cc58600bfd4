package redisstore_test

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/store"
)

// BenchmarkRecordExport lists a month of a million tenants. Run it with -benchtime 1x.
func BenchmarkRecordExport(b *testing.B) {
	const tenants = 1_000_000
	server := redistest.Start(b, "latency-tracking-info-percentiles 50 99 100")
	info := func(section, name string) string { return server.Admin.InfoMap(b.Context()).Item(section, name) }
	usedMemory := func() float64 {
		bytes, err := strconv.ParseFloat(info("Memory", "used_memory"), 64)
		require.NoError(b, err)
		return bytes
	}
	// scriptTimes reports the median and the longest, in microseconds, since it was last called.
	scriptTimes := func(of string) {
		var median, most, longest float64
		line := server.Admin.InfoMap(b.Context(), "latencystats").Item("Latencystats", "latency_percentiles_usec_evalsha")
		_, err := fmt.Sscanf(line, "p50=%f,p99=%f,p100=%f", &median, &most, &longest)
		require.NoError(b, err, line)
		b.ReportMetric(median, "µs/median-"+of)
		b.ReportMetric(longest, "µs/longest-"+of)
		server.Do("config", "resetstat")
	}

	empty := usedMemory()
	for first := 0; first < tenants; first += tenants / 4 {
		writer := openRecord(b, server.Client())
		for i := range tenants / 4 {
			addToRecord(writer, fmt.Sprintf("tenant-%07d", first+i), 123_456)
		}
		require.NoError(b, writer.Close())
	}
	b.ResetTimer()
	scriptTimes("write")
	b.ReportMetric((usedMemory()-empty)/tenants, "redis-B/row")

	reader := openRecord(b, server.Client())
	heap := func() float64 {
		b.StopTimer()
		defer b.StartTimer()
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	before := heap()
	b.ReportAllocs()
	for range b.N {
		rows := 0
		for _, err := range reader.Rows(b.Context(), store.MonthOf(recordClock()), store.Month) {
			if err != nil {
				b.Fatal(err)
			}
			if rows++; rows == tenants/2 {
				b.ReportMetric((heap()-before)/1e6, "live-MB")
			}
		}
		require.Equal(b, tenants, rows)
	}
	scriptTimes("read")
}

func BenchmarkRecordAdd(b *testing.B) {
	node := openRecord(b, redistest.Start(b).Client())
	served := store.Served{Group: "acme", Name: "monthly", Unit: "tokens", Period: store.Month, Units: 1}
	served.Span = served.Calendar.Span(store.Month, recordClock().Add(time.Hour), nil)
	b.ReportAllocs()
	for b.Loop() {
		node.Add(served)
	}
}
