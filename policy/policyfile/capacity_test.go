package policyfile_test

import (
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

// inCapacity starts at line 3.
func inCapacity(lines ...string) string {
	return base + "capacity:\n  " + strings.Join(lines, "\n  ") + "\n"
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
		{inCapacity("concurrency: automatic"), ":3: concurrency: "},
		{inCapacity("wait: 1s"), "capacity.concurrency: is missing"},
		{inCapacity("concurrency: 4", "max: 9"), ":4: capacity.max: is only for a concurrency of auto"},
		{inCapacity("concurrency: auto", "max: 0"), ":4: max: must be at least 1"},
		{inCapacity("concurrency: auto", "max: 1000001"), ":4: capacity.max: 1000001 is out of range"},
		{inCapacity("concurrency: 4", "wait: -1s"), ":4: capacity.wait: -1s is out of range"},
		{inCapacity("concurrency: 4", "wait: 2m"), ":4: capacity.wait: 2m is out of range"},
		{inCapacity("concurrency: 4", "streams:", "- /a.B/C", "- Export"), `:6: capacity.streams.1: "Export" is not a method pattern`},
		{inCapacity("concurrency: 4", "except: [/a.B/Get*]"), `:4: capacity.except.0: "/a.B/Get*" is not a method pattern`},
		{inCapacity("concurrency: 4", "queue: 9"), ":4: "},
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
