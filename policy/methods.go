package policy

import (
	"iter"
	gopath "path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unique"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

// healthMethods are named one by one, since over HTTP a caller can send any path beneath the service.
var healthMethods = []string{"/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/List", "/grpc.health.v1.Health/Watch"}

var (
	// A segment has no wildcard, placeholder, query or escape in it, since none would
	// ever match. Nor has it a space at either end, or anything invisible.
	patternSegment = `[^/*?#%{}\pC\pZ]+( +[^/*?#%{}\pC\pZ]+)*`
	pathPattern    = regexp.MustCompile(`^(/|(/` + patternSegment + `)+|(/` + patternSegment + `)*/\*)$`)
	// serviceAlone is a gRPC service whose method has been left out.
	serviceAlone = regexp.MustCompile(`^/(\w+\.)+[A-Z]\w*$`)
)

func checkPattern(ps *problems, at *path, pattern string) (ok bool) {
	ok = pathPattern.MatchString(pattern) && gopath.Clean(pattern) == pattern && !serviceAlone.MatchString(pattern)
	if !ok {
		ps.add(at, "%.80q is not a method pattern: write /package.Service/Method or /package.Service/*, "+
			"or a clean, decoded path like /v1/files or /v1/*", pattern)
	}
	return ok
}

// A methodIndex keeps a compiled.Methods up to date as patterns are added to it. A
// pattern is worked out again only when a wildcard that covers it changes.
type methodIndex struct {
	*compiled.Methods
	// stated holds what is said of each pattern itself.
	stated map[string]*compiled.Method
	// beneath holds, for each root, the patterns that its wildcard would cover.
	beneath map[string][]string
}

func rootsOf(pattern string) iter.Seq[string] {
	return compiled.Roots(strings.TrimSuffix(pattern, "/*"))
}

// add notes one more thing that is said of a pattern.
func (x *methodIndex) add(pattern string, said compiled.Method) {
	if before := x.stated[pattern]; before == nil {
		for root := range rootsOf(pattern) {
			x.beneath[root] = append(x.beneath[root], pattern)
		}
	} else {
		said.Inherit(before)
		said.Patterns = slices.Compact(said.Patterns)
		said.InStreams = slices.Compact(said.InStreams)
		said.InExcept = slices.Compact(said.InExcept)
		if sameMethod(&said, before) {
			return
		}
	}
	x.stated[pattern] = &said
	x.publish(pattern)
	if root, isWildcard := strings.CutSuffix(pattern, "/*"); isWildcard {
		for _, covered := range x.beneath[root] {
			x.publish(covered)
		}
	}
}

// publish gives calls what is said of a pattern and of the wildcards that cover it.
func (x *methodIndex) publish(pattern string) {
	m := *x.stated[pattern]
	for root := range rootsOf(pattern) {
		if wider := x.stated[root+"/*"]; wider != nil && wider != x.stated[pattern] {
			m.Inherit(wider)
		}
	}
	m.Inherit(&x.Unlisted)
	x.Store(pattern, &m)
}

// mark checks a list of patterns, and says the same thing of each.
func (x *methodIndex) mark(ps *problems, patterns []string, at *path, said compiled.Method) {
	for i, pattern := range patterns {
		if checkPattern(ps, at.to(strconv.Itoa(i)), pattern) {
			x.add(pattern, said)
		}
	}
}

// setUnlisted says what holds for every method, unless a pattern says otherwise.
func (x *methodIndex) setUnlisted(said compiled.Method) {
	x.Unlisted = said
	for pattern := range x.stated {
		x.publish(pattern)
	}
}

// indexMethods checks and indexes the patterns of a Config, apart from those of its rules and its capacity.
func indexMethods(ps *problems, c *Config) *methodIndex {
	x := &methodIndex{compiled.NewMethods(), map[string]*compiled.Method{}, map[string][]string{}}
	for _, method := range healthMethods {
		x.add(method, compiled.Method{Exempt: true})
	}
	x.mark(ps, c.Exempt, top.to("exempt"), compiled.Method{Exempt: true})
	for pattern, cost := range c.Costs {
		at := top.to("costs").to(pattern)
		if checkPattern(ps, at, pattern) {
			x.add(pattern, compiled.Method{Cost: cost})
		}
		if cost < 1 || cost > store.MaxLimit {
			ps.add(at, "%d is out of range: costs run from 1 to 10^12, and free methods go under exempt", cost)
		}
	}
	return x
}

// indexRules makes the patterns, units and keys of rules known to calls. It must come
// before a call can meet the rules.
func (c *compiler) indexRules(rules []Rule) {
	for _, r := range rules {
		if r.Unit != "" {
			c.units.Store(r.Unit, true)
		}
		if r.Key != "" {
			c.keys.Store(r.Key, true)
		}
		for _, pattern := range r.Methods {
			c.methods.add(pattern, compiled.Method{Patterns: []compiled.PatternID{unique.Make(pattern)}})
		}
	}
}
