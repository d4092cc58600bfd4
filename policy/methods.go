package policy

import (
	"cmp"
	"maps"
	gopath "path"
	"regexp"
	"strconv"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

const healthService = "/grpc.health.v1.Health/*"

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

// index gives t all that the policy says about each method, and its units.
func (c *compiler) index(t *compiled.Table) {
	own := maps.Clone(c.methods)
	for pattern, id := range c.ids {
		m := *cmp.Or(own[pattern], new(compiled.Method))
		m.Patterns = []compiled.PatternID{id}
		own[pattern] = &m
	}
	methods := make(map[string]*compiled.Method, len(own))
	for pattern, stated := range own {
		m := *stated
		for root := range compiled.Roots(strings.TrimSuffix(pattern, "/*")) {
			if wider := own[root+"/*"]; wider != nil && wider != stated {
				m.Inherit(wider)
			}
		}
		methods[pattern] = &m
	}
	t.Methods, t.Units = compiled.NewMethods(methods), c.units
}

// gatherMethods returns what is said of each pattern itself.
func gatherMethods(ps *problems, c *Config) map[string]*compiled.Method {
	methods := map[string]*compiled.Method{healthService: {Exempt: true}}
	find := func(pattern string) *compiled.Method {
		if methods[pattern] == nil {
			methods[pattern] = new(compiled.Method)
		}
		return methods[pattern]
	}
	mark := func(patterns []string, at *path, set func(*compiled.Method)) {
		for i, pattern := range patterns {
			if checkPattern(ps, at.to(strconv.Itoa(i)), pattern) {
				set(find(pattern))
			}
		}
	}
	var root *path
	mark(c.Exempt, root.to("exempt"), func(m *compiled.Method) { m.Exempt = true })
	mark(c.Capacity.Streams, root.to("capacity").to("streams"), func(m *compiled.Method) { m.QueuedStream = true })
	mark(c.Capacity.Except, root.to("capacity").to("except"), func(m *compiled.Method) { m.Unqueued = true })
	for pattern, cost := range c.Costs {
		at := root.to("costs").to(pattern)
		if checkPattern(ps, at, pattern) {
			find(pattern).Cost = cost
		}
		if cost < 1 || cost > store.MaxLimit {
			ps.add(at, "%d is out of range: costs run from 1 to 10^12, and free methods go under exempt", cost)
		}
	}
	return methods
}
