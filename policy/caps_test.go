package policy_test

import (
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

var exportCall = tenantlimit.Call{Tenant: "acme", Method: "/a.B/Export"}

// forAcme completes o, for an hour unless it has an end.
func forAcme(o policy.Override) policy.Override {
	o.Tenant, o.Reason = "acme", "backfill"
	if o.Until.IsZero() {
		o.Until = time.Now().Add(time.Hour)
	}
	return o
}

// startExports starts up to n calls. It returns how many were admitted, and what ends them.
func startExports(t *testing.T, l *harness.Limiter, n int) (admitted int, end func()) {
	var releases []func()
	for range n {
		d, release, err := l.Admit(t.Context(), exportCall)
		require.NoError(t, err)
		if d.Allowed {
			releases = append(releases, release)
		}
	}
	return len(releases), func() {
		for _, release := range releases {
			release()
		}
	}
}

// exportsAtOnce returns how many of 20 calls can be in flight together.
func exportsAtOnce(t *testing.T, l *harness.Limiter) int {
	admitted, end := startExports(t, l, 20)
	end()
	return admitted
}

func TestACapOnTopOfEachPolicy(t *testing.T) {
	const (
		plain      = `default: {limit: 100, window: 1h}`
		standalone = `default: {limit: 100, window: 1h, concurrency: 3, rules: [{name: exports, methods: /a.B/Export, standalone: true, `
	)
	type overrides = []policy.Override
	four := policy.Override{Concurrency: 4}
	for name, c := range map[string]struct {
		yaml      string
		overrides overrides
		want      int
	}{
		"no cap":                 {plain, overrides{four}, 4},
		"unlimited":              {`{default: {limit: 1, window: 1h}, tenants: {acme: {unlimited: true}}}`, overrides{four}, 4},
		"shadow":                 {`default: {limit: 1, window: 1h, shadow: true}`, overrides{four}, 4},
		"a lower cap":            {`default: {limit: 100, window: 1h, concurrency: 2}`, overrides{four}, 4},
		"a lower limit":          {plain, overrides{four, {Budget: policy.PerHour(3)}}, 3},
		"a block":                {plain, overrides{four, {Budget: policy.PerHour(0)}}, 0},
		"a lifted limit":         {`default: {limit: 1, window: 1h}`, overrides{four, {Budget: policy.Unlimited()}}, 4},
		"this node's first":      {plain, overrides{four, {Concurrency: 7, ThisNode: true}}, 7},
		"this node's budget":     {plain, overrides{{Budget: policy.PerHour(0)}, {Budget: policy.PerHour(9), ThisNode: true}}, 9},
		"covers standalone":      {standalone + `concurrency: 10}]}`, overrides{{Concurrency: 2}}, 2},
		"a raise leaves it out":  {standalone + `concurrency: 10}]}`, overrides{four}, 10},
		"a rule":                 {standalone + `concurrency: 10}]}`, overrides{{Rule: "exports", Concurrency: 6}}, 6},
		"a rule and its limit":   {standalone + `limit: 1, window: 1h}]}`, overrides{{Rule: "exports", Concurrency: 2}, {Rule: "exports", Budget: policy.PerHour(9)}}, 2},
		"a new one lifts no cap": {standalone + `limit: 50, window: 1h}]}`, overrides{{Rule: "exports", Concurrency: 6}}, 3},
		"a rule under a block":   {standalone + `concurrency: 10}]}`, overrides{{Rule: "exports", Concurrency: 6}, {Budget: policy.PerHour(0)}}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			for range 2 {
				l := harness.New(t, c.yaml)
				for _, o := range c.overrides {
					require.NoError(t, l.Set.SetOverride(forAcme(o)))
				}
				assert.Equal(t, c.want, exportsAtOnce(t, l))
				slices.Reverse(c.overrides)
			}
		})
	}
}

func TestACapLeavesBudgetsToThePolicy(t *testing.T) {
	l := harness.New(t, `default: {limit: 10, window: 1h}`)
	require.NoError(t, l.Set.SetOverride(forAcme(policy.Override{Concurrency: 4})))
	assert.Equal(t, 10, l.Offer(50, exportCall))
	l.Replace(`default: {limit: 30, window: 1h}`)
	assert.Equal(t, 4, exportsAtOnce(t, l))
	assert.Equal(t, 16, l.Offer(50, exportCall))
}

func TestCallsInFlightCountIfTheyBeganUnderACap(t *testing.T) {
	for concurrency, want := range map[string]int{"50": 1, "unlimited": 4} {
		l := harness.New(t, `default: {limit: 100, window: 1h, concurrency: `+concurrency+`}`)
		_, end := startExports(t, l, 3)
		require.NoError(t, l.Set.SetOverride(forAcme(policy.Override{Concurrency: 4})))
		assert.Equal(t, want, exportsAtOnce(t, l))
		end()
		assert.Equal(t, 4, exportsAtOnce(t, l))
	}
}

func TestThisNodesOverrideOutlastsAReplacementAndEndsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := harness.New(t, `default: {limit: 100, window: 1h}`)
		require.NoError(t, l.Set.SetOverride(forAcme(policy.Override{Concurrency: 1, ThisNode: true, Until: time.Now().Add(time.Minute)})))
		require.NoError(t, l.Set.ReplaceOverrides([]policy.Override{forAcme(policy.Override{Concurrency: 4})}))
		assert.Equal(t, 1, exportsAtOnce(t, l))
		time.Sleep(time.Minute + time.Second)
		assert.Equal(t, 4, exportsAtOnce(t, l))
		time.Sleep(time.Hour)
		assert.Equal(t, 20, exportsAtOnce(t, l))
	})
}

func TestTheFileStoreKeepsCaps(t *testing.T) {
	path := filepath.Join(t.TempDir(), "usage")
	start := func() (l *harness.Limiter, stop func()) {
		file, err := filestore.Open(path)
		require.NoError(t, err)
		l = harness.New(t, `default: {limit: 100, window: 1h}`, tenantlimit.WithStore(file))
		return l, func() {
			require.NoError(t, l.Close())
			require.NoError(t, file.Close())
		}
	}
	before, stop := start()
	for _, o := range []policy.Override{{Concurrency: 4}, {Concurrency: 2, ThisNode: true}, {Budget: policy.PerHour(50)}} {
		require.NoError(t, before.Set.SetOverride(forAcme(o)))
	}
	stop()

	after, stop := start()
	defer stop()
	assert.True(t, slices.EqualFunc(before.Set.Overrides(), after.Set.Overrides(), policy.Override.Equal), after.Set.Overrides())
	assert.Equal(t, 2, exportsAtOnce(t, after))
	assert.True(t, after.Set.ClearOverride("acme", "ops"))
	assert.Empty(t, after.Set.Overrides())
}
