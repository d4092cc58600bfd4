package billingtest

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

func TestAYearOfInvoicesOnTheFileStore(t *testing.T) {
	slow.Sequential(t)
	startingAt(t, date(time.January, 1), func(t *testing.T) {
		b := newBusiness(t)
		n := onFile(t, b.policy(), planFromRequest)
		b.run(60*time.Hour, func(at time.Time) *harness.Limiter {
			n.deployAt(at)
			return n.Limiter
		})
	})
}

func TestAYearOfInvoicesInMemory(t *testing.T) {
	slow.Sequential(t)
	var clock atomic.Int64
	clock.Store(date(time.January, 1).UnixNano())
	memory := newMemory(t, store.WithClock(func() time.Time { return time.Unix(0, clock.Load()) }))
	b := newBusiness(t)
	l := harness.New(t, b.policy(), planFromRequest, tenantlimit.WithStore(memory))
	b.run(4*time.Hour, func(at time.Time) *harness.Limiter {
		clock.Store(at.UnixNano())
		return l
	})
}

const plans = `
default: {limit: 1000000, window: 1s, rules: [{name: tokens, unit: tokens, reserve: 400, limit: 5000, period: month}]}
plans:
  starter: {}
  pro: {rules: [{name: tokens, limit: 50000}]}
  overage: {shadow: true}
  enterprise: {unlimited: true}
  free: {rules: [{name: tokens, limit: 600, period: day}]}
`

var planNames = []string{"starter", "pro", "overage", "enterprise", "free"}

var planFromRequest = tenantlimit.WithCallFunc(func(_ context.Context, req any, c *tenantlimit.Call) {
	c.Plan = req.(*http.Request).FormValue("plan")
})

type customer struct {
	name, plan string
	zone       *time.Location
	anchorDay  int
}

// monthBegins returns when the customer's period begins in a calendar month.
func (c *customer) monthBegins(year int, month time.Month) time.Time {
	lastDay := time.Date(year, month+1, 0, 0, 0, 0, 0, time.UTC).Day()
	return time.Date(year, month, min(c.anchorDay, lastDay), 0, 0, 0, 0, c.zone)
}

// invoiceAt returns the invoice that the customer's usage at some time belongs on. It shares no code with the library.
func (c *customer) invoiceAt(at time.Time) invoice {
	year, month, day := at.In(c.zone).Date()
	period := policy.Day
	start := time.Date(year, month, day, 0, 0, 0, 0, c.zone)
	end := start.AddDate(0, 0, 1)
	if c.plan != "free" {
		if at.Before(c.monthBegins(year, month)) {
			month--
		}
		period, start, end = policy.Month, c.monthBegins(year, month), c.monthBegins(year, month+1)
	}
	return invoice{c.name, period, start.UTC(), end.UTC(), end.AddDate(0, 0, -1).Format("2006-01")}
}

type invoice struct {
	tenant     string
	period     policy.Period
	start, end time.Time
	export     string // the month whose export has it
}

// A business sells tokens, and notes in a plain list what it serves.
type business struct {
	t         *testing.T
	random    *rand.Rand
	customers []*customer

	owed, invoiced map[invoice]int64
	statuses       map[int]int
}

func newBusiness(t *testing.T) *business {
	b := &business{t: t, random: rand.New(rand.NewPCG(1, 0)), owed: map[invoice]int64{}, invoiced: map[invoice]int64{}, statuses: map[int]int{}}
	for _, name := range []string{"UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata", "Pacific/Kiritimati", "Pacific/Pago_Pago"} {
		zone, err := time.LoadLocation(name)
		require.NoError(t, err)
		for _, day := range []int{1, 15, 31} {
			b.customers = append(b.customers, &customer{fmt.Sprint("customer-", len(b.customers)), "starter", zone, day})
		}
	}
	return b
}

func (b *business) policy() string {
	var yaml strings.Builder
	yaml.WriteString(plans + "tenants:\n")
	for _, c := range b.customers {
		fmt.Fprintf(&yaml, "  %s: {zone: %s, anchor: 2025-01-%02d}\n", c.name, c.zone, c.anchorDay)
	}
	return yaml.String()
}

type event struct {
	at time.Time
	do func(l *harness.Limiter, at time.Time)
}

