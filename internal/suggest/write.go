package suggest

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/duration"
)

// write returns the file.
func (d *draft) write() string {
	var body strings.Builder
	notes := d.notes()

	body.WriteString("\n" + d.layerComment("", &d.defaults, ""))
	body.WriteString("default:" + d.difference(&d.defaults.suggested, &nothing, true).text(""))
	d.writeAnonymous(&body)
	for i, name := range slices.Sorted(maps.Keys(d.plans)) {
		if i == 0 {
			body.WriteString("\nplans:\n")
		}
		plan := d.plans[name]
		body.WriteString(d.layerComment("  ", &plan, name))
		body.WriteString(key("  ", name) + d.difference(&plan.suggested, &d.defaults.suggested, false).text("  "))
	}
	notes = append(notes, d.writeTenants(&body)...)
	d.writeMethods(&body)
	d.writeCapacity(&body)
	return d.header(notes) + body.String()
}

func (d *draft) writeAnonymous(b *strings.Builder) {
	// Anonymous cannot become unlimited by inheriting.
	withRate := d.running.Default.Rules[0].Unlimited
	entry := d.entryFor(d.anonymous)
	if m := d.difference(&entry, &d.defaults.suggested, withRate); !m.isEmpty() {
		b.WriteString("\n" + comment("", describePeaks(d.anonymous)))
		b.WriteString("anonymous:" + m.text(""))
	}
}

// writeTenants writes an entry for each tenant that needs one, and returns notes about them.
func (d *draft) writeTenants(b *strings.Builder) (notes []string) {
	heading := "\ntenants:\n"
	for _, t := range d.tenants {
		entry := d.entryFor(t)
		m := d.difference(&entry, &d.parentOf(t).suggested, false)
		fromCode := t.Entry != nil && t.Entry.FromCode
		if fromCode && (m.isEmpty() || !t.seen()) {
			continue
		}
		if t.Entry != nil && t.Entry.NamesPlan && t.Plan != "" {
			m.fields = slices.Insert(m.fields, 0, "plan: "+quote(t.Plan))
		}
		if m.isEmpty() {
			continue
		}
		if !utf8.ValidString(t.ID()) {
			notes = append(notes, fmt.Sprintf("%s needs an entry, but its id is not UTF-8: use SetTenant. %s", name(t), describePeaks(t)))
			continue
		}
		b.WriteString(heading + comment("  ", describePeaks(t)))
		heading = ""
		if fromCode {
			b.WriteString(comment("  ", "This entry hides the one from SetTenant. Remove it to leave the tenant to your code."))
		}
		b.WriteString(key("  ", t.ID()) + m.text("  "))
	}
	return notes
}

func (d *draft) writeMethods(b *strings.Builder) {
	for i, pattern := range slices.Sorted(maps.Keys(d.running.Costs)) {
		if i == 0 {
			b.WriteString("\ncosts:\n")
		}
		fmt.Fprintf(b, "%s %d\n", key("  ", pattern), d.running.Costs[pattern])
	}
	if len(d.running.Exempt) > 0 {
		fmt.Fprintf(b, "\nexempt: %s\n", list(d.running.Exempt))
	}
}

// writeCapacity writes the keys capacity and refusals.
func (d *draft) writeCapacity(b *strings.Builder) {
	pools := d.running.Pools
	if len(pools) > 0 {
		b.WriteString("\ncapacity:\n")
	}
	var defaultPool adminapi.PoolSettings
	if len(pools) > 0 && pools[0].Name == "" {
		defaultPool, pools = pools[0], pools[1:]
		for _, field := range poolFields(defaultPool, adminapi.PoolSettings{}) {
			fmt.Fprintf(b, "  %s\n", field)
		}
	}
	for i, pool := range pools {
		if i == 0 {
			b.WriteString("  pools:\n")
		}
		fmt.Fprintf(b, "    - %s\n", poolFields(pool, defaultPool).flow())
	}

	var refusals fields
	refusals.addIf(d.running.Hold > 0, "hold", duration.Format(d.running.Hold))
	refusals.addIf(d.running.SharedHolds > 0, "shared", strconv.Itoa(d.running.SharedHolds))
	if len(refusals) > 0 {
		fmt.Fprintf(b, "\nrefusals: %s\n", refusals.flow())
	}
}
