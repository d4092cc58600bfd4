package billingtest

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

var acme = tenantlimit.Call{Tenant: "acme"}

// sums are units, by a rule's name and any part.
type sums = map[string]int64

// monthly returns a policy whose rule "monthly" counts tokens by the month, and has these further keys.
func monthly(keys string) string {
	return "default: {limit: 1000000, window: 1s, rules: [{name: monthly, unit: tokens, period: month, " + keys + "}]}\n"
}

// date returns midnight in UTC on a day of 2027.
func date(month time.Month, day int) time.Time {
	return time.Date(2027, month, day, 0, 0, 0, 0, time.UTC)
}

func sleepUntil(at time.Time) { time.Sleep(time.Until(at)) }

// startingAt runs f in virtual time.
func startingAt(t *testing.T, at time.Time, f func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		sleepUntil(at)
		f(t)
	})
}

// inJanuary runs f in virtual time, from the 10th of January.
func inJanuary(t *testing.T, f func(t *testing.T)) { startingAt(t, date(time.January, 10), f) }

func newMemory(t *testing.T, opts ...store.Option) *store.Memory {
	memory, err := store.NewMemory(opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, memory.Close()) })
	return memory
}

func inMemory(t *testing.T, yaml string, opts ...tenantlimit.Option) *harness.Limiter {
	return harness.New(t, yaml, append(opts, tenantlimit.WithStore(newMemory(t)))...)
}

// A node is a limiter on the file store.
type node struct {
	*harness.Limiter
	t          *testing.T
	file       *filestore.Store
	path, yaml string
	opts       []tenantlimit.Option
}

func onFile(t *testing.T, yaml string, opts ...tenantlimit.Option) *node {
	n := &node{t: t, path: filepath.Join(t.TempDir(), "usage"), yaml: yaml, opts: opts}
	n.start()
	t.Cleanup(n.stop)
	return n
}

func (n *node) start() {
	var err error
	n.file, err = filestore.Open(n.path)
	require.NoError(n.t, err)
	n.Limiter = harness.New(n.t, n.yaml, append(n.opts, tenantlimit.WithStore(n.file))...)
}

func (n *node) stop() {
	require.NoError(n.t, n.Close())
	require.NoError(n.t, n.file.Close())
}

// deployAt stops the node, and starts it again at a later time.
func (n *node) deployAt(at time.Time) {
	n.stop()
	sleepUntil(at)
	n.start()
}

// crash starts the node again from what its file holds at this moment.
func (n *node) crash() {
	synctest.Wait()
	onDisk, err := os.ReadFile(n.path)
	require.NoError(n.t, err)
	n.stop()
	require.NoError(n.t, os.WriteFile(n.path, onDisk, 0o600))
	n.start()
}

// begin returns the permit of a call that must be admitted.
func begin(t *testing.T, l *harness.Limiter, c tenantlimit.Call) *tenantlimit.Permit {
	t.Helper()
	permit, err := l.Acquire(t.Context(), c)
	require.NoError(t, err)
	require.True(t, permit.Decision().Allowed, "%+v", permit.Decision())
	t.Cleanup(permit.Release)
	return permit
}

func charge(t *testing.T, permit *tenantlimit.Permit, tokens int64) {
	t.Helper()
	_, err := permit.Charge(t.Context(), "tokens", tokens)
	require.NoError(t, err)
}

// serve makes a whole call that must be admitted.
func serve(t *testing.T, l *harness.Limiter, c tenantlimit.Call, tokens int64) {
	t.Helper()
	permit := begin(t, l, c)
	charge(t, permit, tokens)
	permit.Release()
}

func asUser(name string) tenantlimit.Call {
	c := acme
	c.SetKey("user", name)
	return c
}

// get sends a tenant's request to a handler, and returns the status.
func get(t *testing.T, handler http.Handler, tenant, target string) int {
	w := httptest.NewRecorder()
	ctx := tenantlimit.ContextWithTenant(t.Context(), tenant)
	handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, target, nil))
	return w.Code
}

// export returns the rows of a month, which must be whole.
func export(t *testing.T, l *harness.Limiter, year int, month time.Month) (rows []tenantlimit.MonthTotal) {
	t.Helper()
	for row, err := range l.MonthTotals(t.Context(), year, month) {
		require.NoError(t, err)
		require.False(t, row.Incomplete)
		rows = append(rows, row)
	}
	return rows
}

// billed adds up the rows of a month of 2027.
func billed(t *testing.T, l *harness.Limiter, month time.Month) sums {
	t.Helper()
	used := sums{}
	for _, row := range export(t, l, 2027, month) {
		used[strings.TrimSpace(row.Rule+" "+row.Part)] += row.Used
	}
	return used
}

func quota(t *testing.T, l *harness.Limiter, c tenantlimit.Call, rule string) tenantlimit.BudgetUsage {
	t.Helper()
	usage, err := l.Usage(t.Context(), c)
	require.NoError(t, err)
	for _, b := range usage.Budgets {
		if b.Rule == rule {
			return b
		}
	}
	require.FailNow(t, "no such budget", "%s among %+v", rule, usage.Budgets)
	return tenantlimit.BudgetUsage{}
}

func override(t *testing.T, l *harness.Limiter, tenant, rule string, b policy.Budget) {
	t.Helper()
	o := policy.Override{Tenant: tenant, Rule: rule, Budget: b, Reason: "a ticket", Until: time.Now().Add(24 * time.Hour)}
	require.NoError(t, l.Set.SetOverride(o))
}
