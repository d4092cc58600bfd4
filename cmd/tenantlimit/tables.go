package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

func (in *invocation) printHealth(h adminapi.Health) {
	state := func(c adminapi.Check) string {
		if c.Healthy {
			return "healthy"
		}
		return "FAILING"
	}
	in.printf("On node %s alone: %s\n", h.Node, h.Verdict())
	in.printSuspect(h.Suspect)
	in.printf("\n")
	overrides := fmt.Sprintf("%d in force, for %s", h.Overrides.Count, scopePhrase(h.Overrides.Scope))
	if h.Overrides.ThisNode > 0 {
		overrides += fmt.Sprintf("; %d for this node only", h.Overrides.ThisNode)
	}
	parts := [][]string{
		{"store", state(h.Store.Check), fmt.Sprintf("holds usage for %s; %d calls failed open in the last minute", scopePhrase(h.Store.Scope), h.FailedOpen())},
		{"policy", state(h.Policy.Check), "in force since " + adminapi.Timestamp(h.Policy.LastSuccess)},
		{"overrides", state(h.Overrides.Check), overrides},
	}
	in.printTable(append(parts, capacityRows(h)...))
	if n := h.Policy.Fallbacks; n > 0 {
		in.printf("\nTenants set from code that do not fit the policy, and fall back to default: %d.\n", n)
	}
	in.printHolders(h.Capacity)
	in.printQuotas(h.Quotas)
	for _, c := range []adminapi.Check{h.Store.Check, h.Policy.Check, h.Overrides.Check} {
		if !c.Healthy {
			in.printf("\n%s\n", c.Error)
		}
	}
}

func (in *invocation) printQuotas(quotas adminapi.Quotas) {
	if quotas.Recent.Refused == 0 {
		return
	}
	rows := [][]string{{"QUOTA", "REFUSED"}}
	for _, q := range quotas.Refusing {
		rows = append(rows, []string{q.Label(), fmt.Sprint(q.Refused)})
	}
	if quotas.OtherRefused > 0 {
		rows = append(rows, []string{"(other quotas)", fmt.Sprint(quotas.OtherRefused)})
	}
	in.printf("\n")
	in.printTable(rows)
}

func scopePhrase(s adminapi.Scope) string { return strings.Replace(s.Label(), "whole", "the whole", 1) }

func (in *invocation) printTop(top adminapi.Top) {
	byPlaces := top.By == "places"
	switch {
	case byPlaces && top.Capacity == nil:
		in.printf("The policy on node %s sets no capacity.\n", top.Node)
		return
	case byPlaces && len(top.Tenants) == 0:
		in.printf("No tenant holds a place on node %s.\n", top.Node)
		return
	case len(top.Tenants) == 0:
		in.printf("No tenant has called node %s in the last minute.\n", top.Node)
		return
	case top.By == "time":
		in.printTopByTime(top)
		return
	}
	rows := [][]string{{"TENANT", "CALLS", "REFUSED", "SHADOW", "TIGHTEST", "BUDGET", "FROM", "USED", "WAIT", "TIME"}}
	// The capacity's columns follow REFUSED, of which FULL is a part.
	const afterRefused = 3
	if top.Capacity != nil {
		rows[0] = slices.Insert(rows[0], afterRefused, "FULL", "PLACES", "WAITING")
	}
	if slices.ContainsFunc(top.Tenants, func(t adminapi.Tenant) bool { return t.TopNotes() != "" }) {
		rows[0] = append(rows[0], "NOTES")
	}
	for _, t := range top.Tenants {
		b, r := t.Tightest(), cmp.Or(t.Recent, new(adminapi.Recent))
		row := []string{t.Name(), fmt.Sprint(r.Calls), fmt.Sprint(r.Refused), fmt.Sprint(r.ShadowDenied), b.Rule, b.Size(), b.Source, used(b), b.Wait(), t.Handlers.Time.String(), t.TopNotes()}
		if p := t.Places; p != nil {
			row = slices.Insert(row, afterRefused, fmt.Sprint(r.RefusedForCapacity), fmt.Sprint(p.InUse), fmt.Sprint(p.Waiting))
		}
		rows = append(rows, row)
	}
	in.printTable(rows)
	in.printf("\n%d of %d active tenants. Counts and TIME in handlers are for node %s in the last minute. Usage is for %s.\n",
		len(top.Tenants), max(top.Active, len(top.Tenants)), top.Node, scopePhrase(top.Tenants[0].UsageScope))
	in.printTopCapacity(top.Capacity)
}

func used(b adminapi.Budget) string { return cmp.Or(b.Used(), "-") }

// printTenant leaves out usage if t is not from a server. Each further fact is a
// name and a value for the heading.
func (in *invocation) printTenant(t adminapi.Tenant, further ...[]string) {
	facts := [][]string{{"Tenant", t.Name()}}
	fact := func(applies bool, name, value string) {
		if applies {
			facts = append(facts, []string{name, value})
		}
	}
	r, live := cmp.Or(t.Recent, new(adminapi.Recent)), t.UsageScope != ""
	fact(t.Plan != "", "Plan", text.Printable(t.Plan))
	fact(t.PlanUnknown, "Plan", "unknown here: the policy gives none, and this node has no recent call to tell by")
	fact(t.Exempt, "Method", "exempt: neither limited nor counted")
	fact(t.Cost > 0, "Cost", fmt.Sprint(t.Cost))
	overrides := t.RuleOverrides
	if t.Override != nil {
		overrides = slices.Insert(overrides, 0, *t.Override)
	}
	for _, o := range overrides {
		fact(true, "Override", o.Summary())
	}
	fact(live, "Last minute", fmt.Sprintf("%d calls on this node: %d refused, %d shadow-denied, %d failed open", r.Calls, r.Refused, r.ShadowDenied, r.FailedOpen))
	fact(live, "In handlers", fmt.Sprintf("%s in the last minute; %d in flight", t.Handlers.Time, t.Handlers.InFlight))
	fact(r.RefusedForCapacity > 0, "Capacity", fmt.Sprintf("%d of the refusals were because the server was full; a higher limit would not have helped those", r.RefusedForCapacity))
	if p := t.Places; p != nil {
		fact(true, "Places", fmt.Sprintf("%d held, %d waiting, on this node", p.InUse, p.Waiting))
		fact(len(p.PoolNotes()) > 0, "Pools", strings.Join(p.PoolNotes(), "; "))
	}
	fact(live && t.StoreError == "", "Usage", "for "+scopePhrase(t.UsageScope))
	fact(t.StoreError != "", "Usage", "unknown: "+t.StoreError)
	in.printTable(append(facts, further...))
	if t.Exempt {
		return
	}

	row := func(rule, size, source, used, wait, notes string) []string {
		if live {
			return []string{rule, size, source, used, wait, notes}
		}
		return []string{rule, size, source, notes}
	}
	rows := [][]string{row("RULE", "BUDGET", "FROM", "USED", "WAIT", "NOTES")}
	for _, b := range t.Budgets {
		rows = append(rows, row(b.Rule, b.Size(), b.Source, used(b), b.Wait(), b.Notes()))
	}
	in.printf("\n")
	if t.PlanUnknown {
		in.printf("These budgets hold only if the tenant's calls name no plan. If they do, give it with --plan.\n")
	}
	in.printTable(rows)
	if names := t.UnmeasuredKeys(); live && len(names) > 0 {
		in.printf("\nFor one key's usage, add --key %s=VALUE.\n", strings.Join(names, "=VALUE or --key "))
	}
	in.printMethods(t.Handlers.Methods)
	in.printPeaks(t.Peaks)
}
