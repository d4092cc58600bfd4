package policyfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/policy"
)

// This file finds what loads, but is unlikely to mean what it says. A warning
// never changes the policy.

func (d *decoder) warnOfNull(f field, n *yaml.Node) {
	if isNull(n) && !d.warnings.full() {
		d.warnings.add(f.line, describe(fmt.Sprintf("%.40q is read as text, not as a missing value: quote it if that is meant", n.Value), f.name))
	}
}

// warnOfTag is for tags such as !include and !env, which other tools act on.
func (d *decoder) warnOfTag(f field, n *yaml.Node) {
	if n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!") && !d.warnings.full() {
		d.warnings.add(f.line, describe(fmt.Sprintf("the tag %.40q is ignored", n.Tag), f.name))
	}
}

// warnOfMeaning looks through a valid Config.
func (d *decoder) warnOfMeaning(c policy.Config) {
	// The tenants may be many, and nothing inherits from them.
	shared := c
	shared.Tenants = nil
	set, _ := policy.NewSet(shared) // It is valid, since c is.
	table := compiled.Of(set).Load()

	defaults, shadowPlan := parent{Profile: table.Default}, firstShadowPlan(table)
	d.reviewLayer(table, c.Default, parent{Profile: new(compiled.Profile)}, "default")
	d.reviewLayer(table, c.Anonymous, defaults, "anonymous")
	for name, p := range c.Plans {
		// A plan named default or anonymous is fine, since tenants can name it.
		d.warn(doubtAboutName(name), "plans", name)
		d.reviewLayer(table, p, defaults, "plans", name)
	}
	for id, p := range c.Tenants {
		d.warn(cmp.Or(doubtAboutName(id), doubtAboutTenant(id)), "tenants", id)
		d.reviewLayer(table, p, parentOfTenant(table, p, shadowPlan), "tenants", id)
	}
	for pattern := range c.Costs {
		if table.Methods.Find(pattern).Exempt {
			d.warn("is exempt, so its cost is never charged", "costs", pattern)
		}
	}
	for i, pool := range c.Capacity.Pools {
		for j, pattern := range pool.Methods {
			if table.Methods.Find(pattern).Exempt {
				cause := fmt.Sprintf("%.80q is exempt, so it takes no place in the pool", pattern)
				d.warn(cause, "capacity", "pools", strconv.Itoa(i), "methods", strconv.Itoa(j))
			}
		}
	}
}

// warn does nothing if there is no cause.
func (d *decoder) warn(cause string, path ...string) {
	if cause != "" && !d.warnings.full() {
		d.warnings.add(d.find(path).line, describe(cause, slices.Clone(path)...))
	}
}

func (d *decoder) reviewLayer(table *compiled.Table, p policy.Policy, from parent, path ...string) {
	d.warnOfShadowedBlocks(p, from, path)
	if doubt := doubtAboutZone(p.Zone); doubt != "" {
		d.warn(fmt.Sprintf("%.80q %s", p.Zone, doubt), append(path, "zone")...)
	}
	for i, rule := range p.Rules {
		if rule.Name == "capacity" {
			at := slices.Concat(path, []string{"rules", strconv.Itoa(i), "name"})
			d.warn("is also the name in a full server's refusals, so only their reason tells the two apart", at...)
		}
		for j, pattern := range rule.Methods {
			if table.Methods.Find(pattern).Exempt {
				at := slices.Concat(path, []string{"rules", strconv.Itoa(i), "methods", strconv.Itoa(j)})
				d.warn(fmt.Sprintf("%.80q is exempt, so the rule never applies to it", pattern), at...)
			}
		}
	}
}

// doubtAboutName says why no call is likely to have this tenant id or plan name,
// or returns "".
func doubtAboutName(name string) string {
	switch {
	case strings.Contains(name, "${") || strings.Contains(name, "{{") || name == "<no value>" || name == "<nil>":
		return "looks like a template that was not filled in, and is matched as typed"
	case strings.Contains(name, "*") || strings.HasPrefix(name, "^"):
		return "looks like a pattern, but is matched as typed"
	case strings.Contains(name, ",") && !strings.Contains(name, "="):
		// The distinguished name in a certificate has both commas and equals signs.
		return "looks like a list, but is one name: give each its own entry"
	case strings.TrimSpace(name) != name || strings.ContainsFunc(name, isInvisible):
		return "has a space at one end or an invisible character, which a call must have too"
	case strings.HasPrefix(name, "“") || strings.HasPrefix(name, "‘"):
		return "has curly quotes, which are part of the name: use straight ones"
	case strings.Contains(strings.ToLower(name), "e+") && exponentNumber.MatchString(name):
		return "looks like a number that a tool rewrote, and is matched as typed: quote it at its source"
	case slices.Contains(misplacedKeys, name):
		return "is read as a name, not as a setting: check its indentation"
	}
	return ""
}

// misplacedKeys are the keys that still load among tenants or plans, since their
// values can pass for a layer.
var misplacedKeys = []string{"messages", "rules", "plans", "tenants", "costs", "exempt", "capacity"}

func isInvisible(r rune) bool { return !unicode.IsPrint(r) }

func doubtAboutTenant(id string) string {
	switch {
	case id == "default" || id == "anonymous":
		return "governs only a tenant with this id: the section of that name goes at the top level"
	case strings.HasPrefix(id, "/") && strings.Count(id, "/") == 2 && strings.Contains(id, "."):
		return "looks like a method, but is read as a tenant id: limit methods with rules"
	}
	return ""
}

// doubtAboutZone says how a zone that exists differs from what its name suggests, or returns "".
func doubtAboutZone(zone string) string {
	// Some file systems find a zone in any case, and some databases have a copy of each under posix/.
	name := strings.TrimPrefix(strings.ToLower(zone), "posix/")
	switch name {
	case "localtime", "posixrules":
		return "is whatever each machine is set to, so nodes may disagree: name a place, such as America/New_York"
	case "factory":
		return "is a placeholder that means UTC: write UTC, or name a place"
	case "est", "mst", "hst":
		return "has no daylight saving time: name a place, such as America/New_York, America/Denver or Pacific/Honolulu"
	case "cet", "met", "eet", "wet":
		return "is not a fixed offset, but moves an hour in summer: name a place, such as Europe/Paris"
	}
	if hours, ok := strings.CutPrefix(name, "etc/gmt+"); ok && hours != "0" {
		return fmt.Sprintf("is UTC-%s, since these names reverse the sign: name a place to leave no doubt", hours)
	}
	if hours, ok := strings.CutPrefix(name, "etc/gmt-"); ok && hours != "0" {
		return fmt.Sprintf("is UTC+%s, since these names reverse the sign: name a place to leave no doubt", hours)
	}
	if strings.HasPrefix(name, "right/") {
		return `is for clocks that count leap seconds, so its changes of offset come late: leave out "right/"`
	}
	return ""
}
