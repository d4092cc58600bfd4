// Package format1 fills in what the first format of stored periods left out.
package format1

import "time"

// mostAhead is how far ahead of UTC a zone is taken to be at most. Zones span 26 hours, so
// midnight in one that is 14 hours ahead cannot be told from midnight in Hawaii, a day earlier.
const mostAhead = 13*time.Hour + 45*time.Minute

// LastDay returns the date, in UTC, of the last day of a period whose zone was not stored. A period of
// a day or more ends at a local midnight, which gives the date in every zone from UTC-10 to UTC+13:45.
// An hour is taken to be in UTC.
func LastDay(start, end time.Time) time.Time {
	if end.Sub(start) < 12*time.Hour {
		return end.Add(-1).UTC()
	}
	return end.UTC().Add(mostAhead).AddDate(0, 0, -1)
}
