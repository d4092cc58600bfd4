package adminapi

import (
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit"
)

// TotalsTimeout bounds a reply of the route totals, at both ends.
const TotalsTimeout = 30 * time.Minute

// Totals is what follows the rows in the reply of the route totals.
type Totals struct {
	Node     string `json:"node"`
	Scope    Scope  `json:"scope"`
	Complete bool   `json:"complete"`
	Error    string `json:"error,omitempty"`
}

// A Total is one of those rows.
type Total struct {
	Who
	Rule    string `json:"rule"`
	Part    string `json:"part,omitempty"`
	RawPart []byte `json:"part_base64,omitempty"`
	Period
}

// TotalOf puts one period of t into the form that is sent.
func TotalOf(t tenantlimit.Total, last, keyValues bool) Total {
	// A method may have an equals sign too, but a key's name has no slash.
	if !keyValues && strings.Contains(t.Part, "=") && !strings.HasPrefix(t.Part, "/") {
		t.Part = HideKey(t.Tenant, t.Part)
	}
	period := t.Current
	if last {
		period = t.Last
	}
	return Total{Who: WhoIs(t.Tenant), Rule: t.Rule, Part: t.Part, RawPart: raw(t.Part), Period: periodOf(period)}
}
