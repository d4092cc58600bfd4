package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/nodepeaks"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

const roomy = `default: {limit: 1000000, window: 1h}`

// watch returns l's admin handler. It has no socket yet, which would stop virtual time.
func watch(t *testing.T, l *harness.Limiter) http.Handler {
	h, err := admin.New(l.Limiter, func(*http.Request, admin.Access) (string, error) { return "ops", nil })
	require.NoError(t, err)
	t.Cleanup(func() { _ = h.Close() })
	return h
}

func runSuggest(t *testing.T, args []string, nodes ...http.Handler) (code int, stdout, stderr string) {
	args = append([]string{"suggest"}, args...)
	for _, node := range nodes {
		server := httptest.NewServer(node)
		defer server.Close()
		args = append(args, "--url", server.URL)
	}
	var out, errs strings.Builder
	code = run(t.Context(), args, func(string) string { return "" }, &out, &errs)
	return code, out.String(), errs.String()
}

// suggested returns a policy that passes check with no warning.
func suggested(t *testing.T, args []string, nodes ...http.Handler) string {
	code, file, stderr := runSuggest(t, args, nodes...)
	require.Zero(t, code, stderr)
	path := filepath.Join(t.TempDir(), "limits.yaml")
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	_, warnings, err := policyfile.Check(path)
	require.NoError(t, err, file)
	require.Empty(t, warnings, file)
	return file
}

func tableOf(t *testing.T, file string) *compiled.Table {
	set, err := policy.NewSet(harness.Parse(t, file))
	require.NoError(t, err)
	return compiled.Of(set).Load()
}

func limitOf(t *testing.T, file, tenant string) int64 {
	profile, _ := tableOf(t, file).Profile(tenant, "")
	return profile.Main.Counter.Limit
}

func TestSuggestTakesTheHighestOfTwoNodesInMemory(t *testing.T) {
	a, b := harness.New(t, roomy), harness.New(t, roomy)
	nodes := []http.Handler{watch(t, a), watch(t, b)}
	a.Offer(9, tenantlimit.Call{Tenant: "small"})
	a.Offer(40, tenantlimit.Call{Tenant: "both"})
	b.Offer(60, tenantlimit.Call{Tenant: "both"})
	b.Offer(30, tenantlimit.Call{})
	for _, id := range []string{"small", "both", "both", "both", "both"} {
		permit, err := a.Acquire(t.Context(), tenantlimit.Call{Tenant: id})
		require.NoError(t, err)
		defer permit.Release()
	}

	file := suggested(t, nil, nodes...)
	assert.Contains(t, file, "\ndefault: {limit: 15, window: 1h, concurrency: 2}\n")
	assert.Contains(t, file, "\nanonymous: {limit: 45, window: 1h}\n")
	assert.Contains(t, file, "  # Peaks: main 60 per 1h, 4 in flight.\n  both: {limit: 90, window: 1h, concurrency: 6}\n")
	assert.Regexp(t, `Node 1 .* has watched for .*\n# Node 2 `, file)
	assert.Contains(t, file, "the peaks of main are incomplete")
	assert.Contains(t, file, "Tenants whose calls in flight were not counted: 1.")
}

func TestSuggestTakesTheFleetsPeakOnRedis(t *testing.T) {
	server := redistest.Start(t)
	var nodes []http.Handler
	for range 2 {
		counters, err := redisstore.New(server.Client(), redisstore.WithTimeout(10*time.Second))
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, counters.Close()) })
		l := harness.New(t, roomy, tenantlimit.WithStore(counters))
		nodes = append(nodes, watch(t, l))
		l.Offer(10, tenantlimit.Call{Tenant: "small"})
		l.Offer(500, tenantlimit.Call{Tenant: "large"})
	}
	file := suggested(t, nil, nodes...)
	assert.Contains(t, file, "whole fleet")
	for tenant, peak := range map[string]int64{"small": 20, "large": 1000} {
		assert.GreaterOrEqual(t, limitOf(t, file, tenant), peak*3/2, file)
		assert.LessOrEqual(t, limitOf(t, file, tenant), peak*3, file)
	}
}

func TestSuggestKeepsWhatItHasNoPeaksFor(t *testing.T) {
	shipped, err := os.ReadFile(example)
	require.NoError(t, err)
	const awkward = `
default:
  limit: 600
  window: 1m
  algorithm: exact
  concurrency: 50
  zone: America/New_York
  anchor: 2025-01-31
  messages: {limit: 100, window: 1s}
  rules:
    - {name: tokens, unit: tokens, reserve: 20, per: key, key: user, limit: 9000, period: month, shadow: true}
    - {name: exports, methods: [/a.B/Export], limit: 10, window: 1h, burst: 2, standalone: true}
    - {name: watches, methods: [/a.B/Watch], concurrency: 2, fleet: true}
anonymous: {limit: 5, messages: {refuse: true}}
plans:
  "1e3": {limit: 20000, algorithm: sliding, concurrency: unlimited, weight: 4, rules: [{name: exports, disabled: true}]}
  metered: {unlimited: true, period: month}
  trial: {shadow: true, rules: [{name: extra, limit: 5, window: 1s}]}
tenants:
  revived: {plan: "1e3", rules: [{name: exports, disabled: false, standalone: false}]}
  spammer: {limit: 0}
  partly: {limit: 0, rules: [{name: exports}]}
  ops: {unlimited: true, concurrency: 7}
  paying: {plan: metered}
  elsewhere: {zone: Asia/Tokyo, messages: {unlimited: true}, rules: [{name: tokens, per: tenant, shadow: false}]}
costs: {/a.B/*: 2, /a.B/Get: 1}
exempt: [/a.Status/*, /metrics]
capacity:
  concurrency: auto
  max: 90
  except: [/a.B/Poll]
  pools:
    - {name: db, methods: [/a.Db/*], concurrency: 8, wait: 0s, streams: [/a.Db/Scan], except: [], shadow: true}
refusals: {hold: 1s, shared: 5}`
	for unlimited, running := range map[string]string{"ops": awkward, "internal": string(shipped)} {
		l := harness.New(t, running)
		node := watch(t, l)
		// An unlimited tenant's calls inform no limit.
		permit, err := l.Acquire(t.Context(), tenantlimit.Call{Tenant: unlimited})
		require.NoError(t, err)
		permit.Release()
		require.NoError(t, l.Set.SetOverride(policy.Override{Tenant: "spammer", Budget: policy.PerMinute(5), Until: time.Now().Add(time.Hour), Reason: "test", By: "ops"}))

		file := suggested(t, nil, node)
		before, after := tableOf(t, running), tableOf(t, file)
		want, got := nodepeaks.PolicyOf(before), nodepeaks.PolicyOf(after)
		// The one call does inform the caps.
		for _, p := range []adminapi.Policy{want, got} {
			p.Default.Rules[0].Concurrency, p.Anonymous.Rules[0].Concurrency = 0, 0
			for _, plan := range p.Plans {
				plan.Rules[0].Concurrency = 0
			}
		}
		assert.Equal(t, want, got, file)
		for id, entry := range before.Tenants {
			kept, _ := after.Profile(id, "")
			want, got := nodepeaks.LayerOf(entry), nodepeaks.LayerOf(kept)
			want.Rules[0].Concurrency, got.Rules[0].Concurrency = 0, 0
			assert.Equal(t, want, got, id)
			assert.Equal(t, entry.Plan, kept.Plan, id)
		}

		wantConfig, gotConfig := harness.Parse(t, running), harness.Parse(t, file)
		assert.Equal(t, wantConfig.Costs, gotConfig.Costs)
		assert.ElementsMatch(t, wantConfig.Exempt, gotConfig.Exempt)
		assert.Equal(t, wantConfig.Refusals, gotConfig.Refusals)
		assert.Equal(t, wantConfig.Capacity.Except, gotConfig.Capacity.Except)
		assert.Len(t, gotConfig.Capacity.Pools, len(wantConfig.Capacity.Pools))
	}
}

func TestASuggestedBlockHoldsThroughATrialInShadow(t *testing.T) {
	l := harness.New(t, roomy+`
plans: {unpaid: {limit: 0}}
tenants: {spammer: {limit: 0}, stopped: {rules: [{name: stop, limit: 0}]}}`)
	node := watch(t, l)
	l.Offer(2, tenantlimit.Call{Tenant: "acme"})

	trial := harness.Parse(t, suggested(t, nil, node))
	trial.Default.Shadow = new(true)
	require.NoError(t, l.Set.Replace(trial))
	assert.Equal(t, 9, l.Offer(9, tenantlimit.Call{Tenant: "acme"}))
	for _, c := range []tenantlimit.Call{{Tenant: "spammer"}, {Tenant: "stopped"}, {Tenant: "acme", Plan: "unpaid"}} {
		assert.Zero(t, l.Offer(1, c), c.Tenant)
	}
}

func TestSuggestCoversUnitsKeysAndPeriods(t *testing.T) {
	const running = `
default:
  limit: 1000000
  window: 1h
  rules:
    - {name: tokens, unit: tokens, reserve: 50, per: key, key: user, limit: 1000000, window: 1h}
    - {name: yearly, limit: 5000, period: year}`
	use := func(l *harness.Limiter) {
		for i := range 12 {
			call := tenantlimit.Call{Tenant: "acme"}
			call.SetKey("user", fmt.Sprint(i%3))
			permit, err := l.Acquire(t.Context(), call)
			require.NoError(t, err)
			require.True(t, permit.Decision().Allowed)
			_, err = permit.Charge(t.Context(), "tokens", 200)
			require.NoError(t, err)
			permit.Release()
		}
	}
	l := harness.New(t, running)
	node := watch(t, l)
	use(l)
	file := suggested(t, nil, node)
	assert.Contains(t, file, "{name: tokens, per: key, key: user, unit: tokens, reserve: 50, limit: 1300, window: 1h}")
	assert.Contains(t, file, "{name: yearly, limit: 5000, period: year}")
	assert.Contains(t, file, "No node has watched for a whole year")
	use(harness.New(t, file))
}

func TestSuggestPointsOutWhatToLookAt(t *testing.T) {
	l := harness.New(t, `default: {limit: 400, window: 1h}`)
	node := watch(t, l)
	require.NoError(t, l.Set.SetTenant("coded", policy.Policy{Budget: policy.PerHour(300)}))
	for i := range 30 {
		l.Offer(10, tenantlimit.Call{Tenant: fmt.Sprint("good-", i)})
	}
	l.Offer(500, tenantlimit.Call{Tenant: "flood"})
	l.Offer(50, tenantlimit.Call{Tenant: "coded"})
	file := suggested(t, nil, node)
	assert.Contains(t, file, "- flood is far beyond the rest")
	assert.Contains(t, file, "- flood was cut off by its limit at main 400 per 1h")
	assert.Regexp(t, `hides the one from SetTenant.*\n  coded: `, file)
	assert.NotContains(t, file, "good-")
	assert.EqualValues(t, 15, limitOf(t, file, "new"))
}

func TestSuggestKeepsIDsAsText(t *testing.T) {
	l := harness.New(t, roomy)
	node := watch(t, l)
	for i := range 200 {
		l.Offer(1, tenantlimit.Call{Tenant: fmt.Sprint("good-", i)})
	}
	ids := []string{"a\ndefault: {unlimited: true}", "a #b", "yes", "null", "~", "1e3", "007", "<<", "- x", `"\`, "\x1b[2J\u0085\u2028\x00", "é😀", strings.Repeat("\x01", 500)}
	for _, id := range append(ids, "bad\xff\n", strings.Repeat("longer", 1000)) {
		l.Offer(20, tenantlimit.Call{Tenant: id})
	}
	code, file, stderr := runSuggest(t, nil, node)
	require.Zero(t, code, stderr)
	entries := harness.Parse(t, file).Tenants
	assert.Len(t, entries, len(ids))
	for _, id := range ids {
		assert.Equal(t, policy.PerHour(30), entries[id].Budget, "%.40q", id)
	}
	assert.Equal(t, escapeControls(file), file)
	assert.Contains(t, file, "needs an entry, but its id is not UTF-8")
	assert.Contains(t, file, "The peaks of node 1 are incomplete", "a node keeps no id that is very long")
}

func TestSuggestWritesNothingOnAnError(t *testing.T) {
	l, other := harness.New(t, roomy), harness.New(t, `default: {limit: 5, window: 1s}`)
	busy, idle := watch(t, l), watch(t, harness.New(t, roomy))
	l.Offer(1, tenantlimit.Call{Tenant: "acme"})
	fails := func(wantCode int, want string, args []string, nodes ...http.Handler) {
		code, stdout, stderr := runSuggest(t, args, nodes...)
		assert.Equal(t, wantCode, code, want)
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, want)
	}
	hangsUp := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	notAdmin := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") })
	fails(1, "node 2 of 2", nil, busy, hangsUp)
	fails(1, "not with peaks", nil, notAdmin)
	fails(1, "no usage was seen", nil, idle)
	fails(1, "different policies", nil, busy, watch(t, other))
	fails(2, "TENANTLIMIT_URL", nil)
	for _, headroom := range []string{"0.99", "-2", "NaN", "Inf", "lots", ""} {
		fails(2, "at least 1", []string{"--headroom", headroom}, busy)
	}
	suggested(t, []string{"--headroom", "1e300"}, busy, idle)
}
