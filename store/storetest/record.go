package storetest

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

var recordTimed = []testCase{
	{"a row is the sum for one group, name, part, unit and span", once, func(s *fixture) {
		var want []store.Row
		for i, key := range [][4]string{
			{"g", "a", "", "calls"}, {"h", "a", "", "calls"}, {"g", "b", "", "calls"}, {"g", "a", "p", "calls"},
			{"g", "a", "", "tokens"}, {"", "ga", "", "calls"}, {"{g}:\x00\xff", "a:\n", "\xff|", "calls"},
		} {
			units := int64(i + 1)
			for range 3 {
				s.ledger().Record(store.Served{Group: key[0], Name: key[1], Part: key[2], Unit: key[3], Units: units, Period: store.Month})
			}
			want = append(want, store.Row{
				Group: key[0], Name: key[1], Part: key[2], Unit: key[3], Span: *span(0, 31, time.January), Used: 3 * units,
			})
		}
		assert.ElementsMatch(s.t, want, s.rows(month(time.January), store.Month))
		assert.Empty(s.t, s.rows(month(time.February), store.Month))
		assert.Empty(s.t, s.rows(month(time.January), store.Day))
	}},
	{"a row is listed under the month of its last day", once, func(s *fixture) {
		s.at(30 * day)
		for period := store.Hour; period <= store.Year; period++ {
			s.serve(period, int64(period))
		}
		for period, m := range map[store.Period]time.Month{
			store.Hour: time.January, store.Day: time.January, store.Week: time.February, store.Month: time.January, store.Year: time.December,
		} {
			assert.EqualValues(s.t, period, s.billed(month(m), period))
		}
		assert.Zero(s.t, s.billed(month(time.January), store.Week))
	}},
	{"the record follows the span that the quota is known to have", once, func(s *fixture) {
		served := s.served(store.Month, 1)
		served.Span = s.allowed(s.monthly(10)).Span
		served.Calendar = &store.Calendar{Anchor: time.Date(2031, time.May, 2, 0, 0, 0, 0, time.UTC)}
		for _, want := range []*store.Span{span(0, 31, time.January), span(31, 60, time.March)} {
			s.at(want.Start.Sub(new(clock).now()) + 20*day)
			s.ledger().Record(served)
			rows := s.rows(want.Month, store.Month)
			require.Len(s.t, rows, 1)
			assert.Equal(s.t, *want, rows[0].Span)
		}
	}},
	{"the quota and the record leave each other alone", once, func(s *fixture) {
		c := s.monthly(10)
		s.serve(store.Month, 500)
		s.uses(c, 0, 0)
		s.refund(c, 3, s.reserve(c, 5))
		s.end(s.lease(c, 1, 5), 4)
		s.overdraw(c, 20)
		s.grant(c, 7)
		s.reset(c)
		assert.EqualValues(s.t, 500, s.billed(month(time.January), store.Month))
	}},
	{"a row is final only after its span", once, func(s *fixture) {
		s.serve(store.Day, 1)
		isFinal := func() bool {
			rows := s.rows(month(time.January), store.Day)
			require.Len(s.t, rows, 1)
			return rows[0].Final
		}
		s.at(day - time.Microsecond)
		assert.False(s.t, isFinal())
		s.at(day + time.Hour)
		// A store that writes in the background may need a moment.
		for deadline := time.Now().Add(10 * time.Second); !isFinal(); time.Sleep(50 * time.Millisecond) {
			require.True(s.t, time.Now().Before(deadline), "the row never became final")
		}
	}},
	{"long groups stay whole, and long parts are short and apart", once, func(s *fixture) {
		served := s.served(store.Month, 1)
		served.Group = strings.Repeat("g", 2048)
		for _, served.Part = range []string{strings.Repeat("/p", 1000) + "a", strings.Repeat("/p", 1000) + "b"} {
			s.ledger().Record(served)
		}
		rows := s.rows(month(time.January), store.Month)
		require.Len(s.t, rows, 2)
		assert.NotEqual(s.t, rows[0].Part, rows[1].Part)
		assert.Less(s.t, len(rows[0].Part), 256)
		assert.Equal(s.t, served.Group, rows[0].Group)
	}},
	{"nothing is lost or listed twice while calls go on", once, func(s *fixture) {
		const callers, tenants = 4, 300
		ledger := s.ledger()
		var serving sync.WaitGroup
		for range callers {
			serving.Go(func() {
				served := s.served(store.Month, store.MaxLimit)
				for tenant := range tenants {
					served.Group = fmt.Sprint(tenant)
					ledger.Record(served)
				}
			})
		}
		listed := map[string]bool{}
		for _, row := range s.rows(month(time.January), store.Month) {
			assert.False(s.t, listed[row.Group], "%s came twice", row.Group)
			listed[row.Group] = true
		}
		serving.Wait()
		assert.Len(s.t, s.rows(month(time.January), store.Month), tenants)
		assert.EqualValues(s.t, callers*tenants*store.MaxLimit, s.billed(month(time.January), store.Month))
		for _, err := range ledger.Rows(context.Background(), month(time.January), store.Month) {
			require.NoError(s.t, err)
			break // The runtime panics if the list goes on.
		}
	}},
	{"rows are kept for thirteen months, and those of hours and parts for two", once, func(s *fixture) {
		january := month(time.January)
		for age := range 14 {
			s.serveEveryKind(age)
			if age <= 2 {
				assert.EqualValues(s.t, 1, s.billed(january, store.Hour))
				assert.EqualValues(s.t, 2, s.billed(january, store.Day))
			}
			assert.EqualValues(s.t, 1, s.billed(january, store.Month), "after %d months", age)
		}
		for age := 14; age < 18; age++ {
			s.serveEveryKind(age)
		}
		rows, err := s.list(january, store.Month)
		require.ErrorIs(s.t, err, store.ErrExpired)
		assert.Empty(s.t, rows)
		assert.Zero(s.t, s.billed(january.Add(6), store.Hour), "they end sooner, and with no error")
	}},
	{"a wrong clock removes no row", once, func(s *fixture) {
		const now = 13
		for age := range now + 1 {
			s.serveEveryKind(age)
		}
		for _, wrongBy := range []int{12, 60, -30, 24, 120} {
			s.serveEveryKind(now + wrongBy)
			assert.True(s.t, s.ledger().Now().Equal(s.clock.now()))
		}
		s.serveEveryKind(now)
		assert.EqualValues(s.t, 1, s.billed(month(time.January), store.Month))
		assert.EqualValues(s.t, 1, s.billed(month(time.December), store.Hour))
		assert.EqualValues(s.t, 2, s.billed(month(time.December), store.Day))
	}},
}

