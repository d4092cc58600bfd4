package record_test

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/record"
)

const hourly, monthly = 1, 4

// spanOf returns a span that begins so many months after January 2030.
func spanOf(months int, period uint8) record.Span {
	start := time.Date(2030, time.January+time.Month(months), 1, 0, 0, 0, 0, time.UTC)
	return record.Span{Start: start.UnixMicro(), End: start.Add(time.Hour).UnixMicro(), Month: record.MonthOf(start), Period: period}
}

var (
	january = spanOf(0, monthly)
	acme    = record.Key{Group: "acme", Name: "monthly", Unit: "calls"}
)

func newRecord(maxRows int, now *record.Month) *record.Record {
	return record.New(record.Config{MaxRows: maxRows, MaxPartRows: maxRows, Hourly: hourly, ThisMonth: func() record.Month { return *now }})
}

func count(r *record.Record, span record.Span) int {
	return len(slices.Collect(r.Rows(span.Month, span.Period)))
}

func TestAFloodOfPartsCrowdsOutNothingElse(t *testing.T) {
	r := newRecord(3, &january.Month)
	for part := range 10 {
		r.Add(january, record.Key{Group: "acme", Part: fmt.Sprint(part)}, 5)
	}
	r.Add(january, record.Key{Group: "acme", Part: "0"}, 5)
	r.Add(january, acme, 1)
	february := spanOf(1, monthly)
	r.Add(february, record.Key{Group: "acme", Part: "9"}, 1)

	assert.Equal(t, 4, count(r, january))
	assert.Equal(t, 1, count(r, february))
	assert.EqualValues(t, 35, r.Lost())
	assert.EqualValues(t, 35, r.LostIn(january.Month))
	assert.Zero(t, r.LostIn(february.Month))
}

func TestARowThatWouldOverflowIsMarked(t *testing.T) {
	r := newRecord(1, &january.Month)
	r.RestoreRow(record.Row{Span: january, Key: acme, Units: 1<<62 - 10})
	r.Add(january, acme, 100)
	assert.Equal(t, []record.Row{{Span: january, Key: acme, Units: 1<<62 - 10, Full: true}}, slices.Collect(r.AllRows()))
	assert.EqualValues(t, 100, r.LostIn(january.Month))
}

func TestOldMonthsGoAsNewOnesAreLivedThrough(t *testing.T) {
	var now record.Month
	r := newRecord(1, &now)
	for months := range 60 {
		now = spanOf(months, monthly).Month
		r.Add(spanOf(months, monthly), acme, 1)
		r.Add(spanOf(months, hourly), acme, 1)
		require.Equal(t, 1, count(r, spanOf(max(months-13, 0), monthly)))
		require.Equal(t, 1, count(r, spanOf(max(months-2, 0), hourly)))
		require.Len(t, slices.Collect(r.AllRows()), min(months+1, 15)+min(months+1, 4))
	}
	now = january.Month
	assert.True(t, r.Expired(spanOf(44, monthly).Month), "its rows have gone, whatever the clock says")
	assert.False(t, r.Expired(spanOf(45, monthly).Month))
}

func TestAClockThatIsAMonthAheadRemovesNothing(t *testing.T) {
	var now record.Month
	r := newRecord(1, &now)
	for _, months := range []int{0, 1, 2, 3, 14, 15, 26, 38} {
		now = spanOf(months, hourly).Month
		r.Add(spanOf(months, hourly), acme, 1)
	}
	assert.Equal(t, 1, count(r, spanOf(0, hourly)))
}

func TestNoChangeIsMissed(t *testing.T) {
	r := newRecord(10, &january.Month)
	r.Follow(func() {})
	var adding sync.WaitGroup
	for range 4 {
		adding.Go(func() {
			for i := range 5000 {
				r.Add(january, record.Key{Group: "acme", Name: fmt.Sprint(i % 10)}, 1)
			}
		})
	}
	saved := map[string]int64{}
	save := func() {
		for row := range r.ChangedRows() {
			saved[row.Name] = row.Units
		}
	}
	for range 1000 {
		save()
	}
	adding.Wait()
	save()
	for name := range 10 {
		assert.EqualValues(t, 2000, saved[fmt.Sprint(name)])
	}
	assert.Zero(t, r.Lost())
}

func BenchmarkAdd(b *testing.B) {
	r := newRecord(1, &january.Month)
	b.ReportAllocs()
	for b.Loop() {
		r.Add(january, acme, 1)
	}
}
