package tenantlimit_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

func TestObserve(t *testing.T) {
	l := harness.New(t, oneAnHour)
	l.Observe(func(tenantlimit.Call, tenantlimit.Decision) { panic("boom") })
	var seen []string
	stop := l.Observe(func(c tenantlimit.Call, d tenantlimit.Decision) { seen = append(seen, c.Tenant+" "+d.Outcome.String()) })

	l.Offer(2, acme)
	l.Decide(call("acme", "/grpc.health.v1.Health/Check"))
	stop()
	stop()
	l.Decide(globex)
	assert.Equal(t, []string{"acme allowed", "acme denied"}, seen)
	assert.Equal(t, map[string]int64{"": 3}, l.Metric("ratelimit.callback.panics"))
}
