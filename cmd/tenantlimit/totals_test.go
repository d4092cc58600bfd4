package main

import (
	"context"
	"encoding/csv"
	"encoding/json"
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
	"github.com/tenantlimit/tenantlimit/tenantlimittest"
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
	require.Equal(s.t, []string{"tenant", "rule", "part", "start", "end", "used", "reserved", "scope"}, rows[0])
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
	assert.Equal(t, [][]string{{"gone", "main", "", january, february, "9", "0", "node"}}, sh.rows("--last"))
	assert.ElementsMatch(t, [][]string{
		{"gone", "main", "", february, march, "0", "0", "node"},
		{"new", "main", "", february, march, "2", "0", "node"},
	}, sh.rows())
	assert.Contains(t, sh.run(0, "totals"), "These totals are for this node.")
}

func TestTenantsStayTextInCSVAndExactInJSON(t *testing.T) {
	l := harness.New(t, yearly)
	sh := serve(t, l)
	var ids, cells []string
	for id, cell := range map[string]string{
		"acme": "acme", "cus_123": "cus_123", "Zoë": "Zoë", "marketing": "marketing", "a,b": "a,b", "": "'(anonymous)",
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "＝1": "'＝1", "'=1": "''=1", "a;=1": `a\x3b=1`,
		"007": "'007", "12345678901234567890": "'12345678901234567890", "1e5": "'1e5", "TRUE": "'TRUE", "MARCH1": "'MARCH1",
		"a\r\n=1": `'"a\r\n=1"`, "\t=1": `'"\t=1"`, "\x201": `'" 1"`, "\xff": `'"\xff"`, "\xfe": `'"\xfe"`, "a\u009b": `'"a\u009b"`,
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

// A listingStore makes up so many totals, and then fails if it has a fault.
type listingStore struct {
	*store.Memory
	rows  int
	fault error
}

func (s listingStore) Totals(context.Context) iter.Seq2[store.Total, error] {
	return func(yield func(store.Total, error) bool) {
		periods := store.Periods{Current: store.PeriodUsage{Start: time.Unix(0, 0), End: time.Unix(3600, 0), Used: 1}}
		for i := range s.rows {
			if !yield(store.Total{Group: fmt.Sprint("tenant-", i), Name: "main", Periods: periods}, nil) {
				return
			}
		}
		if s.fault != nil {
			yield(store.Total{}, s.fault)
		}
	}
}

func TestAListThatIsCutOffIsNotWritten(t *testing.T) {
	serveStore := func(s store.Store) shell { return serve(t, harness.New(t, yearly, tenantlimit.WithStore(s))) }
	serveHalf := func(finish func()) shell {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"totals":[`, strings.Repeat(`{"tenant":"acme"},`, 5000))
			finish()
		}))
		t.Cleanup(server.Close)
		return shell{t, map[string]string{"TENANTLIMIT_URL": server.URL}}
	}
	for want, sh := range map[string]shell{
		assert.AnError.Error():           serveStore(listingStore{newMemory(t), 5000, assert.AnError}),
		"does not count by the calendar": serveStore(tenantlimittest.FailingStore(nil)),
		"the reply was cut off":          serveHalf(func() { panic(http.ErrAbortHandler) }),
		"not as the admin handler does":  serveHalf(func() {}),
	} {
		for _, format := range []string{"--json", "--json=false"} {
			code, stdout, stderr := sh.totals(format)
			assert.Equal(t, 1, code)
			assert.Empty(t, stdout)
			assert.Contains(t, stderr, want)
		}
	}
}

func TestTotalsFailIfTheyCannotBeWritten(t *testing.T) {
	sh := serve(t, harness.New(t, yearly))
	closed, err := os.Create(filepath.Join(t.TempDir(), "totals"))
	require.NoError(t, err)
	require.NoError(t, closed.Close())
	for _, format := range []string{"--json", "--json=false"} {
		assert.Equal(t, 1, run(t.Context(), []string{"totals", format}, func(name string) string { return sh.env[name] }, closed, io.Discard))
	}
}

func TestAMillionTotals(t *testing.T) {
	slow.Sequential(t)
	code, stdout, _ := serve(t, harness.New(t, yearly, tenantlimit.WithStore(listingStore{newMemory(t), 1e6, nil}))).totals()
	assert.Zero(t, code)
	assert.Equal(t, 1_000_001, strings.Count(stdout, "\n"))
}
