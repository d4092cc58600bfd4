package main

import (
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/store"
)

const yearly = `default: {limit: 1000, period: year}`

// totals returns the exit code and each stream of the command.
func (s shell) totals(args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = run(s.t.Context(), append([]string{"totals"}, args...), func(name string) string { return s.env[name] }, &out, &errs)
	return code, out.String(), errs.String()
}

// rows returns the CSV rows of a command that must succeed, without their heading.
func (s shell) rows(args ...string) [][]string {
	code, stdout, stderr := s.totals(args...)
	require.Zero(s.t, code, stderr)
	rows, err := csv.NewReader(strings.NewReader(stdout)).ReadAll()
	require.NoError(s.t, err)
	require.Equal(s.t, []string{"tenant", "rule", "part", "start", "end", "used", "reserved", "scope", "unit", "period", "final", "incomplete"}, rows[0])
	return rows[1:]
}

func newMemory(t *testing.T, opts ...store.Option) *store.Memory {
	memory, err := store.NewMemory(opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, memory.Close()) })
	return memory
}

func TestTotalsOfThisPeriodAndTheLast(t *testing.T) {
	var days atomic.Int64
	memory := newMemory(t, store.WithClock(func() time.Time { return time.Date(2030, 1, 1+int(days.Load()), 0, 0, 0, 0, time.UTC) }))
	l := harness.New(t, `default: {limit: 9, period: month}`, tenantlimit.WithStore(memory))
	sh := serve(t, l)
	assert.Empty(t, sh.rows())
	l.Offer(20, tenantlimit.Call{Tenant: "gone"})
	days.Store(31)
	l.Offer(2, tenantlimit.Call{Tenant: "new"})

	const january, february, march = "2030-01-01T00:00:00Z", "2030-02-01T00:00:00Z", "2030-03-01T00:00:00Z"
	assert.Equal(t, [][]string{{"gone", "main", "", january, february, "9", "0", "node", "calls", "month", "true", "false"}}, sh.rows("--last"))
	assert.Equal(t, [][]string{
		{"gone", "main", "", february, march, "0", "0", "node", "calls", "month", "false", "false"},
		{"new", "main", "", february, march, "2", "0", "node", "calls", "month", "false", "false"},
	}, sh.rows())
	assert.Contains(t, sh.run(0, "totals"), "These totals are for this node.")
	assert.Contains(t, sh.run(0, "totals", "--last"), "For billing, use --month")
}

func TestTenantsStayTextInCSVAndExactInJSON(t *testing.T) {
	l := harness.New(t, yearly, tenantlimit.WithStore(newMemory(t)))
	sh := serve(t, l)
	var ids, cells []string
	for id, cell := range map[string]string{
		"acme": "acme", "10042": "10042", "Zoë": "Zoë", "a,b": "a,b", `a"b`: `a"b`, "": "(anonymous)", "=1+1": "'=1+1", "007": "'007",
		"a\r\n=1": `"a\r\n=1"`, "\xff": `"\xff"`, "\xfe": `"\xfe"`, "a\u009b": `"a\u009b"`,
	} {
		l.Offer(1, tenantlimit.Call{Tenant: id})
		ids, cells = append(ids, id), append(cells, cell)
	}
	var gotIDs, gotCells []string
	for _, row := range sh.rows() {
		gotCells = append(gotCells, row[0])
	}
	assert.ElementsMatch(t, cells, gotCells)

	_, stdout, _ := sh.totals("--json")
	var list struct{ Totals []adminapi.Total }
	require.NoError(t, json.Unmarshal([]byte(stdout), &list))
	for _, total := range list.Totals {
		gotIDs = append(gotIDs, total.ID())
	}
	assert.ElementsMatch(t, ids, gotIDs)
	assert.NotContains(t, stdout, "\u009b")
}

// A listingStore makes up so many yearly rows, and then fails if it has a fault. If that is a loss, its first row is marked.
type listingStore struct {
	*store.Memory
	rows  int
	fault error
}

