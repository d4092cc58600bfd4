package filestore_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

// crashed returns a copy of an open store's file, which is what a crash would leave.
func crashed(t *testing.T, path string) string { return fileOf(t, contents(t, path)) }

func grant(t *testing.T, s store.Ledger, group string, c store.Counter, units int64) {
	c.Cost = units
	require.NoError(t, s.Grant(t.Context(), group, c))
}

func TestEverythingIsSavedWithinASecond(t *testing.T) {
	for name, rewrites := range map[string]bool{"appended": false, "rewritten": true} {
		t.Run(name, func(t *testing.T) {
			if rewrites {
				filestore.RewriteOften(t)
			}
			synctest.Test(t, func(t *testing.T) {
				clock, path := new(clock), newPath(t)
				s := open(t, path, store.WithClock(clock.now))
				assert.Nil(t, memory.JournalOf(s).Overrides())
				reserve := store.Lease{Counter: monthly, Held: 50}
				reserve.Counter.Lease = 1
				take(t, s, "acme", reserve.Counter)
				for round := int64(1); round <= 5; round++ {
					reserve.Spent += 3
					require.NoError(t, s.Renew(t.Context(), "acme", []store.Lease{reserve}))
					grant(t, s, "topped up", monthly, 10)
					serve(s, "acme", store.Month, 7)
					overrides := []byte(fmt.Sprint("\x00\xff", round))
					memory.JournalOf(s).SetOverrides(overrides)
					clear(overrides)
					time.Sleep(time.Second - time.Millisecond)

					after := open(t, crashed(t, path), store.WithClock(clock.now))
					assert.Equal(t, 3*round, used(t, after, "acme", monthly), "what the lease spent, and not what it held")
					assert.Equal(t, 10*round, peek(t, after, "topped up", monthly).Granted)
					assert.Equal(t, 7*round, billed(t, after, january, store.Month))
					assert.Equal(t, fmt.Sprint("\x00\xff", round), string(memory.JournalOf(after).Overrides()))
				}
				memory.JournalOf(s).SetOverrides(nil)
				require.NoError(t, s.Close())
				assert.Nil(t, memory.JournalOf(open(t, path)).Overrides())
			})
		})
	}
}

func TestALossOutlastsARestart(t *testing.T) {
	filestore.RewriteOften(t)
	synctest.Test(t, func(t *testing.T) {
		clock, path := new(clock), newPath(t)
		s := open(t, path, store.WithClock(clock.now), store.WithMaxKeys(1))
		for tenant := range 3 {
			serve(s, fmt.Sprint(tenant), store.Month, 5)
		}
		assert.EqualValues(t, 5, s.Status().Lost)
		for range 3 {
			require.NoError(t, s.Close())
			s = open(t, path, store.WithClock(clock.now))
			var errs []error
			for _, err := range s.Rows(t.Context(), january, store.Month) {
				errs = append(errs, err)
			}
			require.Len(t, errs, 3)
			assert.ErrorIs(t, errs[2], store.ErrIncomplete)
			time.Sleep(time.Second) // The file is rewritten.
		}
	})
}

func TestOpeningWithAWrongClockLosesNothing(t *testing.T) {
	filestore.RewriteOften(t)
	synctest.Test(t, func(t *testing.T) {
		clock, path := new(clock), newPath(t)
		hourly := monthly
		hourly.Period = store.Hour
		s := open(t, path, store.WithClock(clock.now))
		take(t, s, "acme", monthly, hourly)
		grant(t, s, "acme", monthly, 10)
		serve(s, "acme", store.Month, 7)
		serve(s, "acme", store.Hour, 7)
		require.NoError(t, s.Close())

		for _, wrongBy := range []time.Duration{365 * day, 3650 * day, -365 * day} {
			clock.advance(wrongBy)
			s = open(t, path, store.WithClock(clock.now))
			take(t, s, "acme", monthly)
			serve(s, "acme", store.Month, 1)
			time.Sleep(time.Minute) // The store is swept, and the file rewritten.
			require.NoError(t, s.Close())

			clock.advance(-wrongBy)
			s = open(t, path, store.WithClock(clock.now))
			take(t, s, "acme", monthly)
			assert.EqualValues(t, 10, peek(t, s, "acme", monthly).Granted)
			assert.EqualValues(t, 1, used(t, s, "acme", hourly))
			assert.EqualValues(t, 7, billed(t, s, january, store.Month))
			assert.EqualValues(t, 7, billed(t, s, january, store.Hour))
			require.NoError(t, s.Close())
		}
		assert.EqualValues(t, 4, peek(t, open(t, path, store.WithClock(clock.now)), "acme", monthly).Periods.Current.Used)
	})
}

// Every later release must open this file too. It was written in two runs, on the
// 31st of January and the 1st of February, by a store with a cap of three keys.
func TestFormatTwo(t *testing.T) {
	clock := new(clock)
	start := clock.now()
	clock.advance(31 * day)
	path := fileOf(t, contents(t, "testdata/format2.usage"))
	s := open(t, path, store.WithClock(clock.now))

	assert.Equal(t, &store.Periods{
		Last:    store.PeriodUsage{Start: start, End: start.Add(31 * day), Used: 700},
		Current: store.PeriodUsage{Start: start.Add(31 * day), End: start.Add(59 * day), Used: 42, Granted: 100},
	}, peek(t, s, "acme", monthly).Periods)
	split := monthly
	split.Part = strings.Repeat("/path", 400)
	assert.EqualValues(t, 42, used(t, s, "acme", split))
	assert.EqualValues(t, 1, used(t, s, "acme", daily))
	assert.JSONEq(t, `{"acme": "blocked"}`, string(memory.JournalOf(s).Overrides()))
	assert.Equal(t, []store.Row{{
		Group: "acme", Name: "monthly", Unit: "calls", Used: 700, Final: true,
		Span: store.Span{Start: start, End: start.Add(31 * day), Month: january},
	}}, rows(t, s, january, store.Month))

	s.Record(store.Served{Group: "acme", Name: "split", Part: split.Part, Unit: "tokens", Units: 1, Period: store.Day})
	var units []int64
	var last error
	for row, err := range s.Rows(t.Context(), january.Add(1), store.Day) {
		if last = err; err == nil {
			units = append(units, row.Used)
		}
	}
	assert.ElementsMatch(t, []int64{10, 9, 9}, units)
	assert.ErrorIs(t, last, store.ErrIncomplete)
}