// run trades through 2027, with pauses of up to longestPause. advance moves the clock, and returns the limiter that is then running.
func (b *business) run(longestPause time.Duration, advance func(time.Time) *harness.Limiter) {
	const exportTime = 4*time.Hour + 30*time.Minute
	var events []event
	for at := date(time.January, 1); at.Year() == 2027; at = at.Add(time.Duration(b.random.Int64N(int64(longestPause)))) {
		events = append(events, event{at, b.trade})
	}
	for month := time.February; month <= time.December; month++ {
		boundary := b.customers[b.random.IntN(len(b.customers))].monthBegins(2027, month)
		events = append(events, event{boundary.Add(-time.Nanosecond), b.trade}, event{boundary, b.trade})
	}
	// The periods that the year ends in are in the exports of January 2028.
	for month := time.January; month <= time.February+12; month++ {
		events = append(events, event{date(month, 1).Add(exportTime), b.preview}, event{date(month, 2).Add(exportTime), b.invoice})
	}
	slices.SortStableFunc(events, func(x, y event) int { return x.at.Compare(y.at) })
	for _, e := range events {
		e.do(advance(e.at), e.at)
	}

	for in, tokens := range b.owed {
		require.Equal(b.t, tokens, b.invoiced[in], "%+v", in)
	}
	assert.Len(b.t, b.invoiced, len(b.owed))
	for _, status := range []int{http.StatusOK, http.StatusNotFound, http.StatusTooManyRequests} {
		assert.Greater(b.t, b.statuses[status], 100, "replies with status %d", status)
	}
	b.t.Logf("%d invoices are right, after %d events and these replies: %v", len(b.invoiced), len(events), b.statuses)
}

// trade has each customer make a request, now and then after a change to its account.
func (b *business) trade(l *harness.Limiter, at time.Time) {
	mux := http.NewServeMux()
	mux.HandleFunc("/complete", func(_ http.ResponseWriter, r *http.Request) {
		tokens, err := strconv.ParseInt(r.FormValue("tokens"), 10, 64)
		assert.NoError(b.t, err)
		_, err = tenantlimit.Charge(r.Context(), "tokens", tokens)
		assert.NoError(b.t, err)
	})
	handler := httplimit.Middleware(l.Limiter)(mux)

	for _, c := range b.customers {
		b.manage(l, c)
		path, tokens := "/complete", 1+b.random.Int64N(800)
		if b.random.IntN(10) == 0 {
			path = "/missing"
		}
		status := get(b.t, handler, c.name, fmt.Sprintf("%s?plan=%s&tokens=%d", path, c.plan, tokens))
		b.statuses[status]++
		if status == http.StatusOK {
			b.owed[c.invoiceAt(at)] += tokens
		}
	}
}

func (b *business) manage(l *harness.Limiter, c *customer) {
	call := tenantlimit.Call{Tenant: c.name, Plan: c.plan}
	hasLimit := c.plan != "enterprise"
	switch roll := b.random.IntN(100); {
	case roll < 3:
		c.plan = planNames[b.random.IntN(len(planNames))]
	case roll == 3 && hasLimit:
		require.NoError(b.t, l.Grant(b.t.Context(), call, "tokens", 3000))
	case roll == 4 && hasLimit:
		require.NoError(b.t, l.ResetRule(b.t.Context(), call, "tokens"))
	case roll == 5:
		require.NoError(b.t, l.ResetUsage(b.t.Context(), call))
	}
}

// preview reads last month's rows while it is still going on in the west.
func (b *business) preview(l *harness.Limiter, at time.Time) {
	last := at.AddDate(0, -1, 0)
	for _, row := range export(b.t, l, last.Year(), last.Month()) {
		require.Equal(b.t, row.End.Before(at), row.Final, "at %v: %+v", at, row)
	}
}

// invoice bills each of last month's rows.
func (b *business) invoice(l *harness.Limiter, at time.Time) {
	last := at.AddDate(0, -1, 0)
	rows := export(b.t, l, last.Year(), last.Month())
	require.True(b.t, slices.IsSortedFunc(rows, func(x, y tenantlimit.MonthTotal) int {
		return cmp.Or(cmp.Compare(x.Tenant, y.Tenant), x.Start.Compare(y.Start))
	}))
	for _, row := range rows {
		in := invoice{row.Tenant, row.Period, row.Start.UTC(), row.End.UTC(), last.Format("2006-01")}
		require.True(b.t, row.Final, "%+v", row)
		require.Zero(b.t, b.invoiced[in], "%+v comes twice", in)
		b.invoiced[in] = row.Used
	}
}
