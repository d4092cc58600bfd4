package adminapi

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/internal/overridejson"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// MainRule is a name that tenantlimit.BudgetUsage.Rule documents.
const MainRule = "main"

// CapRule is the name under which a tenant's own cap is listed among its budgets.
const CapRule = "concurrency"

// Budget is one of a tenant's.
type Budget struct {
	Rule       string   `json:"rule"`
	Source     string   `json:"source"`
	Unlimited  bool     `json:"unlimited,omitempty"`
	Limit      int64    `json:"limit"`
	Window     string   `json:"window,omitempty"`
	Period     string   `json:"period,omitempty"`
	Cap        bool     `json:"cap,omitempty"`
	Fleet      bool     `json:"fleet,omitempty"`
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
	Overdraft    int64 `json:"overdraft,omitempty"`
	// These are zero unless the budget is counted by the calendar.
	Current Period `json:"current,omitzero"`
	Last    Period `json:"last,omitzero"`
}

// Period is what was charged between two instants.
type Period struct {
	Start    time.Time `json:"start"`
	End      time.Time `json:"end"`
	Used     int64     `json:"used"`
	Reserved int64     `json:"reserved"`
	Granted  int64     `json:"granted,omitempty"`
}

func periodOf(p store.PeriodUsage) Period {
	return Period{Start: p.Start, End: p.End, Used: p.Used, Reserved: p.Reserved, Granted: p.Granted}
}

// usageOf returns nil if b was not measured.
func usageOf(b tenantlimit.BudgetUsage) *Usage {
	if !b.Measured && b.Used == 0 && b.Periods == nil {
		return nil
	}
	u := &Usage{Used: b.Used, Remaining: b.Remaining, RetryAfterMs: millis(b.RetryAfter), ResetAfterMs: millis(b.ResetAfter), Overdraft: b.Overdraft}
	if b.Unlimited {
		// A script would take zero for a spent budget.
		u.Remaining = store.MaxLimit
	}
	if b.Periods != nil {
		u.Current, u.Last = periodOf(b.Periods.Current), periodOf(b.Periods.Last)
	}
	return u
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
			Key: b.Key, Unit: b.Unit, Reserve: b.Reserve, Period: string(b.Period), Cap: b.Cap, Fleet: b.Fleet, Usage: usageOf(b),
		}
		budget.Window = WindowOf(b.Window)
		t.Budgets = append(t.Budgets, budget)
	}
	return t
}

// OverrideOf puts o into the form that is sent.
func OverrideOf(o policy.Override) *Override {
	return &Override{
		Who: WhoIs(o.Tenant), Rule: o.Rule, Key: HideKey(o.Tenant, o.Key),
		Budget: overridejson.Encode(o.Budget), Concurrency: o.Concurrency, ThisNode: o.ThisNode,
		Reason: o.Reason, By: o.By, Until: o.Until.UTC(),
	}
}

func millis(d time.Duration) int64 { return (d + time.Millisecond - 1).Milliseconds() }

// What follows words things the same way on the page and in the terminal.

// Size is such as "600 per 1m" or "9000 tokens per month".
func (b Budget) Size() string {
	switch {
	case b.Unlimited:
		return "unlimited"
	case b.Limit == 0:
		return "blocked"
	case b.Cap:
		return fmt.Sprint(b.Limit, " in flight")
	case b.Unit != "":
		return fmt.Sprintf("%d %s per %s", b.Limit, b.Unit, cmp.Or(b.Period, b.Window))
	}
	return fmt.Sprint(b.Limit, " per ", cmp.Or(b.Period, b.Window))
}

// Used is "" if b was not measured, or is blocked and has no period.
func (b Budget) Used() string {
	if b.Usage == nil || b.Limit == 0 && !b.Unlimited && b.Usage.Current.End.IsZero() {
		return ""
	}
	return fmt.Sprint(b.Usage.Used)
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
	note(b.Reserve > 0 && !b.Unlimited, b.reserve())
	note(b.Standalone, "standalone")
	note(b.Algorithm != "" && b.Algorithm != string(policy.Sliding), b.Algorithm)
	note(b.Cap && !b.Fleet, "on each node")
	note(b.Fleet, "across the fleet")
	if u := b.Usage; u != nil {
		note(u.Current.Granted > 0, fmt.Sprint(u.Current.Granted, " granted for this period"))
		note(u.Current.Reserved > 0, fmt.Sprint(u.Current.Reserved, " more reserved"))
		note(u.Overdraft > 0, fmt.Sprint("overdraft ", u.Overdraft))
		note(!u.Current.End.IsZero(), Timestamp(u.Current.Start)+" to "+Timestamp(u.Current.End))
		note(!u.Last.End.IsZero(), fmt.Sprint("last period ", u.Last.Used))
	}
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

// Budget returns the budget of that rule, or nil.
func (t Tenant) Budget(rule string) *Budget {
	for i, b := range t.Budgets {
		if b.Rule == rule {
			return &t.Budgets[i]
		}
	}
	return nil
}

// Tightest returns the enforced budget that is nearest to refusing, or else the first.
func (t Tenant) Tightest() (tightest Budget) {
	most := -2.0
	for _, b := range t.Budgets {
		share := -1.0
		if b.Usage != nil && !b.Shadow && !b.Unlimited {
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
	notes = append(notes, t.Places.PoolNotes()...)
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

// Size is such as "limit 9000", or "blocked on rule each-user user:DIGEST".
func (o Override) Size() string {
	size := o.budget()
	if o.Rule != "" {
		size = strings.TrimSpace(fmt.Sprintf("%s on rule %s %s", size, o.Rule, o.Key))
	}
	if o.ThisNode {
		size += " (this node only)"
	}
	return size
}

func (o Override) budget() string {
	switch {
	case o.Concurrency > 0 && o.Rule == "":
		return fmt.Sprint(o.Concurrency, " in flight per node")
	case o.Concurrency > 0:
		return fmt.Sprint(o.Concurrency, " in flight")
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

// Summary says what o sets, until when, who set it and why.
func (o Override) Summary() string {
	return fmt.Sprintf("%s until %s, by %s: %s", o.Size(), o.Ends(), o.By, o.Reason)
}

// Timestamp is for people.
func Timestamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }
