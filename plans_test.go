package tenantlimit_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
)

// budgets describes what c meets, as "rule limit/window source".
func budgets(t *testing.T, l *harness.Limiter, c tenantlimit.Call) string {
	t.Helper()
	usage, err := l.Usage(context.Background(), c)
	require.NoError(t, err)
	var all []string
	for _, u := range usage.Budgets {
		size := fmt.Sprintf("%d/%s", u.Limit, duration.Format(u.Window))
		if u.Unlimited {
			size = "unlimited"
		}
		all = append(all, u.Rule+" "+size+" "+u.Source)
	}
	return strings.Join(all, ", ")
}

const plans = `
default: {limit: 10, window: 1m, rules: [{name: d, limit: 5, window: 1s}]}
plans:
  pro: {limit: 100, burst: 50, concurrency: 7, rules: [{name: p, methods: /a.B/*, limit: 3, window: 1h}]}
  top: {unlimited: true}
  suspended: {limit: 0}
tenants:
  on-pro: {plan: pro}
  tweaked: {plan: pro, window: 1h, concurrency: unlimited, rules: [{name: d, disabled: true}, {name: p, limit: 4}]}
  no-plan: {window: 2m, rules: [{name: p, limit: 9}]}
  bursty: {burst: 5}
  free: {plan: pro, unlimited: true}
`

func TestInheritance(t *testing.T) {
	const (
		byDefault = "main 10/1m default, d 5/1s default"
		pro       = "main 100/1m plan, burst 50/30s plan, d 5/1s default, p 3/1h plan, concurrency 7/0s plan"
	)
	l := harness.New(t, plans)
	for _, c := range []struct{ tenant, plan, want string }{
		{"unlisted", "", byDefault},
		{"unlisted", "pro", pro},
		{"unlisted", "nonesuch", byDefault},
		{"", "pro", byDefault},
		{"on-pro", "", pro},
		{"on-pro", "top", pro},
		{"tweaked", "", "main 100/1h tenant, p 4/1h tenant"},
		{"free", "", "main unlimited tenant"},
		{"no-plan", "", "main 10/2m tenant, d 5/1s default"},
		{"no-plan", "pro", "main 100/2m tenant, d 5/1s default, p 9/1h tenant, concurrency 7/0s plan"},
		{"no-plan", "top", "main 10/2m tenant"}, // a window alone does not fit an unlimited plan
		{"bursty", "suspended", "main 0/1m plan, d 5/1s default"},
	} {
		for range 2 {
			assert.Equal(t, c.want, budgets(t, l, tenantlimit.Call{Tenant: c.tenant, Plan: c.plan}), "%+v", c)
		}
	}
	assert.Equal(t, 4, l.Offer(9, call("tweaked", "/a.B/C")), "the rule keeps its methods")
	assert.Equal(t, 9, l.Offer(9, call("tweaked", "/a.Z/C")))
}

func TestTheSetKeepsNoReferenceToItsConfig(t *testing.T) {
	l, c := harness.New(t, plans), harness.Parse(t, plans)
	require.NoError(t, l.Set.Replace(c))
	c.Tenants["no-plan"].Rules[0].Budget = policy.PerDay(1)
	c.Plans["pro"].Rules[0].Methods[0] = "/x.Y/*"
	assert.Contains(t, budgets(t, l, tenantlimit.Call{Tenant: "no-plan", Plan: "pro", Method: "/a.B/C"}), "p 9/1h")
}

func TestCallFunc(t *testing.T) {
	l := harness.New(t, plans, tenantlimit.WithCallFunc(func(_ context.Context, req any, c *tenantlimit.Call) {
		note, _ := req.(*testpb.Note)
		c.Plan, c.Cost = note.GetText(), 2
		if c.Plan == "panic" {
			panic("boom")
		}
	}))
	client := harness.Serve(t, l.Limiter).Client()
	for _, plan := range []string{"pro", "nonesuch", "panic"} {
		require.NoError(t, unary(harness.As(t, plan), client, plan).err)
	}
	require.NoError(t, download(harness.As(t, "stream"), client, "pro").err)

	left := l.Metric("ratelimit.remaining")
	for tenant, want := range map[string]int64{"pro": 98, "nonesuch": 8, "panic": 9, "stream": 8} {
		assert.Equal(t, want, left["main "+tenant+" named"], tenant)
	}
	assert.Equal(t, map[string]int64{"": 1}, l.Metric("ratelimit.policy.unknown_plans"))
	assert.Equal(t, map[string]int64{"": 1}, l.Metric("ratelimit.callback.panics"))
	assert.Len(t, l.Log.Lines("plan=nonesuch"), 1)
}
