package upgrade_test

import (
	"bufio"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
	"github.com/tenantlimit/tenantlimit/store"
)

// The anchor keeps the end of the year far off. It is the first of a month, so the zone decides which month lists the year.
const billingPolicy = `
default:
  limit: 1000000
  period: year
  anchor: %s
  rules:
    - {name: each-method, per: method, limit: 1000000, period: year}
tenants:
  east: {zone: Pacific/Auckland}
  west: {zone: America/Los_Angeles}
`

// startOldBilling returns a way to have the release admit a call, and a way to kill it.
func startOldBilling(t *testing.T, r *release, server *redistest.Server, policyPath string) (serve func(tenant string), kill func()) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), r.program("billing"), server.Addr, policyPath)
	cmd.Stderr = t.Output()
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	replies := bufio.NewScanner(out)
	serve = func(tenant string) {
		_, err := fmt.Fprintln(in, tenant)
		require.NoError(t, err)
		require.True(t, replies.Scan(), "the old node has stopped")
	}
	return serve, func() { require.NoError(t, cmd.Process.Kill()) }
}

// billsOf returns a month's totals by tenant, rule and part.
func billsOf(t *testing.T, limiter *tenantlimit.Limiter, month store.YearMonth) map[[3]string]int64 {
	t.Helper()
	billed := map[[3]string]int64{}
	for total, err := range limiter.MonthTotals(t.Context(), month.Year, month.Month) {
		require.NoError(t, err)
		billed[[3]string{total.Tenant, total.Rule, total.Part}] += total.Used
	}
	return billed
}

func TestARollingUpgradeBillsEveryCallOnce(t *testing.T) {
	eachRelease(t, func(t *testing.T, r *release) {
		if !r.hasQuotas() {
			t.Skip("the release has no quotas")
		}
		began := store.MonthOf(time.Now().UTC()).Add(-3)
		server, path := redistest.Start(t), filepath.Join(t.TempDir(), "policy.yaml")
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, billingPolicy, began.String()+"-01"), 0o600))
		startNew := func() *tenantlimit.Limiter {
			config, err := policyfile.Load(path)
			require.NoError(t, err)
			policies, err := policy.NewSet(config)
			require.NoError(t, err)
			limiter, err := tenantlimit.New(policies, tenantlimit.WithStore(newStore(t, server)))
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, limiter.Close()) })
			return limiter
		}

		// A bill is by tenant, rule and part.
		served := map[[3]string]int64{}
		load := func(serve func(tenant string)) {
			for i, tenant := range []string{"acme", "east", "west", "a b:{c}"} {
				for range 3 + i {
					serve(tenant)
					served[[3]string{tenant, "main", ""}]++
					served[[3]string{tenant, "each-method", "/a"}]++
				}
			}
		}
		// After a slow import, a list may lack an old node's latest calls for a few seconds. It must never have too many.
		expectBills := func(limiter *tenantlimit.Limiter) {
			t.Helper()
			var billed map[[3]string]int64
			defer func() { assert.Equal(t, served, billed) }() // This shows what is missing if Await gives up.
			redistest.Await(t, "every call is billed", func() bool {
				billed = billsOf(t, limiter, began.Add(11))
				for bill, calls := range billed {
					require.LessOrEqual(t, calls, served[bill], bill)
				}
				return maps.Equal(served, billed)
			})
		}

		serveOld, killOld := startOldBilling(t, r, server, path)
		load(serveOld)
		upgraded := startNew()
		expectBills(upgraded)

		for range 3 {
			load(func(tenant string) {
				_, release, err := upgraded.Admit(t.Context(), tenantlimit.Call{Tenant: tenant, Method: "/a"})
				require.NoError(t, err)
				release()
			})
			load(serveOld)
			expectBills(upgraded)
		}

		load(serveOld)
		killOld()
		expectBills(startNew())

		// The old keys expire in the end.
		oldKeys := server.Admin.Keys(t.Context(), "*:period").Val()
		server.Do(append([]string{"del"}, oldKeys...)...)
		expectBills(startNew())
	})
}
