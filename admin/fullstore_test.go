package admin_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
)

func TestTenantsThatAFullStoreHasNoRoomForAreNotKeptForEver(t *testing.T) {
	slow.Sequential(t)
	synctest.Test(t, func(t *testing.T) {
		small, err := store.NewMemory(store.WithMaxKeys(10))
		require.NoError(t, err)
		defer small.Close()
		c := open(t, harness.New(t, limits, tenantlimit.WithStore(small)))

		const keptIdle = 100_000
		for i := range keptIdle + 1000 {
			_, release, _ := c.Admit(t.Context(), tenantlimit.Call{Tenant: fmt.Sprint(i)})
			release()
		}
		time.Sleep(time.Hour)

		peaks := reply[adminapi.NodePeaks](c, 200, "GET /peaks", "")
		assert.False(t, peaks.Complete)
		assert.LessOrEqual(t, len(peaks.Tenants), keptIdle+1, "the one more has an entry in the policy")
	})
}
