package engine_test

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/duration"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

func call(tenant, method string) tenantlimit.Call {
	return tenantlimit.Call{Tenant: tenant, Method: method}
}

func from(address, method string) tenantlimit.Call {
	a, _ := netip.ParseAddr(address)
	return tenantlimit.Call{Method: method, Address: a}
}

// remaining returns what is left of each budget that c meets.
func remaining(t *testing.T, l *harness.Limiter, c tenantlimit.Call) map[string]int64 {
	t.Helper()
	usage, err := l.Usage(context.Background(), c)
	require.NoError(t, err)
	left := map[string]int64{}
	for _, u := range usage.Budgets {
		if u.Measured {
			left[u.Rule] = u.Remaining
		}
	}
	return left
}

func TestEachLineOfTheFullExample(t *testing.T) {
	const (
		login, other      = "/auth.v1.Auth/Login", "/shop.v1.Cart/Add"
		query, suggest    = "/shop.v1.Search/Query", "/shop.v1.Search/Suggest"
		export, exportAll = "/shop.v1.Reports/Export", "/shop.v1.Reports/ExportAll"
	)
	yaml, err := os.ReadFile("../../examples/limits.yaml")
	require.NoError(t, err)
	for name, story := range map[string]func(t *testing.T, l *harness.Limiter){
		"default": func(t *testing.T, l *harness.Limiter) {
			assert.Equal(t, 600, l.Offer(700, call("unlisted", other)))
			assert.Equal(t, time.Minute, l.Decide(call("unlisted", other)).RetryAfter)
		},
		"anonymous calls share a budget": func(t *testing.T, l *harness.Limiter) {
			assert.Equal(t, 60, l.Offer(40, from("10.0.0.1", other))+l.Offer(40, from("10.0.0.2", other)))
		},
		"login is by address, and apart from the main budget": func(t *testing.T, l *harness.Limiter) {
			assert.Equal(t, 10, l.Offer(20, from("10.0.0.1", login)))
			assert.Equal(t, 60, l.Offer(70, from("10.0.0.1", other)))
			assert.Equal(t, 10, l.Offer(20, from("10.0.0.2", login)))
			assert.Equal(t, 5*time.Minute, l.Decide(from("10.0.0.1", login)).RetryAfter)
		},
		"a plan's limit and burst": func(t *testing.T, l *harness.Limiter) {
			passed := 0
			for range 12 {
				assert.Equal(t, 500, l.Offer(600, acme))
				assert.Equal(t, 5*time.Second, l.Decide(acme).RetryAfter)
				passed += 500
				time.Sleep(5 * time.Second)
			}
			assert.Equal(t, int64(1_000_000-passed), remaining(t, l, acme)["daily"])
		},
		"concurrency": func(t *testing.T, l *harness.Limiter) {
			for range 200 {
				hold(t, l, acme)
			}
			assert.Equal(t, tenantlimit.ReasonConcurrency, l.Decide(acme).Reason)
		},
		"messages are paced": func(t *testing.T, l *harness.Limiter) {
			start := time.Now()
			require.NoError(t, harness.Upload(harness.As(t, "acme"), harness.ServeInBubble(t, l.Limiter).Client(), 2500).Err)
			assert.Equal(t, 2*time.Second, time.Since(start))
		},
		"the daily rule resets whole": func(t *testing.T, l *harness.Limiter) {
			l.Decide(acme)
			time.Sleep(23 * time.Hour)
			l.Decide(acme)
			assert.EqualValues(t, 999_998, remaining(t, l, acme)["daily"])
			time.Sleep(time.Hour)
			assert.EqualValues(t, 1_000_000, remaining(t, l, acme)["daily"])
		},
		"a service's methods share a rule": func(t *testing.T, l *harness.Limiter) {
			assert.Equal(t, 10, l.Offer(7, call("acme", export))+l.Offer(7, call("acme", exportAll)))
			assert.Equal(t, "exports", l.Decide(call("acme", export)).Rule)
		},
		"a shadow rule for each method": func(t *testing.T, l *harness.Limiter) {
			assert.Equal(t, 60, l.Offer(60, call("acme", suggest)))
			assert.EqualValues(t, 10, l.Metric("ratelimit.decisions")["shadow_denied each-search acme named"])
			assert.EqualValues(t, 50, remaining(t, l, call("acme", query))["each-search"])
		},
		"a tenant's own limit drops the burst, and it can disable a rule": func(t *testing.T, l *harness.Limiter) {
			assert.Equal(t, 9000, l.Offer(9100, call("globex", export)))
		},
		"tenants with no plan": func(t *testing.T, l *harness.Limiter) {
			assert.Equal(t, 100, l.Offer(700, call("initech", other)))
			assert.Equal(t, 700, l.Offer(700, call("internal", other)))
			assert.Equal(t, 0, l.Offer(700, call("spammer", other)))
		},
		"costs": func(t *testing.T, l *harness.Limiter) {
			assert.Equal(t, 120, l.Offer(700, call("unlisted", query)))
		},
		"exempt": func(t *testing.T, l *harness.Limiter) {
			assert.Equal(t, unlimited, l.Decide(call("spammer", "/shop.v1.Status/Get")))
			assert.Equal(t, unlimited, l.Decide(call("spammer", "/grpc.health.v1.Health/Check")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { story(t, harness.New(t, string(yaml))) })
		})
	}
}

