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
	"github.com/tenantlimit/tenantlimit/policy"
)

func (c *console) take(n int, quota string, perHour int64) {
	for range n {
		_, err := c.Take(c.t.Context(), "ann", 1, tenantlimit.Quota{Name: quota, Budget: policy.PerHour(perHour)})
		require.NoError(c.t, err)
	}
}

func (c *console) health() adminapi.Health { return reply[adminapi.Health](c, 200, "GET /health", "") }

func TestAHandlersRefusalsShowByQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, limits))
		c.take(10, "mails", 10)
		assert.Contains(t, c.health().Verdict(), "Not throttling: none of 10 uses of quotas")

		c.Offer(100, tenantlimit.Call{Tenant: "free"})
		c.take(90, "mails", 10)
		c.take(3, "<i>\n", 1)
		assert.Equal(t, "Throttling: 92 of 103 uses of quotas were refused in the last minute.", c.health().Verdict())
		assert.Contains(t, c.do("GET /health", "").Body.String(),
			`"quotas":{"recent":{"calls":103,"refused":92,"shadow_denied":0,"failed_open":0},"refusing":[{"name":"mails","refused":90},`)
		page := c.do("GET /", "").Body.String()
		assert.Regexp(t, `(?s)class="warn">Throttling.*<bdi>mails</bdi>.*>90<.*&lt;i&gt;\\n.*>2<`, page)

		c.Offer(4, acme)
		assert.Contains(t, c.health().Verdict(), "1 of 104 calls were refused in the last minute, and so were 92 of 103")

		time.Sleep(71 * time.Second)
		assert.Zero(t, c.health().Quotas)
	})
}

func TestQuotaNamesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, limits))
		for i := range 250 {
			c.take(2, fmt.Sprint("quota-", i), 1)
		}
		quotas := c.health().Quotas
		assert.Len(t, quotas.Refusing, 100)
		assert.EqualValues(t, 150, quotas.OtherRefused)
		assert.EqualValues(t, 250, quotas.Recent.Refused)

		time.Sleep(71 * time.Second)
		c.take(2, "late", 1)
		assert.Equal(t, []adminapi.Quota{{Name: "late", Refused: 1}}, c.health().Quotas.Refusing, "idle names make way")
	})
}
