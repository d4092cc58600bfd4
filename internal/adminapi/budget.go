package adminapi

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/internal/overridejson"
	"github.com/tenantlimit/tenantlimit/policy"
)

// These are names that tenantlimit.BudgetUsage.Rule documents.
const (
	MainRule        = "main"
	concurrencyRule = "concurrency"
)

// Budget is one of a tenant's.
type Budget struct {
	Rule       string   `json:"rule"`
	Source     string   `json:"source"`
	Unlimited  bool     `json:"unlimited,omitempty"`
	Limit      int64    `json:"limit"`
	Window     string   `json:"window,omitempty"`
	Algorithm  string   `json:"algorithm,omitempty"`
	Methods    []string `json:"methods,omitempty"`
	Per        string   `json:"per"`
	Standalone bool     `json:"standalone,omitempty"`
	Shadow     bool     `json:"shadow,omitempty"`
	Key        string   `json:"key,omitempty"`
	Unit       string   `json:"unit,omitempty"`
	Reserve    int64    `json:"reserve,omitempty"`
	// Usage is nil if it was not measured.
	Usage *Usage `json:"usage,omitempty"`
}

// Usage is how much of a Budget is spent.
type Usage struct {
	Used         int64 `json:"used"`
	Remaining    int64 `json:"remaining"`
	RetryAfterMs int64 `json:"retry_after_ms"`
	ResetAfterMs int64 `json:"reset_after_ms"`
}

// TenantOf puts what a limiter says about c into the form that is sent.
func TenantOf(c tenantlimit.Call, u tenantlimit.Usage) Tenant {
	t := Tenant{Who: WhoIs(c.Tenant), Plan: u.Plan, Exempt: u.Exempt, Budgets: []Budget{}}
	if c.Method != "" && !u.Exempt {
		t.Cost = u.Cost
	}
	for _, b := range u.Budgets {
		budget := Budget{
			Rule: b.Rule, Source: b.Source, Unlimited: b.Unlimited, Limit: b.Limit,
			Algorithm: string(b.Algorithm), Methods: b.Methods, Per: string(b.Per), Standalone: b.Standalone, Shadow: b.Shadow,
			Key: b.Key, Unit: b.Unit, Reserve: b.Reserve,
		}
		if b.Window != 0 {
			budget.Window = duration.Format(b.Window)
		}
		if b.Measured {
			budget.Usage = &Usage{b.Limit - b.Remaining, b.Remaining, millis(b.RetryAfter), millis(b.ResetAfter)}
		}
		t.Budgets = append(t.Budgets, budget)
	}
	return t
}

// OverrideOf puts o into the form that is sent.
func OverrideOf(o policy.Override) *Override {
	return &Override{Who: WhoIs(o.Tenant), Budget: overridejson.Encode(o.Budget), Reason: o.Reason, By: o.By, Until: o.Until.UTC()}
}

func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// What follows words things the same way on the page and in the terminal.

// Size is such as "600 per 1m" or "9000 tokens per 1m".
func (b Budget) Size() string {
	switch {
	case b.Unlimited:
		return "unlimited"
	case b.Limit == 0:
		return "blocked"
	case b.Rule == concurrencyRule:
		return fmt.Sprint(b.Limit, " in flight")
	case b.Unit != "":
		return fmt.Sprintf("%d %s per %s", b.Limit, b.Unit, b.Window)
	}
	return fmt.Sprint(b.Limit, " per ", b.Window)
}

// Notes lists what is unusual about b.
func (b Budget) Notes() string {
	notes := slices.Clone(b.Methods)
	note := func(applies bool, text string) {
		if applies {
			notes = append(notes, text)
		}
	}
	note(b.Shadow, "shadow: not enforced")
	note(b.Per != string(policy.ByTenant), b.split())
	note(b.Reserve > 0, b.reserve())
	note(b.Standalone, "standalone")
	note(b.Algorithm != "" && b.Algorithm != string(policy.Sliding), b.Algorithm)
	note(b.Rule == concurrencyRule, "on each node")
	return strings.Join(notes, ", ")
}

func (b Budget) split() string {
	if b.Key != "" {
		return fmt.Sprintf("for each %s (key)", b.Key)
	}
	return "for each " + b.Per
}

func (b Budget) reserve() string {
	if b.belowReserve() {
		return fmt.Sprintf("refusing: no room for the reserve of %d", b.Reserve)
	}
	return fmt.Sprint("reserve ", b.Reserve)
}

// belowReserve reports whether b is refusing calls because their reserve does not fit.
func (b Budget) belowReserve() bool {
	return b.Usage != nil && !b.Shadow && b.Limit > 0 && b.Usage.Remaining < b.Reserve
}

// Wait is how long until b has room, or "" if it has room or is in shadow.
func (b Budget) Wait() string {
	if b.Usage == nil || b.Usage.RetryAfterMs == 0 || b.Shadow {
		return ""
	}
	return duration.Format(time.Duration((b.Usage.RetryAfterMs+999)/1000) * time.Second)
}

// Tightest returns the enforced budget that is nearest to refusing, or else the first.
func (t Tenant) Tightest() (tightest Budget) {
	most := -2.0
	for _, b := range t.Budgets {
		share := -1.0
		if b.Usage != nil && !b.Shadow {
			share = 1 - float64(b.Usage.Remaining)/float64(max(b.Limit, 1))
		}
		if b.belowReserve() {
			share = 1
		}
		// A blocked method says nothing about usage.
		if b.Limit == 0 && b.Rule != MainRule {
			share = -1
		}
		if share > most {
			tightest, most = b, share
		}
	}
	return tightest
}

// TopNotes is for a list that shows only the tightest budget. It has that one's
// reserve, and the budgets for each key, which may be refusing but are not measured.
func (t Tenant) TopNotes() string {
	var notes []string
	if b := t.Tightest(); b.Reserve > 0 {
		notes = append(notes, b.reserve())
	}
	for _, b := range t.Budgets {
		if b.Key != "" && !b.Shadow {
			notes = append(notes, fmt.Sprintf("%s: %s %s", b.Rule, b.Size(), b.split()))
		}
	}
	return strings.Join(notes, "; ")
}

// KeyNames returns the keys that t's budgets are split by, in order.
func (t Tenant) KeyNames() (names []string) {
	for _, b := range t.Budgets {
		if b.Key != "" {
			names = append(names, b.Key)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// UnmeasuredKeys returns those of KeyNames that the request gave no value for.
func (t Tenant) UnmeasuredKeys() []string {
	return slices.DeleteFunc(t.KeyNames(), func(name string) bool { return slices.Contains(t.Keys, name) })
}

// Size is such as "limit 9000".
func (o Override) Size() string {
	switch {
	case o.Unlimited:
		return "unlimited"
	case o.Limit == nil:
		return "window " + o.Window
	case *o.Limit == 0:
		return "blocked"
	case o.Window == "":
		return fmt.Sprint("limit ", *o.Limit)
	}
	return fmt.Sprint(*o.Limit, " per ", o.Window)
}

// Ends is such as "2030-01-02 15:04:05 UTC (in 2h)".
func (o Override) Ends() string {
	return fmt.Sprintf("%s (in %s)", Timestamp(o.Until), duration.Format(max(time.Until(o.Until), 0).Round(time.Second)))
}

// Timestamp is for people.
func Timestamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }
