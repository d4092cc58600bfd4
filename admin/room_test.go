package admin_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/store"
)

const (
	periodLimits = `
default:
  limit: 100
  window: 1h
  rules:
    - {name: monthly, limit: 5, period: month}
plans:
  split:
    rules:
      - {name: each-user, per: key, key: user, limit: 2, period: day}
      - {name: each-method, per: method, limit: 2, period: day}
      - {name: each-address, per: address, limit: 2, period: day}`
	topUp        = `{"units": 3, "reason": "top-up"}`
	grantMonthly = "POST /grant?tenant=acme&rule=monthly"
)

func newMemory(t *testing.T) *store.Memory {
	memory, err := store.NewMemory()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, memory.Close()) })
	return memory
}

// inMemory chooses a store, which totals need.
func inMemory(t *testing.T) tenantlimit.Option { return tenantlimit.WithStore(newMemory(t)) }

// The field names are what scripts depend on.
func TestAGrantAddsRoomAndIsLoggedAndShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, periodLimits))
		c.Offer(9, acme)
		assert.Equal(t, http.StatusForbidden, c.do(grantMonthly, topUp, "Authorization", "Bearer "+reader).Code)
		reply[adminapi.Change](c, 200, grantMonthly, topUp)
		assert.JSONEq(t, `{
			"tenant": "acme", "changed": true, "scope": "node", "rule": "monthly", "granted": 3,
			"budget": {"rule": "monthly", "source": "default", "limit": 11, "window": "31d", "period": "month", "per": "tenant", "usage": {
				"used": 5, "remaining": 6, "retry_after_ms": 0, "reset_after_ms": 2678400000,
				"current": {"start": "2000-01-01T00:00:00Z", "end": "2000-02-01T00:00:00Z", "used": 5, "reserved": 0, "granted": 6}}}
		}`, c.do(grantMonthly, topUp).Body.String())

		assert.Equal(t, 6, c.Offer(9, acme))
		assert.Len(t, c.Log.Lines(`units granted" tenant=acme rule=monthly units=3 by=ops reason=top-up`), 2)
		assert.Regexp(t, `11 per month.*6 granted for this period`, c.do("GET /?tenant=acme", "").Body.String())
	})
}

func TestAGrantGoesToOnePartOfASplitRule(t *testing.T) {
	c := open(t, harness.New(t, periodLimits))
	for rule, part := range map[string]string{
		"each-user": "key=user=private", "each-method": "method=/a.B/private", "each-address": "address=192.0.2.1",
	} {
		const who = "?tenant=acme&plan=split&"
		assert.EqualValues(t, 5, reply[adminapi.Change](c, 200, "POST /grant"+who+part+"&rule="+rule, topUp).Budget.Limit, rule)
		other := reply[adminapi.Tenant](c, 200, "GET /tenant"+who+part+"0", "")
		assert.EqualValues(t, 2, other.Budget(rule).Limit, rule)
	}
	assert.Empty(t, c.Log.Lines("user=private"))
}

func TestAGrantWarnsIfItMayNotHelp(t *testing.T) {
	c := open(t, harness.New(t, periodLimits))
	assert.Contains(t, reply[adminapi.Change](c, 200, "POST /grant?tenant=acne&rule=monthly", topUp).Warning, "check the id")

	c.Offer(5, acme)
	reply[adminapi.Change](c, 200, "PUT /override?tenant=acme&rule=monthly", `{"limit": 1, "for": "1h", "reason": "clamp"}`)
	assert.Equal(t, "That budget still has no room.", reply[adminapi.Change](c, 200, grantMonthly, topUp).Warning)
}

// A muteStore makes a grant, and loses the reply.
type muteStore struct{ *store.Memory }

func (s muteStore) Grant(ctx context.Context, group string, c store.Counter) error {
	if err := s.Memory.Grant(ctx, group, c); err != nil {
		return err
	}
	return assert.AnError
}

func TestAnUnconfirmedGrantIsLogged(t *testing.T) {
	c := open(t, harness.New(t, periodLimits, tenantlimit.WithStore(muteStore{newMemory(t)})))
	assert.Contains(t, reply[adminapi.Failure](c, 503, grantMonthly, topUp).Message, "before you repeat it")
	assert.Len(t, c.Log.Lines(`grant not confirmed" tenant=acme rule=monthly units=3 by=ops`), 1)
}

func TestResettingOneRuleLeavesTheOthersAndTheBill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := open(t, harness.New(t, periodLimits, inMemory(t)))
		used := func() []string {
			budgets := reply[adminapi.Tenant](c, 200, "GET /tenant?tenant=acme", "").Budgets
			return []string{budgets[0].Used(), budgets[1].Used()}
		}
		c.Offer(4, acme)
		reply[adminapi.Change](c, 200, "POST /reset?tenant=acme&rule=monthly", "")
		assert.Equal(t, []string{"4", "0"}, used())
		c.Offer(2, acme)
		reply[adminapi.Change](c, 200, "POST /reset?tenant=acme&rule=main", "")
		assert.Equal(t, []string{"0", "2"}, used())

		assert.Len(t, c.Log.Lines("tenant=acme rule=monthly by=ops"), 1)
		assert.Contains(t, c.do("GET /totals?month=2000-01", "").Body.String(), `"used":6,`)
	})
}

func TestMistakesInGrantsResetsAndMonths(t *testing.T) {
	c := open(t, harness.New(t, periodLimits, inMemory(t)))
	c.Offer(5, acme)
	for _, mistake := range []struct{ request, body, field, cause string }{
		{grantMonthly, `{"reason": "x"}`, "units", "from 1 to"},
		{grantMonthly, `{"units": -1, "reason": "x"}`, "units", "from 1 to"},
		{grantMonthly, `{"units": 1000000000001, "reason": "x"}`, "units", "from 1 to"},
		{grantMonthly, `{"units": 1.5, "reason": "x"}`, "units", "whole number"},
		{grantMonthly, `{"units": 1, "reason": " "}`, "reason", "is missing"},
		{grantMonthly, `{"units": 1, "reason": "` + strings.Repeat("x", 1001) + `"}`, "reason", "1,000 bytes"},
		{grantMonthly, `{"units": 1, "reason": "x", "for": "1h"}`, "for", "use units and reason"},
		{grantMonthly, ``, "body", "JSON"},
		{grantMonthly + "&plan=gold", topUp, "plan", `"gold"`},
		{grantMonthly + "&plan=split&key=user=ann", topUp, "key", "no budget for each user"},
		{"POST /grant?tenant=acme&rule=montly", topUp, "rule", `no rule "montly": use main or monthly`},
		{"POST /grant?tenant=acme&rule=", topUp, "rule", "is empty"},
		{"POST /grant?tenant=acme", topUp, "rule", "period"},
		{"POST /grant?tenant=acme&plan=split&rule=each-user", topUp, "rule", "key"},
		{"POST /grant?rule=monthly", topUp, "tenant", "is missing"},
		{"POST /reset?tenant=acme&rule=montly", "", "rule", `no rule "montly"`},
		{"POST /reset?tenant=acme&rule=", "", "rule", "is empty"},
		{"POST /reset?tenant=acme&plan=split&rule=monthly&key=user=ann", "", "key", "no budget for each user"},
		{"GET /totals?month=", "", "month", "such as 2027-01"},
		{"GET /totals?month=2027-13", "", "month", "such as 2027-01"},
		{"GET /totals?month=2027-01-01", "", "month", "such as 2027-01"},
		{"GET /totals?month=2027-01&last=true", "", "month", "with last"},
		{"GET /totals?month=1999-01", "", "month", "too old"},
	} {
		failure := reply[adminapi.Failure](c, 400, mistake.request, mistake.body)
		assert.Equal(t, mistake.field, failure.Field, mistake.request)
		assert.Contains(t, failure.Message, mistake.cause, mistake.request)
	}
	assert.Zero(t, c.Offer(1, acme), "no mistake gave room")
}
