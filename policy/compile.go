package policy

import (
	"strconv"

	"github.com/tenantlimit/tenantlimit/internal/live"
)

// compile checks c and resolves it into the form that calls read.
func compile(c Config) (*live.Table, error) {
	var ps problems
	var root *path
	profile := func(p Policy, parent Budget, at *path) *live.Profile {
		b := p.Budget.over(parent)
		if !p.Budget.checkFields(&ps, at) || !b.checkWhole(&ps, at) || b.IsUnlimited() {
			return new(live.Profile)
		}
		algorithm, _ := live.Algorithm(string(b.algorithm))
		return &live.Profile{Main: live.Budget{Rule: live.Main, Limit: b.limit, Window: b.window, Algorithm: algorithm}.WithBurst(b.burst)}
	}
	t := &live.Table{Default: profile(c.Default, Budget{}, root.to("default")), Tenants: make(map[string]*live.Profile, len(c.Tenants))}
	if len(ps) > 0 {
		return nil, ps.err()
	}
	if c.Default.Budget.IsUnlimited() && c.Anonymous.Budget == (Budget{}) {
		ps.add(root.to("anonymous"), "needs a limit and window of its own, or unlimited, because default is unlimited")
	}
	t.Anonymous = profile(c.Anonymous, c.Default.Budget, root.to("anonymous"))
	for id, p := range c.Tenants {
		if id == "" {
			ps.add(root.to("tenants").to(id), "a tenant id cannot be empty: calls with no tenant are governed by anonymous")
		}
		t.Tenants[id] = profile(p, c.Default.Budget, root.to("tenants").to(id))
	}
	methods := map[string]live.Method{healthService: {Exempt: true}}
	for i, pattern := range c.Exempt {
		checkPattern(&ps, root.to("exempt").to(strconv.Itoa(i)), pattern)
		methods[live.Key(pattern)] = live.Method{Exempt: true}
	}
	t.Methods = live.NewMethods(methods)
	return t, ps.err()
}
