package billingtest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
)

// failureOf returns the error of a list that must have nothing else.
func failureOf[Row any](t *testing.T, list func(yield func(Row, error) bool)) error {
	t.Helper()
	var errs []error
	for _, err := range list {
		errs = append(errs, err)
	}
	require.Len(t, errs, 1)
	return errs[0]
}

func TestAMonthCanBeExportedForThirteenMore(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		n := onFile(t, monthly("limit: 5000000"))
		serve(t, n.Limiter, acme, 123)
		for month := time.February; month <= time.February+12; month++ {
			n.deployAt(date(month, 28))
			serve(t, n.Limiter, acme, 1)
			require.Equal(t, sums{"monthly": 123}, billed(t, n.Limiter, time.January))
		}
		n.deployAt(date(time.April+12, 1))
		assert.ErrorIs(t, failureOf(t, n.MonthTotals(t.Context(), 2027, time.January)), store.ErrExpired)
	})
}

func TestARowIsFinalOnceItsMonthIsOverInTheTenantsZone(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		n := onFile(t, monthly("limit: 5000000")+"tenants: {acme: {zone: America/New_York}}")
		serve(t, n.Limiter, acme, 100)

		n.deployAt(date(time.February, 1).Add(4*time.Hour + 30*time.Minute))
		serve(t, n.Limiter, acme, 20)
		rows := export(t, n.Limiter, 2027, time.January)
		require.Len(t, rows, 1)
		assert.False(t, rows[0].Final)

		n.deployAt(date(time.February, 1).Add(6 * time.Hour))
		serve(t, n.Limiter, acme, 3)
		rows = export(t, n.Limiter, 2027, time.January)
		require.Len(t, rows, 1)
		assert.True(t, rows[0].Final)
		assert.EqualValues(t, 120, rows[0].Used)
	})
}

func TestWithNoStoreChosenTotalsAreAnError(t *testing.T) {
	inJanuary(t, func(t *testing.T) {
		l := harness.New(t, monthly("limit: 5000000"))
		serve(t, l, acme, 100)
		assert.ErrorContains(t, failureOf(t, l.Totals(t.Context())), "filestore")
		assert.ErrorContains(t, failureOf(t, l.MonthTotals(t.Context(), 2027, time.January)), "filestore")
	})
}

func TestAStoreThatHidesItsAbilitiesIsAnError(t *testing.T) {
	const windows = "default: {limit: 9, window: 1m}\n"
	for _, yaml := range []string{
		monthly("limit: 10000, reserve: 500"),
		"default: {limit: 9, window: 1m, rules: [{name: tokens, unit: tokens, limit: 10000, reserve: 500, window: 1h}]}",
		"default: {limit: 9, window: 1m, messages: {limit: 9, period: day}}",
		windows + "plans: {pro: {limit: 9, period: month}}",
		windows + "tenants: {acme: {unlimited: true, period: month}}",
		windows + "anonymous: {rules: [{name: exports, concurrency: 1, fleet: true}]}",
	} {
		wrapped := tenantlimit.WithStore(struct{ store.Store }{newMemory(t)})
		set, err := policy.NewSet(harness.Parse(t, yaml))
		require.NoError(t, err)
		_, err = tenantlimit.New(set, wrapped)
		assert.ErrorContains(t, err, "store.", yaml)

		l := harness.New(t, windows, wrapped)
		assert.ErrorContains(t, l.Set.Replace(harness.Parse(t, yaml)), "store.", yaml)
		assert.ErrorContains(t, l.Set.SetTenant("acme", policy.Policy{Budget: policy.PerPeriod(1, policy.Day)}), "Ledger")
		assert.Equal(t, 9, l.Offer(20, acme), "the policy stays as it was")
	}
}