func TestARefusedCallIsChargedToNoBudget(t *testing.T) {
	l := harness.New(t, `default: {limit: 10, window: 1h, rules: [{name: narrow, methods: /a.B/C, limit: 3, window: 1h}]}`)
	assert.Equal(t, 3, l.Offer(5, call("acme", "/a.B/C")))
	assert.Equal(t, 7, l.Offer(20, call("acme", "/a.B/D")))
}

func TestTheOrderOfRulesDoesNotMatter(t *testing.T) {
	rules := []string{
		"{name: b, limit: 4, window: 1h}",
		"{name: a, limit: 4, window: 1h}",
		"{name: c, methods: [/a.B/*, /a.B/C, /a.B/C], limit: 6, window: 1h}",
	}
	decisions := func() (all []tenantlimit.Decision) {
		synctest.Test(t, func(t *testing.T) {
			l := harness.New(t, "default: {limit: 9, window: 1h, rules: ["+strings.Join(rules, ",")+"]}")
			for range 6 {
				all = append(all, l.Decide(call("acme", "/a.B/C")))
			}
			assert.EqualValues(t, 2, remaining(t, l, acme)["c"], "matched three times, charged once")
		})
		return all
	}
	first := decisions()
	slices.Reverse(rules)
	assert.Equal(t, first, decisions())
}

func TestValuesComeFromOneBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 2, window: 1s, rules: [{name: daily, limit: 4, window: 1d}]}`)
		d := l.Decide(acme)
		assert.Equal(t, "main 1/2", fmt.Sprintf("%s %d/%d", d.Rule, d.Remaining, d.Limit), "the least remaining")
		l.Decide(acme)
		time.Sleep(time.Second)
		l.Offer(2, acme)
		d = l.Decide(acme)
		assert.Equal(t, "daily 0/4 23h59m59s", fmt.Sprintf("%s %d/%d %v", d.Rule, d.Remaining, d.Limit, d.RetryAfter), "the longest wait")
	})
}

func TestCosts(t *testing.T) {
	l := harness.New(t, `
default: {limit: 100, window: 1h, rules: [{name: b, methods: /a.B/*, limit: 40, window: 1h}]}
costs: {/a.B/*: 3, /a.B/Dear: 10, /a.B/Huge: 41}
`)
	l.Decide(call("acme", "/a.B/Any"))
	l.Decide(call("acme", "/a.B/Dear"))
	l.Decide(tenantlimit.Call{Tenant: "acme", Method: "/a.B/Dear", Cost: 1})
	l.Decide(call("acme", "/a.Other/Any"))

	d := l.Decide(call("acme", "/a.B/Huge"))
	assert.Equal(t, tenantlimit.ReasonCostTooLarge, d.Reason)
	assert.Equal(t, "b", d.Rule)
	assert.Equal(t, tenantlimit.ReasonCostTooLarge, l.Decide(tenantlimit.Call{Tenant: "acme", Cost: 1<<63 - 1}).Reason)
	assert.Equal(t, map[string]int64{"main": 85, "b": 26}, remaining(t, l, acme))
}

func TestStandalone(t *testing.T) {
	l := harness.New(t, `
default:
  limit: 2
  window: 1h
  rules:
    - {name: own, methods: /a.B/Own, limit: 5, window: 1h, standalone: true}
    - {name: free, methods: /a.B/Free, unlimited: true, standalone: true}
    - {name: trial, methods: /a.B/Trial, limit: 5, window: 1h, standalone: true, shadow: true}
anonymous: {limit: 0, rules: [{name: own, limit: 3}]}
tenants: {spammer: {limit: 0}}`)
	assert.Equal(t, 5, l.Offer(9, call("acme", "/a.B/Own")))
	assert.Equal(t, 9, l.Offer(9, call("acme", "/a.B/Free")))
	assert.Equal(t, 2, l.Offer(9, call("acme", "/a.B/Trial")), "a rule on trial lifts no limit")
	assert.Equal(t, 3, l.Offer(9, call("", "/a.B/Own")), "stated beside the block")
	assert.Zero(t, l.Offer(9, call("spammer", "/a.B/Own")), "inherited from beneath the block")
}

func TestShadow(t *testing.T) {
	l := harness.New(t, `
default: {limit: 2, window: 1h, shadow: true, rules: [{name: r, methods: /a.B/C, limit: 0}]}
plans: {enforced: {shadow: false}}
tenants: {globex: {plan: enforced}, initech: {plan: enforced, shadow: true}}`)
	assert.Equal(t, 5, l.Offer(5, acme))
	assert.Equal(t, 2, l.Offer(5, globex))
	assert.Equal(t, 5, l.Offer(5, call("initech", "/a.B/C")))

	d := l.Decide(acme)
	assert.Equal(t, tenantlimit.Decision{Allowed: true, Outcome: tenantlimit.OutcomeShadowDenied, Reason: tenantlimit.ReasonRate, Rule: "main"}, d)
	assert.Empty(t, l.Metadata(d))
	assert.Equal(t, map[string]int64{
		"allowed acme named": 2, "shadow_denied main acme named": 4,
		"allowed globex named": 2, "denied main globex named": 3,
		"shadow_denied r initech named": 5,
	}, l.Metric("ratelimit.decisions"))

	l.Replace(`default: {limit: 3, window: 1h}`)
	assert.Equal(t, 1, l.Offer(5, acme), "enforcement starts from what the shadow counted")
}

func TestAFloodOnOneRuleRefusesNoBystander(t *testing.T) {
	const bystanders = 2000
	l := harness.New(t, fmt.Sprintf(`
default: {limit: %d, window: 1h, concurrency: 1, rules: [{name: narrow, methods: /a.B/Flood, limit: 1, window: 1h}]}`, bystanders+1),
		tenantlimit.WithStoreTimeout(time.Minute)) // the machine may stall
	require.True(t, l.Decide(call("acme", "/a.B/Flood")).Allowed)

	var flooders sync.WaitGroup
	var done atomic.Bool
	for range 4 {
		flooders.Go(func() {
			for !done.Load() {
				d, _, _ := l.Admit(t.Context(), call("acme", "/a.B/Flood"))
				assert.False(t, d.Allowed)
			}
		})
	}
	assert.Equal(t, bystanders, l.Offer(bystanders, call("acme", "/a.B/Other")))
	done.Store(true)
	flooders.Wait()
}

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
		require.NoError(t, harness.Unary(harness.As(t, plan), client, plan).Err)
	}
	require.NoError(t, harness.Download(harness.As(t, "stream"), client, "pro").Err)

	left := l.Metric("ratelimit.remaining")
	for tenant, want := range map[string]int64{"pro": 98, "nonesuch": 8, "panic": 9, "stream": 8} {
		assert.Equal(t, want, left["main "+tenant+" named"], tenant)
	}
	assert.Equal(t, map[string]int64{"": 1}, l.Metric("ratelimit.policy.unknown_plans"))
	assert.Equal(t, map[string]int64{"": 1}, l.Metric("ratelimit.callback.panics"))
	assert.Len(t, l.Log.Lines("plan=nonesuch"), 1)
}

func TestACostAboveTheLimitReportsWhatRemains(t *testing.T) {
	l, huge := harness.New(t, `default: {limit: 600, window: 1h}`), tenantlimit.Call{Tenant: "acme", Cost: 601}
	d := l.Decide(huge)
	assert.Equal(t, tenantlimit.ReasonCostTooLarge, d.Reason)
	assert.EqualValues(t, 600, d.Remaining)

	l.Offer(10, acme)
	assert.EqualValues(t, 590, l.Decide(huge).Remaining)
}

// newWithSmallStore has room for 2,000 counters, and so for 200 keys under one of a tenant's rules.
func newWithSmallStore(t *testing.T, yaml string) *harness.Limiter {
	return harness.New(t, yaml, tenantlimit.WithStore(newMemory(t, store.WithMaxKeys(2000))))
}

func TestInventedKeysShareACounterPastTheBound(t *testing.T) {
	for per, invent := range map[string]func(tenant string, i int) tenantlimit.Call{
		"method": func(tenant string, i int) tenantlimit.Call { return call(tenant, fmt.Sprint("/a.B/M", i)) },
		"address": func(tenant string, i int) tenantlimit.Call {
			return tenantlimit.Call{Tenant: tenant, Address: netip.MustParseAddr(fmt.Sprintf("2001:db8:0:%x::1", i))}
		},
	} {
		for _, inventor := range []string{"acme", ""} {
			synctest.Test(t, func(t *testing.T) {
				l := newWithSmallStore(t, "default: {limit: 100000, window: 1m, rules: [{name: each, limit: 3, window: 1m, per: "+per+"}]}")
				allowed := 0
				for i := range 5000 {
					allowed += l.Offer(1, invent(inventor, i)) // Offer fails the test on a fault.
				}
				assert.Equal(t, 200+3, allowed, per)
				assert.Equal(t, map[string]int64{"": 3}, l.Metric("ratelimit.keys.shared"), per)
				assert.Len(t, l.Log.Lines("too many keys"), 1, per)
				assert.Zero(t, remaining(t, l, invent(inventor, 5000))["each"], "Usage reads the shared counter")

				assert.Equal(t, 2, l.Offer(9, invent(inventor, 0)), "an early key keeps its own counter")
				assert.Equal(t, 3, l.Offer(9, invent("globex", 1)), "a new tenant is limited")
				assert.Equal(t, 3, l.Offer(9, invent("globex", 2)), "and has a bound of its own")
				assert.Equal(t, 3, takeEach(t.Context(), t, l, 9, func(int) string { return "ann" }), "so is a quota")

				time.Sleep(2 * time.Minute)
				assert.Equal(t, 6, l.Offer(9, invent(inventor, 6000))+l.Offer(9, invent(inventor, 6001)), "old keys make way")
			})
		}
	}
}
