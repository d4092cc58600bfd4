package admin_test

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
)

func TestSetAndClearCostTheSameAmongManyOverrides(t *testing.T) {
	allocatedBytes := func(others int) uint64 {
		c := open(t, harness.New(t, limits))
		for i := range others {
			o := policy.Override{Tenant: strconv.Itoa(i), Budget: policy.PerHour(1), Reason: "a ticket", Until: time.Now().Add(time.Hour)}
			require.NoError(t, c.Set.SetOverride(o))
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range 20 {
			reply[adminapi.Change](c, 200, "PUT /override?tenant=acme", raise)
			reply[adminapi.Change](c, 200, "DELETE /override?tenant=acme", "")
		}
		runtime.ReadMemStats(&after)
		return after.TotalAlloc - before.TotalAlloc
	}
	few, many := allocatedBytes(300), allocatedBytes(3000)
	t.Log(few, "bytes among 300, and", many, "among 3,000")
	assert.Less(t, many, 3*few)
}