func (s listingStore) Rows(_ context.Context, month store.YearMonth, period store.Period) iter.Seq2[store.Row, error] {
	return func(yield func(store.Row, error) bool) {
		span := new(store.Calendar).Span(store.Year, time.Date(month.Year, month.Month, 1, 0, 0, 0, 0, time.UTC), nil)
		if period != store.Year || month != span.Month {
			return
		}
		for i := range s.rows {
			row := store.Row{Group: fmt.Sprint("tenant-", i), Name: "main", Unit: "calls", Span: *span, Used: 1, Final: true}
			row.Incomplete = i == 0 && errors.Is(s.fault, store.ErrIncomplete)
			if !yield(row, nil) {
				return
			}
		}
		if s.fault != nil {
			yield(store.Row{}, s.fault)
		}
	}
}

const december = "--month=2030-12"

func serveStore(t *testing.T, s store.Store) shell {
	return serve(t, harness.New(t, yearly, tenantlimit.WithStore(s)))
}

func TestAMonthIsBilledWhateverIsGrantedOrReset(t *testing.T) {
	var days atomic.Int64
	memory := newMemory(t, store.WithClock(func() time.Time { return time.Date(2030, 1, 10+int(days.Load()), 0, 0, 0, 0, time.UTC) }))
	l := harness.New(t, `
default: {limit: 100, window: 1h, rules: [{name: monthly, limit: 5, period: month}]}
tenants: {"10042": {zone: America/New_York}}`, tenantlimit.WithStore(memory))
	sh, acme := serve(t, l), tenantlimit.Call{Tenant: "acme"}
	require.Equal(t, 5, l.Offer(9, acme))
	require.Equal(t, 1, l.Offer(1, tenantlimit.Call{Tenant: "10042"}))

	assert.Regexp(t, `^acme: 3 granted on rule monthly \[this node\]\nRULE .*\nmonthly +8 per month +5 +3 granted for this period, .*\n$`,
		sh.run(0, "grant", "acme", "--rule", "monthly", "--units", "3", "--reason", "top-up"))
	assert.Equal(t, 3, l.Offer(9, acme))
	assert.Regexp(t, `monthly +8 per month +default +8 .*3 granted`, sh.run(0, "get", "acme"))
	assert.Equal(t, "acme: usage reset on rule monthly [this node]\n", sh.run(0, "reset", "acme", "--rule", "monthly"))
	assert.Equal(t, 8, l.Offer(9, acme))
	assert.Contains(t, sh.run(0, "totals", "--month", "2030-01"), "Not final yet: 2 of 2 rows.")

	days.Store(60)
	assert.Equal(t, 5, l.Offer(9, acme), "the grant has ended")
	code, stdout, stderr := sh.totals("--month", "2030-01")
	assert.Zero(t, code)
	assert.NotContains(t, stderr, "Not final")
	assert.Equal(t, `tenant,rule,part,start,end,used,reserved,scope,unit,period,final,incomplete
10042,monthly,,2030-01-01T05:00:00Z,2030-02-01T05:00:00Z,1,0,node,calls,month,true,false
acme,monthly,,2030-01-01T00:00:00Z,2030-02-01T00:00:00Z,16,0,node,calls,month,true,false
`, stdout)

	assert.Contains(t, sh.run(0, "totals", "--month", "2030-02"), "There are no rows.")
	assert.Contains(t, sh.run(1, "totals", "--month", "January"), "month: must be a year and a month")
	assert.Contains(t, sh.run(1, "totals", "--month", ""), "month: must be a year and a month")
	assert.Contains(t, sh.run(1, "grant", "acme", "--rule=monthly", "--units=3"), "reason: is missing")
	assert.Contains(t, sh.run(2, "grant", "acme", "--rule=monthly", "--units=1M"), "write a whole number")
}

