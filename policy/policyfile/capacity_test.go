package policyfile_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

// inCapacity starts at line 3.
func inCapacity(lines ...string) string {
	return base + "capacity:\n  " + strings.Join(lines, "\n  ") + "\n"
}

// inPools has a sound pool at line 4, and then the others.
func inPools(others ...string) string {
	lines := []string{"pools:", "- {name: db, methods: /a.DB/*, concurrency: 1}"}
	for _, pool := range others {
		lines = append(lines, "- "+pool)
	}
	return inCapacity(lines...)
}

func manyPools(n int) (pools []string) {
	for i := range n {
		pools = append(pools, fmt.Sprintf("{name: p%d, methods: /v%d/*, concurrency: 1}", i, i))
	}
	return pools
}

func TestEveryKeyOfAPool(t *testing.T) {
	c := harness.Parse(t, inPools("{name: b, methods: [/a.B/*, /v1/*], concurrency: auto, max: 9, wait: 1s, streams: /a.B/C, except: [], shadow: false}"))
	assert.Equal(t, []policy.Pool{
		{Name: "db", Methods: []string{"/a.DB/*"}, Concurrency: 1},
		{
			Name: "b", Methods: []string{"/a.B/*", "/v1/*"}, Concurrency: policy.Auto, Max: 9, Wait: new(time.Second),
			Streams: []string{"/a.B/C"}, Except: []string{}, Shadow: new(false),
		},
	}, c.Capacity.Pools)
	assert.Len(t, harness.Parse(t, inPools(manyPools(99)...)).Capacity.Pools, 100)
}

func TestAPoolOfExemptMethodsGetsAWarning(t *testing.T) {
	path := filepath.Join(t.TempDir(), "limits.yaml")
	write(t, path, inPools()+"exempt: /a.DB/*")
	_, warnings, err := policyfile.Check(path)
	require.NoError(t, err)
	require.Len(t, warnings, 1)
	assert.Regexp(t, `:4: .*"/a.DB/\*" is exempt, so it takes no place in the pool`, warnings[0])
}

func TestEveryKeyOfACapacity(t *testing.T) {
	c := harness.Parse(t, inCapacity("concurrency: auto", "max: 1_000_000", "wait: 0s", "streams: /a.B/*", "except: [/a.B/C]", "shadow: true"))
	assert.Equal(t, policy.Capacity{
		Concurrency: policy.Auto, Max: 1_000_000, Wait: new(time.Duration(0)),
		Streams: []string{"/a.B/*"}, Except: []string{"/a.B/C"}, Shadow: true,
	}, c.Capacity)
	assert.EqualValues(t, 1000, harness.Parse(t, inTenant("weight: 1000")).Tenants["acme"].Weight)
}

func TestABadCapacityOrWeightNamesItsLineAndChangesNothing(t *testing.T) {
	for _, c := range []struct{ yaml, want string }{
		{inCapacity("concurrency: 0"), ":3: concurrency: must be at least 1"},
		{inCapacity("concurrency: -1"), ":3: concurrency: must be at least 1"},
		{inCapacity("concurrency: 1000001"), ":3: capacity.concurrency: 1000001 is out of range"},
		{inCapacity("concurrency: 1.5"), ":3: concurrency: "},
		{inCapacity("concurrency: automatic"), `:3: concurrency: "automatic" must be a number or auto`},
		{inCapacity("wait: 1s"), "capacity.concurrency: is missing"},
		{inCapacity("concurrency: 4", "max: 9"), ":4: capacity.max: is only for a concurrency of auto"},
		{inCapacity("concurrency: auto", "max: 0"), ":4: max: must be at least 1"},
		{inCapacity("concurrency: auto", "max: 1000001"), ":4: capacity.max: 1000001 is out of range"},
		{inCapacity("concurrency: 4", "wait: -1s"), ":4: capacity.wait: -1s is out of range"},
		{inCapacity("concurrency: 4", "wait: 2m"), ":4: capacity.wait: 2m is out of range"},
		{inCapacity("concurrency: 4", "streams:", "- /a.B/C", "- Export"), `:6: capacity.streams.1: "Export" is not a method pattern`},
		{inCapacity("concurrency: 4", "except: [/a.B/Get*]"), `:4: capacity.except.0: "/a.B/Get*" is not a method pattern`},
		{inCapacity("concurrency: 4", "queue: 9"), ":4: "},
		{inPools("{methods: /a.B/*, concurrency: 1}"), ":5: capacity.pools.1.name: is missing"},
		{inPools("{name: , methods: /a.B/*, concurrency: 1}"), ":5: name: has no value"},
		{inPools("{name: a b, methods: /a.B/*, concurrency: 1}"), `:5: capacity.pools.1.name: "a b" is not a pool name`},
		{inPools("{name: db, methods: /a.B/*, concurrency: 1}"), `:5: capacity.pools.1.name: "db" is repeated`},
		{inPools("{name: b, concurrency: 1}"), ":5: capacity.pools.1.methods: is missing"},
		{inPools("{name: b, methods: [], concurrency: 1}"), ":5: capacity.pools.1.methods: is missing"},
		{inPools("name: b\n    concurrency: 1\n    methods:\n    - /a.B/*\n    - /a.DB/*"), `:9: capacity.pools.1.methods.1: "/a.DB/*" is also in the pool "db"`},
		{inPools("{name: b, methods: /a.B/Get*, concurrency: 1}"), `:5: capacity.pools.1.methods.0: "/a.B/Get*" is not a method pattern`},
		{inPools("{name: b, methods: /a.B/*}"), ":5: capacity.pools.1.concurrency: is missing"},
		{inPools("{name: b, methods: /a.B/*, concurrency: 0}"), ":5: concurrency: must be at least 1"},
		{inPools("{name: b, methods: /a.B/*, concurrency: 1000001}"), ":5: capacity.pools.1.concurrency: 1000001 is out of range"},
		{inPools("{name: b, methods: /a.B/*, concurrency: 1, max: 2}"), ":5: capacity.pools.1.max: is only for a concurrency of auto"},
		{inPools("{name: b, methods: /a.B/*, concurrency: 1, wait: 2m}"), ":5: capacity.pools.1.wait: 2m is out of range"},
		{inPools("{name: b, methods: /a.B/*, concurrency: 1, except: Poll}"), `:5: capacity.pools.1.except.0: "Poll" is not a method pattern`},
		{inPools("{name: b, methods: /a.B/*, concurency: 1}"), ":5: concurency: unknown key"},
		{inPools("partner"), ":5: pools: must be a mapping"},
		{inPools(manyPools(100)...), ":104: capacity.pools.100: is one too many"},
		{inPools() + "  max: 9", ":5: capacity.max: is only for a concurrency of auto"},
		{inCapacity("pools: {db: {concurrency: 1}}"), ":3: pools: must be a list"},
		{inCapacity("concurrency: 0", "pools: [{name: a, methods: /a.B/*}, {name: b, methods: /a.C/*}]"), ":3: concurrency: must be at least 1"},
		{inTenant("weight: 0"), ":4: weight: must be at least 1"},
		{inTenant("weight: -1"), ":4: weight: must be at least 1"},
		{inTenant("weight: 1001"), ":4: tenants.acme.weight: 1001 is out of range"},
	} {
		found := mistakes(t, c.yaml)
		assert.Len(t, found, 1, c.yaml)
		assert.Regexp(t, `^f:\d+: `, found[0])
		assert.Contains(t, found[0], c.want)

		synctest.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "limits.yaml")
			write(t, path, inCapacity("concurrency: 8"))
			w := watch(t, path)
			write(t, path, c.yaml)
			time.Sleep(time.Second)
			require.Error(t, w.set.Health().Err)
			assert.Equal(t, 8, w.limiter.CapacityStatus().Places)

			write(t, path, inCapacity("concurrency: 9"))
			time.Sleep(time.Second)
			assert.Equal(t, 9, w.limiter.CapacityStatus().Places)
		})
	}
}
