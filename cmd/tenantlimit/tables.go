package main

import (
	"fmt"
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
	in.printf("On node %s alone: %s\n\n", h.Node, h.Verdict())
	in.printTable([][]string{
		{"store", state(h.Store.Check), fmt.Sprintf("holds usage for %s; %d calls failed open in the last minute", scopePhrase(h.Store.Scope), h.FailedOpen())},
		{"policy", state(h.Policy.Check), "in force since " + adminapi.Timestamp(h.Policy.LastSuccess)},
		{"overrides", state(h.Overrides.Check), fmt.Sprintf("%d in force, for %s", h.Overrides.Count, scopePhrase(h.Overrides.Scope))},
	})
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
	if len(top.Tenants) == 0 {
		in.printf("No tenant has called node %s in the last minute.\n", top.Node)
		return
	}
	rows := [][]string{{"TENANT", "CALLS", "REFUSED", "SHADOW", "TIGHTEST", "BUDGET", "FROM", "USED", "WAIT"}}
	for _, t := range top.Tenants {
		b, r := t.Tightest(), recent(t)
		rows = append(rows, []string{t.Name(), fmt.Sprint(r.Calls), fmt.Sprint(r.Refused), fmt.Sprint(r.ShadowDenied), b.Rule, b.Size(), b.Source, used(b), b.Wait()})
	}
	in.printTable(rows)
	in.printf("\n%d of %d active tenants. Counts are for node %s in the last minute. Usage is for %s.\n",
		len(top.Tenants), top.Active, top.Node, scopePhrase(top.Tenants[0].UsageScope))
}

func recent(t adminapi.Tenant) adminapi.Recent {
	if t.Recent == nil {
		return adminapi.Recent{}
	}
	return *t.Recent
}

func used(b adminapi.Budget) string {
	if b.Usage == nil || b.Limit == 0 {
		return "-"
	}
	return fmt.Sprint(b.Usage.Used)
}

// printTenant leaves out usage if t is not from a server.
func (in *invocation) printTenant(t adminapi.Tenant) {
	facts := [][]string{{"Tenant", t.Name()}}
	fact := func(applies bool, name, value string) {
		if applies {
			facts = append(facts, []string{name, value})
		}
	}
	r, live := recent(t), t.UsageScope != ""
	fact(t.Plan != "", "Plan", text.Printable(t.Plan))
	fact(t.PlanUnknown, "Plan", "unknown here: the policy gives none, and this node has no recent call to tell by")
	fact(t.Exempt, "Method", "exempt: neither limited nor counted")
	fact(t.Cost > 0, "Cost", fmt.Sprint(t.Cost))
	if o := t.Override; o != nil {
		fact(true, "Override", fmt.Sprintf("%s until %s, by %s: %s", o.Size(), o.Ends(), o.By, o.Reason))
	}
	fact(live, "Last minute", fmt.Sprintf("%d calls on this node: %d refused, %d shadow-denied, %d failed open", r.Calls, r.Refused, r.ShadowDenied, r.FailedOpen))
	fact(live && t.StoreError == "", "Usage", "for "+scopePhrase(t.UsageScope))
	fact(t.StoreError != "", "Usage", "unknown: "+t.StoreError)
	in.printTable(facts)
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
}

func (in *invocation) printOverrides(all adminapi.Overrides) {
	if len(all.Overrides) > 0 {
		rows := [][]string{{"TENANT", "OVERRIDE", "ENDS", "BY", "REASON"}}
		for _, o := range all.Overrides {
			rows = append(rows, []string{o.Name(), o.Size(), o.Ends(), o.By, o.Reason})
		}
		in.printTable(rows)
		in.printf("\n")
	}
	in.printf("%d in force, for %s.\n", len(all.Overrides), scopePhrase(all.Scope))
}
