package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy/redisoverrides"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func startNode(t *testing.T, server *redistest.Server) (shell, *harness.Limiter) {
	counters, err := redisstore.New(server.Client(), redisstore.WithTimeout(10*time.Second))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, counters.Close()) })
	l := harness.New(t, `
default:
  limit: 100
  window: 1h
  rules:
    - {name: yearly, limit: 6, period: year}
    - {name: each-user, per: key, key: user, limit: 50, period: year}
    - {name: exports, methods: /a.B/Export, concurrency: 2, fleet: true}`, tenantlimit.WithStore(counters))
	overrides, err := redisoverrides.New(server.Client(), l.Set, redisoverrides.WithLogger(l.Log.Logger()))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, overrides.Close()) })
	return serve(t, l, admin.WithSharedOverrides(overrides)), l
}

func TestTwoNodesShareRulesOverridesAndTotals(t *testing.T) {
	server := redistest.Start(t)
	shA, a := startNode(t, server)
	shB, b := startNode(t, server)
	await := func(l *harness.Limiter, overrides int) {
		redistest.Await(t, "the other node has the change", func() bool { return len(l.Set.Overrides()) == overrides })
	}
	call := tenantlimit.Call{Tenant: "007"}
	call.SetKey("user", "private")
	require.Equal(t, 6, a.Offer(4, call)+b.Offer(4, call))

	assert.Regexp(t, `^007: limit 9 on rule yearly until .* \[whole fleet\]\n$`, shA.run(0, "set", "007", "--rule=yearly", "--limit=9", "--for=1h", "--reason=top-up"))
	shA.run(0, "set", "007", "--rule=each-user", "--key=user=private", "--block", "--for=1h", "--reason=abuse")
	await(b, 2)
	assert.Zero(t, b.Offer(1, call))

	listed := regexp.MustCompile(`user:\w+`).FindString(shB.run(0, "overrides"))
	assert.Contains(t, shB.run(0, "get", "007"), "blocked on rule each-user "+listed)
	assert.Contains(t, shB.run(0, "clear", "007", "--rule=each-user", "--key", listed), "override cleared")
	await(a, 1)
	assert.Equal(t, 3, a.Offer(2, call)+b.Offer(2, call))

	shA.run(0, "set", "007", "--rule=yearly", "--limit=5", "--for=1h", "--reason=clamp")
	usage := shA.run(0, "get", "007")
	assert.Regexp(t, `yearly +5 per year +override +9 +\S+ +overdraft 4, \d+-01-01 00:00:00 UTC to `, usage)
	assert.Regexp(t, `exports +2 in flight .*across the fleet`, usage)
	assert.Regexp(t, `(?s)\[whole fleet\].*yearly +11 per year +9 `, shA.run(0, "grant", "007", "--rule=yearly", "--units=6", "--reason=top-up"))
	assert.Regexp(t, `yearly +11 per year +override +9 +6 granted`, shA.run(0, "get", "007"))
	shB.run(0, "reset", "007", "--rule=each-user", "--key=user=private")

	thisYear := fmt.Sprintf("--month=%d-12", time.Now().UTC().Year())
	want := [][]string{{"'007", "each-user", listed, "9", "0", "fleet"}, {"'007", "yearly", "", "9", "0", "fleet"}}
	for _, sh := range []shell{shA, shB} {
		for _, args := range [][]string{nil, {thisYear}} {
			redistest.Await(t, "both nodes have reported", func() bool {
				var got [][]string
				for _, row := range sh.rows(args...) {
					got = append(got, append(row[:3], row[5:8]...))
				}
				return assert.ObjectsAreEqual(want, got)
			})
		}
	}
	assert.Contains(t, shB.run(0, "totals", "--key-values"), "user=private")

	// The nodes may be able to send their usage again. If not, the export must fail.
	server.Do("flushall")
	code, stdout, stderr := shA.totals(thisYear)
	assert.NotContains(t, stderr, "private")
	if code == 0 {
		assert.Equal(t, 2, strings.Count(stdout, ",9,0,fleet,"), stdout)
	} else {
		assert.Empty(t, stdout)
		assert.Contains(t, stderr, "--allow-incomplete")
	}
}