func TestAnOldMonthSaysWhichRowsItLacks(t *testing.T) {
	sh, thisMonth := serveStore(t, newMemory(t)), store.MonthOf(time.Now().UTC())
	assert.NotContains(t, sh.run(0, "totals", "--month", thisMonth.Add(-1).String()), "split rules")
	assert.Contains(t, sh.run(0, "totals", "--month", thisMonth.Add(-3).String()), "split rules")
}

func TestLostUsageIsWrittenOnlyOnRequest(t *testing.T) {
	sh := serveStore(t, listingStore{newMemory(t), 2, fmt.Errorf("the disk was wiped: %w", store.ErrIncomplete)})
	for _, format := range []string{"--json", "--json=false"} {
		code, stdout, stderr := sh.totals(december, format)
		assert.Equal(t, 1, code)
		assert.Empty(t, stdout)
		assert.Regexp(t, `(?s)the disk was wiped.*--allow-incomplete`, stderr)
	}
	rows := sh.rows(december, "--allow-incomplete")
	require.Len(t, rows, 2)
	assert.Equal(t, []string{"true", "false"}, []string{rows[0][11], rows[1][11]})

	out := sh.run(0, "totals", december, "--allow-incomplete", "--json")
	assert.Contains(t, out, "Marked incomplete: 1 of 2 rows")
	assert.Contains(t, out, `"complete":false,"usage_lost":true`)
}

func TestAListThatIsCutOffIsNotWritten(t *testing.T) {
	serveHalf := func(finish func()) shell {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"totals":[`, strings.Repeat(`{"tenant":"acme"},`, 5000))
			finish()
		}))
		t.Cleanup(server.Close)
		return shell{t, map[string]string{"TENANTLIMIT_URL": server.URL}}
	}
	for want, sh := range map[string]shell{
		assert.AnError.Error():          serveStore(t, listingStore{newMemory(t), 5000, assert.AnError}),
		"filestore":                     serve(t, harness.New(t, yearly)),
		"the reply was cut off":         serveHalf(func() { panic(http.ErrAbortHandler) }),
		"not as the admin handler does": serveHalf(func() {}),
	} {
		for _, flag := range []string{"--json", "--json=false", "--allow-incomplete"} {
			code, stdout, stderr := sh.totals(december, flag)
			assert.Equal(t, 1, code)
			assert.Empty(t, stdout)
			assert.Contains(t, stderr, want)
		}
	}
}

func TestTotalsFailIfTheyCannotBeWritten(t *testing.T) {
	sh := serveStore(t, newMemory(t))
	closed, err := os.Create(filepath.Join(t.TempDir(), "totals"))
	require.NoError(t, err)
	require.NoError(t, closed.Close())
	for _, format := range []string{"--json", "--json=false"} {
		assert.Equal(t, 1, run(t.Context(), []string{"totals", format}, func(name string) string { return sh.env[name] }, closed, io.Discard))
	}
}

func TestAMillionTotals(t *testing.T) {
	slow.Sequential(t)
	code, stdout, _ := serveStore(t, listingStore{newMemory(t), 1e6, nil}).totals(december)
	assert.Zero(t, code)
	assert.Equal(t, 1_000_001, strings.Count(stdout, "\n"))
}

func TestAnUnlimitedPlanIsBilled(t *testing.T) {
	l := harness.New(t, `
default: {limit: 9, window: 1h, rules: [{name: monthly, limit: 2, period: month}]}
tenants:
  metered: {rules: [{name: monthly, unlimited: true, period: month}]}
  overage: {rules: [{name: monthly, shadow: true}]}`, tenantlimit.WithStore(newMemory(t)))
	sh := serve(t, l)
	require.Equal(t, 10, l.Offer(5, tenantlimit.Call{Tenant: "metered"})+l.Offer(5, tenantlimit.Call{Tenant: "overage"}))
	rows := sh.rows()
	require.Len(t, rows, 2)
	assert.Equal(t, []string{"5", "5"}, []string{rows[0][5], rows[1][5]})
	assert.Regexp(t, `monthly +unlimited +tenant +-\n`, sh.run(0, "get", "metered"))
}
