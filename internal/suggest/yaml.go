package suggest

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/duration"
)

var (
	plainText = regexp.MustCompile(`^[A-Za-z/][\w./-]*$`)
	// Some readers of YAML take these for something other than text.
	keywords = []string{"y", "n", "yes", "no", "on", "off", "true", "false", "null"}
)

// quote returns valid UTF-8 as YAML text. Each escape that Go uses for such a string means the same in YAML.
func quote(s string) string {
	if plainText.MatchString(s) && !slices.Contains(keywords, strings.ToLower(s)) {
		return s
	}
	return strconv.Quote(s)
}

// key returns s as a key in a block, with its colon.
func key(indent, s string) string {
	// YAML looks no further than 1,024 characters for a key's colon, unless the key is announced.
	const longest = 1000
	if len(quote(s)) > longest {
		return indent + "? " + quote(s) + "\n" + indent + ":"
	}
	return indent + quote(s) + ":"
}

func list(items []string) string {
	quoted := make([]string, len(items))
	for i, item := range items {
		quoted[i] = quote(item)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// fields are the entries of a mapping, each as "key: value".
type fields []string

func (f *fields) addIf(wanted bool, name, value string) {
	if wanted {
		*f = append(*f, name+": "+value)
	}
}

func (f *fields) addFlag(name string, own, inherited bool) {
	f.addIf(own != inherited, name, strconv.FormatBool(own))
}

func (f fields) flow() string { return "{" + strings.Join(f, ", ") + "}" }

func number(n int64) string { return strconv.FormatInt(n, 10) }

// addRate writes a rate whole, so that it means the same on any plan that a call may name.
func (f *fields) addRate(r, inherited adminapi.Rate) {
	f.addIf(r.Unlimited, "unlimited", "true")
	f.addIf(!r.Unlimited, "limit", number(r.Limit))
	f.addIf(r.Period != "", "period", r.Period)
	hasWindow := r.Period == "" && r.Window > 0
	f.addIf(hasWindow, "window", duration.Format(r.Window))
	f.addIf(r.Burst > 0, "burst", number(r.Burst))
	f.addIf(hasWindow && r.Algorithm+inherited.Algorithm != "", "algorithm", cmp.Or(r.Algorithm, "sliding"))
}

func (f *fields) addCap(own, inherited int64) {
	f.addIf(own > 0, "concurrency", number(own))
	f.addIf(own == 0 && inherited > 0, "concurrency", "unlimited")
}

// A mapping is what a layer must say to differ from its parent as it should.
type mapping struct {
	fields fields
	rules  []fields
}

func (m mapping) isEmpty() bool { return len(m.fields)+len(m.rules) == 0 }

// text returns what follows the colon of a key at this indent.
func (m mapping) text(indent string) string {
	if len(m.rules) == 0 {
		return " " + m.fields.flow() + "\n"
	}
	var b strings.Builder
	for _, field := range m.fields {
		fmt.Fprintf(&b, "\n%s  %s", indent, field)
	}
	fmt.Fprintf(&b, "\n%s  rules:\n", indent)
	for _, rule := range m.rules {
		fmt.Fprintf(&b, "%s    - %s\n", indent, rule.flow())
	}
	return b.String()
}

// nothing is what the default inherits.
var nothing = adminapi.Layer{Rules: []adminapi.Rule{{Name: compiled.Main}}, Weight: 1}

// difference returns what l must say on top of parent. With withRate, it gives its main budget in any case.
func (d *draft) difference(l, parent *adminapi.Layer, withRate bool) (m mapping) {
	main := l.Rules[0]
	if withRate || main.Rate != parent.Rules[0].Rate {
		m.fields.addRate(main.Rate, parent.Rules[0].Rate)
		if main.Unlimited {
			parent = &adminapi.Layer{Rules: nothing.Rules, Weight: parent.Weight, Zone: parent.Zone, Anchor: parent.Anchor}
		}
	}
	if inherited := parent.Rules[0].Concurrency; main.Concurrency != inherited {
		m.fields.addCap(main.Concurrency, inherited)
	}
	messages := messagesFields(l, parent)
	m.fields.addIf(len(messages) > 0, "messages", messages.flow())
	m.fields.addIf(l.Weight != parent.Weight, "weight", number(l.Weight))
	m.fields.addIf(l.Zone != parent.Zone, "zone", quote(cmp.Or(l.Zone, "UTC")))
	m.fields.addIf(l.Anchor != parent.Anchor && l.Anchor != "", "anchor", quote(l.Anchor))
	// A block says that it is enforced, so that it holds while the default or a call's plan is in shadow.
	keepsBlock := !l.Shadow && l != &d.defaults.suggested && hasOwnBlock(l, parent)
	m.fields.addIf(keepsBlock || l.Shadow != parent.Shadow, "shadow", strconv.FormatBool(l.Shadow))

	for _, r := range l.Rules[1:] {
		inherited := find(parent, r.Name)
		if r.Name == compiled.Messages || reflect.DeepEqual(&r, inherited) {
			continue
		}
		// A plan may have turned off a rule of the default, whose keys then come back with it.
		disabled := find(&d.defaults.suggested, r.Name)
		isRevived := inherited == nil && disabled != nil && l != &d.defaults.suggested
		rule := ruleFields(r, cmp.Or(inherited, disabled, new(adminapi.Rule)), inherited == nil)
		rule.addIf(isRevived, "disabled", "false")
		m.rules = append(m.rules, rule)
	}
	for _, r := range parent.Rules[1:] {
		if r.Name != compiled.Messages && find(l, r.Name) == nil {
			m.rules = append(m.rules, fields{"name: " + quote(r.Name), "disabled: true"})
		}
	}
	return m
}

// hasOwnBlock reports whether l has a limit of 0 that parent lacks, apart from one on a rule in shadow.
func hasOwnBlock(l, parent *adminapi.Layer) bool {
	isEnforcedBlock := func(r *adminapi.Rule) bool { return r != nil && blocks(r) && !r.Shadow }
	return slices.ContainsFunc(l.Rules, func(r adminapi.Rule) bool { return isEnforcedBlock(&r) && !isEnforcedBlock(find(parent, r.Name)) })
}

func messagesFields(l, parent *adminapi.Layer) (f fields) {
	none := &adminapi.Rule{Rate: adminapi.Rate{Unlimited: true}}
	own, inherited := cmp.Or(find(l, compiled.Messages), none), cmp.Or(find(parent, compiled.Messages), none)
	if own.Rate != inherited.Rate || l.RefuseMessages != parent.RefuseMessages {
		f.addRate(own.Rate, inherited.Rate)
		f.addFlag("refuse", l.RefuseMessages, parent.RefuseMessages)
	}
	return f
}

// ruleFields writes a rule whole, and turns off what it would otherwise inherit.
func ruleFields(r adminapi.Rule, inherited *adminapi.Rule, isNew bool) (f fields) {
	f.addIf(true, "name", quote(r.Name))
	f.addIf(len(r.Methods) > 0, "methods", list(r.Methods))
	f.addIf(r.Per+inherited.Per != "", "per", cmp.Or(r.Per, "tenant"))
	f.addIf(r.Key != "", "key", quote(r.Key))
	f.addIf(r.Unit != "", "unit", quote(r.Unit))
	f.addIf(r.Unit != "" && max(r.Reserve, inherited.Reserve) > 1, "reserve", number(r.Reserve))
	isOnlyACap := r.Rate == adminapi.Rate{Unlimited: true} && r.Concurrency > 0 && (isNew || inherited.Rate == r.Rate) && inherited.Limit == 0
	if !isOnlyACap {
		f.addRate(r.Rate, inherited.Rate)
	}
	f.addCap(r.Concurrency, inherited.Concurrency)
	f.addIf(r.Fleet || inherited.Fleet, "fleet", strconv.FormatBool(r.Fleet))
	f.addIf(r.Standalone || inherited.Standalone, "standalone", strconv.FormatBool(r.Standalone))
	f.addIf(r.Shadow || inherited.Shadow, "shadow", strconv.FormatBool(r.Shadow))
	return f
}

// poolFields writes what a pool does not share with the default one.
func poolFields(p, inherited adminapi.PoolSettings) (f fields) {
	f.addIf(p.Name != "", "name", quote(p.Name))
	f.addIf(p.Name != "", "methods", list(p.Methods))
	f.addIf(p.Auto, "concurrency", "auto")
	f.addIf(!p.Auto, "concurrency", strconv.Itoa(p.Concurrency))
	f.addIf(p.Max > 0, "max", number(p.Max))
	f.addIf(true, "wait", duration.Format(p.Wait))
	f.addIf(!slices.Equal(p.Streams, inherited.Streams), "streams", list(p.Streams))
	f.addIf(!slices.Equal(p.Except, inherited.Except), "except", list(p.Except))
	f.addFlag("shadow", p.Shadow, inherited.Shadow)
	return f
}
