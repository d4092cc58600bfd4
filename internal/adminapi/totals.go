package adminapi

import (
	"errors"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/store"
)

// TotalsTimeout bounds a reply of the route totals, at both ends.
const TotalsTimeout = 30 * time.Minute

// Totals is what follows the rows in the reply of the route totals.
type Totals struct {
	Node  string `json:"node"`
	Scope Scope  `json:"scope"`
	// Rows counts them all. The next two count those that are not Final, and those that are Incomplete.
	Rows           int `json:"rows"`
	NotFinalRows   int `json:"not_final_rows"`
	IncompleteRows int `json:"incomplete_rows"`

	// Complete is false if the list was cut off, or if UsageLost is set. Error then has the cause.
	Complete bool `json:"complete"`
	// UsageLost says that the list has every row that is left, but that the store has lost some usage.
	UsageLost bool   `json:"usage_lost,omitempty"`
	Error     string `json:"error,omitempty"`
}

// Count adds a row to the counts.
func (l *Totals) Count(row Total) {
	l.Rows++
	if !row.Final {
		l.NotFinalRows++
	}
	if row.Incomplete {
		l.IncompleteRows++
	}
}

// A Total is one of those rows.
type Total struct {
	Who
	Rule    string `json:"rule"`
	Part    string `json:"part,omitempty"`
	RawPart []byte `json:"part_base64,omitempty"`
	Period
	Unit       string `json:"unit"`
	PeriodName string `json:"period"`
	Final      bool   `json:"final"`
	Incomplete bool   `json:"incomplete"`
}

// TotalOf puts t into the form that is sent.
func TotalOf(t tenantlimit.MonthTotal, keyValues bool) Total {
	// A method may have an equals sign too, but a key's name has no slash.
	if !keyValues && strings.Contains(t.Part, "=") && !strings.HasPrefix(t.Part, "/") {
		t.Part = HideKey(t.Tenant, t.Part)
	}
	return Total{
		Who: WhoIs(t.Tenant), Rule: t.Rule, Part: t.Part, RawPart: raw(t.Part), Period: periodOf(t.PeriodUsage),
		Unit: t.Unit, PeriodName: string(t.Period), Final: t.Final, Incomplete: t.Incomplete,
	}
}

// ParseMonth reads a month such as "2027-01".
func ParseMonth(s string) (store.YearMonth, error) {
	first, err := time.Parse("2006-01", s)
	if err != nil {
		return store.YearMonth{}, errors.New("must be a year and a month, such as 2027-01")
	}
	return store.MonthOf(first), nil
}
