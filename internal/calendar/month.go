package calendar

import (
	"fmt"
	"time"
)

// A YearMonth is a month of one year.
type YearMonth struct {
	Year  int
	Month time.Month
}

// MonthOf returns the month that t is in, in t's own zone.
func MonthOf(t time.Time) YearMonth {
	year, month, _ := t.Date()
	return YearMonth{year, month}
}

// Add returns the month that is n later, or earlier if n is negative.
func (m YearMonth) Add(n int) YearMonth {
	return MonthOf(time.Date(m.Year, m.Month+time.Month(n), 1, 0, 0, 0, 0, time.UTC))
}

// Sub returns how many months later than other m is.
func (m YearMonth) Sub(other YearMonth) int {
	return 12*(m.Year-other.Year) + int(m.Month-other.Month)
}

// String writes m as in "2027-01".
func (m YearMonth) String() string { return fmt.Sprintf("%04d-%02d", m.Year, int(m.Month)) }