func (s *fixture) served(period store.Period, units int64) store.Served {
	return store.Served{Group: s.group, Name: "a", Unit: "calls", Units: units, Period: period}
}

func (s *fixture) serve(period store.Period, units int64) { s.ledger().Record(s.served(period, units)) }

// serveEveryKind moves the clock to the 15th, so many months after the first. It
// serves a unit by the hour, one by the month, and by the day one with a part and one without.
func (s *fixture) serveEveryKind(months int) {
	s.t.Helper()
	start := new(clock).now()
	s.at(start.AddDate(0, months, 14).Sub(start))
	s.serve(store.Hour, 1)
	s.serve(store.Month, 1)
	s.serve(store.Day, 1)
	split := s.served(store.Day, 1)
	split.Part = "p"
	s.ledger().Record(split)
	// This has a store that writes in the background do so before the clock moves again.
	s.rows(store.MonthOf(s.clock.now()), store.Month)
}

// list returns the rows that came before the end, or before an error.
func (s *fixture) list(m store.YearMonth, period store.Period) (rows []store.Row, _ error) {
	for row, err := range s.ledger().Rows(context.Background(), m, period) {
		if err != nil {
			return rows, err
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// rows returns a list that must be whole.
func (s *fixture) rows(m store.YearMonth, period store.Period) []store.Row {
	s.t.Helper()
	rows, err := s.list(m, period)
	require.NoError(s.t, err)
	return rows
}

func (s *fixture) billed(m store.YearMonth, period store.Period) (units int64) {
	s.t.Helper()
	for _, row := range s.rows(m, period) {
		units += row.Used
	}
	return units
}
