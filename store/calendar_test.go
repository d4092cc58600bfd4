package store_test

import (
	"math/rand/v2"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/store"
)

// These zones skip or repeat midnight, skip a whole day, or move by half an hour, among the ordinary ones.
var zones = []string{
	"UTC", "America/New_York", "Europe/London", "Europe/Dublin", "Asia/Kolkata", "Asia/Kathmandu", "Australia/Lord_Howe",
	"America/Sao_Paulo", "America/Havana", "America/Santiago", "America/Asuncion", "Asia/Beirut", "Asia/Tehran", "Asia/Amman",
	"Africa/Cairo", "Africa/Casablanca", "Atlantic/Azores", "America/St_Johns", "America/Nuuk", "Antarctica/Troll",
	"Pacific/Apia", "Pacific/Kiritimati", "Pacific/Chatham", "Pacific/Pago_Pago", "Asia/Pyongyang", "America/Caracas",
}

// slowBounds walks the clock in quarter hours. A period begins when the clock
// first shows a later date than ever before, if a day that begins one has come.
func slowBounds(c *store.Calendar, p store.Period, t time.Time) (start, end time.Time) {
	dateOf := func(t time.Time) time.Time {
		year, month, day := t.In(c.Zone).Date()
		return time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
	}
	begins := func(date time.Time) bool {
		isLast := date.AddDate(0, 0, 1).Day() == 1
		onTheDay := date.Day() == c.Anchor.Day() || isLast && date.Day() < c.Anchor.Day()
		return p == store.Day || p == store.Week && date.Weekday() == c.Anchor.Weekday() ||
			p == store.Month && onTheDay || p == store.Year && onTheDay && date.Month() == c.Anchor.Month()
	}
	daysBack := map[store.Period]int{store.Hour: 1, store.Day: 3, store.Week: 9, store.Month: 33, store.Year: 368}[p]
	at := t.UTC().AddDate(0, 0, -daysBack).Truncate(time.Hour)
	for latest := dateOf(at); ; at = at.Add(15 * time.Minute) {
		boundary := p == store.Hour && at.In(c.Zone).Minute() == 0
		for latest.Before(dateOf(at)) {
			latest = latest.AddDate(0, 0, 1)
			boundary = boundary || begins(latest)
		}
		if boundary && at.After(t) {
			return start, at
		} else if boundary {
			start = at
		}
	}
}

func TestBoundsAgreeWithAWalkThroughTheCalendar(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	periods := []store.Period{store.Hour, store.Day, store.Day, store.Week, store.Month}
	for _, name := range zones {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		check := func(p store.Period, at, anchor time.Time) {
			c := &store.Calendar{Zone: zone, Anchor: anchor}
			wantStart, wantEnd := slowBounds(c, p, at)
			start, end := c.Bounds(p, at)
			require.Equal(t, [2]time.Time{wantStart, wantEnd}, [2]time.Time{start.UTC(), end.UTC()}, "period %d in %s at %v, from %v", p, name, at, anchor)
		}
		near := func(at time.Time) time.Time {
			return at.Add(time.Duration(random.IntN(17)-8)*15*time.Minute - time.Duration(random.IntN(2)))
		}
		for year := 1990; year <= 2070; year++ {
			// Each change of the clocks is tried with an anchor on its own day.
			at := time.Date(year, time.Month(1+random.IntN(12)), 1+random.IntN(31), 0, 0, 0, 0, zone)
			if _, change := at.ZoneBounds(); !change.IsZero() {
				check(periods[random.IntN(len(periods))], near(change), change)
				check(store.Day, near(change), change)
			}
			anchor := time.Date(2000+random.IntN(100), time.Month(1+random.IntN(12)), 26+random.IntN(8), 0, 0, 0, 0, time.UTC)
			check(periods[random.IntN(len(periods))], near(at), anchor)
			if year%27 == 0 {
				check(store.Year, near(at), anchor)
				check(store.Year, near(at), time.Date(2024, time.February, 29, 0, 0, 0, 0, time.UTC))
			}
		}
	}
}

func TestByDefaultPeriodsBeginOnMondayAndTheFirstInUTC(t *testing.T) {
	thursday := time.Date(2030, time.March, 14, 15, 9, 0, 0, time.FixedZone("", 3600))
	for p, want := range map[store.Period]string{
		store.Hour: "2030-03-14 14:00:00", store.Day: "2030-03-14 00:00:00", store.Week: "2030-03-11 00:00:00",
		store.Month: "2030-03-01 00:00:00", store.Year: "2030-01-01 00:00:00",
	} {
		start, _ := (*store.Calendar)(nil).Bounds(p, thursday)
		require.Equal(t, want, start.UTC().Format(time.DateTime))
	}
}
