package policy

import (
	"cmp"
	"regexp"
	"strconv"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/store"
)

const healthService = "/grpc.health.v1.Health/"

var methodPattern = regexp.MustCompile(`^/[\w-]+(\.[\w-]+)*/([\w-]+|\*)$`)

func checkPattern(ps *problems, at *path, pattern string) (ok bool) {
	ok = methodPattern.MatchString(pattern)
	if !ok {
		ps.add(at, "%.80q is not a method pattern: write /package.Service/Method or /package.Service/*", pattern)
	}
	return ok
}

// index gives t all that the policy says about each method, and its units.
func (c *compiler) index(t *compiled.Table, ps *problems) {
	var root *path
	methods := map[string]compiled.Method{healthService: {Exempt: true}}
	mark := func(patterns []string, at *path, set func(*compiled.Method)) {
		for i, pattern := range patterns {
			checkPattern(ps, at.to(strconv.Itoa(i)), pattern)
			m := methods[compiled.Key(pattern)]
			set(&m)
			methods[compiled.Key(pattern)] = m
		}
	}
	mark(c.methods.Exempt, root.to("exempt"), func(m *compiled.Method) { m.Exempt = true })
	mark(c.methods.Capacity.Streams, root.to("capacity").to("streams"), func(m *compiled.Method) { m.QueuedStream = true })
	mark(c.methods.Capacity.Except, root.to("capacity").to("except"), func(m *compiled.Method) { m.Unqueued = true })
	for pattern, cost := range c.methods.Costs {
		at := root.to("costs").to(pattern)
		checkPattern(ps, at, pattern)
		if cost < 1 || cost > store.MaxLimit {
			ps.add(at, "%d is out of range: costs run from 1 to 10^12, and free methods go under exempt", cost)
		}
		m := methods[compiled.Key(pattern)]
		m.Cost = cost
		methods[compiled.Key(pattern)] = m
	}
	for key := range c.ids {
		if _, ok := methods[key]; !ok {
			methods[key] = compiled.Method{}
		}
	}
	for key, m := range methods {
		service := compiled.Service(key)
		m.Service = c.ids[service]
		if key != service {
			m.Exact = c.ids[key]
			m.Exempt = m.Exempt || methods[service].Exempt
			m.QueuedStream = m.QueuedStream || methods[service].QueuedStream
			m.Unqueued = m.Unqueued || methods[service].Unqueued
			m.Cost = cmp.Or(m.Cost, methods[service].Cost)
		}
		if _, ok := c.classes[m]; !ok {
			c.classes[m] = int32(len(c.classes))
		}
		m.Class = c.classes[m]
		methods[key] = m
	}
	t.Methods, t.Units = compiled.NewMethods(methods), c.units
}
