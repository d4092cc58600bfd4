package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// farBeyond is how many times the typical peak a tenant's must be, to be pointed out.
const farBeyond = 10

// comment returns one line of comment, whatever s holds.
func comment(indent, s string) string {
	var b strings.Builder
	for _, r := range s {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, `\u%04x`, r)
		}
	}
	return indent + "# " + b.String() + "\n"
}

func name(t *tenant) string { return adminapi.WhoIs(text.Label(t.ID())).Name() }

func roughly(d time.Duration) string { return duration.Format(d.Truncate(time.Second)) }

func (d *draft) header(notes []string) string {
	var b strings.Builder
	seen := 0
	for _, t := range d.tenants {
		if t.seen() {
			seen++
		}
	}
	b.WriteString(comment("", fmt.Sprintf("Suggested by tenantlimit suggest, at %g times the peaks. Tenants seen: %d.", d.headroom, seen)))
	for i, node := range d.nodes {
		b.WriteString(comment("", fmt.Sprintf("Node %d (%s) has watched for %s, since %s. Usage: %s.",
			i+1, text.Label(node.Node), roughly(watchedBy(node)), adminapi.Timestamp(node.Since), node.Scope.Label())))
	}
	b.WriteString(comment("", "Each peak is the highest that any node saw. A job that did not run in that time is not allowed for."))
	b.WriteString(comment("", "Limits, bursts and caps are new. The rest is as in the policy in force, without its overrides."))
	if len(notes) > 0 {
		b.WriteString("#\n# Before you install it:\n")
	}
	for _, note := range notes {
		b.WriteString(comment("", "- "+note))
	}
	return b.String()
}

// notes returns what the operator should look at.
func (d *draft) notes() (notes []string) {
	if d.running.Default.Shadow {
		notes = append(notes, `The default was in shadow, and this file enforces it. To try it first, give the default "shadow: true".`)
	}
	for i, node := range d.nodes {
		if !node.Complete {
			notes = append(notes, fmt.Sprintf("The peaks of node %d are incomplete: it had too many tenants, or an id over 512 bytes. This file may refuse those that it missed.", i+1))
		}
	}
	uncounted := 0
	for _, t := range append([]*tenant{d.anonymous}, d.tenants...) {
		if t.seen() && t.InFlight == 0 {
			uncounted++
		}
	}
	if uncounted > 0 {
		notes = append(notes, fmt.Sprintf("Tenants whose calls in flight were not counted: %d. Limiter.Admit counts them only under a cap, so set one too high to reach.", uncounted))
	}
	notes = append(notes, d.budgetNotes(&d.defaults)...)
	for _, plan := range slices.Sorted(maps.Keys(d.plans)) {
		notes = append(notes, d.budgetNotes(new(d.plans[plan]))...)
	}
	for _, t := range append([]*tenant{d.anonymous}, d.tenants...) {
		for _, p := range t.Peaks {
			if p.CutOff {
				notes = append(notes, fmt.Sprintf("%s was cut off by its limit at %s, so its true peak is higher.", name(t), describePeak(p)))
			}
			own := find(t.running, p.Rule)
			if hasNumbers(own) && t.isOpen(p.Rule) && !isOver(p, own) {
				notes = append(notes, fmt.Sprintf("%s reached %s under an override or an earlier policy. That peak is not allowed for.", name(t), describePeak(p)))
			}
		}
		if limit := t.running.Rules[0].Concurrency; limit > 0 && t.InFlight == limit && !t.running.Shadow {
			notes = append(notes, fmt.Sprintf("%s reached its cap of %d in flight, so its true peak may be higher.", name(t), limit))
		}
	}

	// Plans inherit rules, and so repeat what is said of them.
	said := map[string]bool{}
	return slices.DeleteFunc(notes, func(note string) bool {
		isRepeat := said[note]
		said[note] = true
		return isRepeat
	})
}

// budgetNotes points out a layer's budgets whose peaks say too little, and the tenants that stand out under each.
func (d *draft) budgetNotes(l *layer) (notes []string) {
	for i := range l.running.Rules {
		r := &l.running.Rules[i]
		peakOf := func(t *tenant) int64 { return t.peak(r) }
		usual := typical(d.tenants, peakOf)
		switch {
		case r.Unlimited && r.Name == compiled.Main && l == &d.defaults:
			notes = append(notes, "The default is unlimited, so its calls were not counted. To learn its peaks, give it a limit too high to reach.")
		case !hasNumbers(r):
		case usual == 0:
			notes = append(notes, fmt.Sprintf("No tenant used %s per %s, so it keeps its limit.", r.Name, span(r.Window, r.Period)))
		case d.isUnfinished(r):
			notes = append(notes, fmt.Sprintf("No node has watched for a whole %s, so %s keeps its limit.", r.Period, r.Name))
		case d.watched < r.Window:
			notes = append(notes, fmt.Sprintf("No node has watched for %s, so the peaks of %s are incomplete, and its limits may be too low.", duration.Format(r.Window), r.Name))
		}
		if r.Name != compiled.Main && r.Concurrency > 0 {
			notes = append(notes, fmt.Sprintf("The cap of %s is kept, since nodes have no peaks for the caps of rules.", r.Name))
		}
		if r.Burst > 0 && l.suggested.Rules[i].Burst == 0 {
			notes = append(notes, fmt.Sprintf("The burst of %s is left out: calls come in bunches that it would refuse.", r.Name))
		}
		for _, t := range d.tenants {
			if usual > 0 && peakOf(t)/usual >= farBeyond {
				notes = append(notes, fmt.Sprintf("%s is far beyond the rest, and may be an abuser: its peak of %s is %d, and most tenants stay within %d. It is allowed that peak here.",
					name(t), r.Name, peakOf(t), usual))
			}
		}
	}
	return notes
}

func span(window time.Duration, period string) string {
	return cmp.Or(period, duration.Format(window))
}

func describePeak(p adminapi.Peak) string {
	s := p.Rule + " " + p.Size()
	if p.Split {
		s += " (busiest key)"
	}
	return s
}

func describePeaks(t *tenant) string {
	if !t.seen() {
		return "Not seen, so it keeps its own settings."
	}
	var peaks []string
	for _, p := range t.Peaks {
		peaks = append(peaks, describePeak(p))
	}
	slices.Sort(peaks)
	s := "Peaks: " + strings.Join(append(peaks, fmt.Sprintf("%d in flight", t.InFlight)), ", ") + "."
	if t.Plan != "" {
		s += " Plan: " + text.Label(t.Plan) + "."
	}
	return s
}

// layerComment gives the peaks of the tenants on a plan, or for the default, on none.
func (d *draft) layerComment(indent string, l *layer, plan string) string {
	members := slices.DeleteFunc(slices.Clone(d.tenants), func(t *tenant) bool { return t.Plan != plan || !t.seen() })
	if len(members) == 0 {
		return comment(indent, "No tenant was seen on it.")
	}
	var peaks []string
	for _, r := range l.running.Rules {
		if peak := typical(members, func(t *tenant) int64 { return t.peak(&r) }); peak > 0 {
			peaks = append(peaks, describePeak(adminapi.Peak{Rule: r.Name, Unit: r.Unit, Window: adminapi.Window(r.Window), Period: r.Period, Split: r.Per != "", Used: peak}))
		}
	}
	peaks = append(peaks, fmt.Sprintf("%d in flight", typical(members, (*tenant).inFlight)))
	return comment(indent, fmt.Sprintf("Tenants seen: %d. Most stay within these peaks: %s.", len(members), strings.Join(peaks, ", ")))
}
