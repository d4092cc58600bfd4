package main

import (
	"cmp"
	"fmt"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

func (in *invocation) printTopByTime(top adminapi.Top) {
	rows := [][]string{{"TENANT", "TIME", "IN FLIGHT", "CALLS", "REFUSED", "TOP METHOD", "PER CALL"}}
	for _, t := range top.Tenants {
		r := cmp.Or(t.Recent, new(adminapi.Recent))
		row := []string{t.Name(), t.Handlers.Time.String(), fmt.Sprint(t.Handlers.InFlight), fmt.Sprint(r.Calls), fmt.Sprint(r.Refused)}
		if m := t.Handlers.Longest(); m != nil {
			row = append(row, m.Label(), m.PerCall().String())
		}
		rows = append(rows, row)
	}
	in.printTable(rows)
	in.printf("\n%d of %d active tenants. TIME is time in handlers on node %s in the last minute, with any waiting there.\n",
		len(top.Tenants), max(top.Active, len(top.Tenants)), top.Node)
	in.printSuspect(top.Suspect)
}

func (in *invocation) printSuspect(s *adminapi.Suspect) {
	if s != nil {
		in.printf("\n%s To cap it:\n  %s\n", s.Finding(), s.Command())
	}
}

func (in *invocation) printMethods(methods []adminapi.MethodTime) {
	if len(methods) == 0 {
		return
	}
	rows := [][]string{{"METHOD", "TIME", "CALLS", "PER CALL"}}
	for _, m := range methods {
		rows = append(rows, []string{m.Label(), m.Time.String(), fmt.Sprint(m.Calls), m.PerCall().String()})
	}
	in.printf("\n")
	in.printTable(rows)
}

func (in *invocation) printPeaks(peaks *adminapi.Peaks) {
	if peaks == nil {
		return
	}
	rows := [][]string{{"RULE", "PEAK", "NOTES"}}
	for _, p := range peaks.Budgets {
		rows = append(rows, []string{p.Rule, p.Size(), p.Notes()})
	}
	rows = append(rows, []string{"(in flight)", fmt.Sprint(peaks.InFlight, " at once"), "on this node"})
	in.printf("\nPeaks that this node has seen since %s:\n", adminapi.Timestamp(peaks.Since))
	in.printTable(rows)
}
