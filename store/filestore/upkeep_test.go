package filestore_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

func TestALinkToAFileThatIsNotYetMade(t *testing.T) {
	for name, links := range map[string]map[string]string{
		"relative":           {"app/usage": "../volume/usage"},
		"a chain":            {"app/usage": "next", "app/next": "../volume/usage"},
		"a linked directory": {"app/usage": "data/usage", "app/data": "../volume"},
		"up from a link":     {"app/usage": "data/../usage", "app/data": "../volume/inner"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			require.NoError(t, os.MkdirAll("volume/inner", 0o700))
			require.NoError(t, os.Mkdir("app", 0o700))
			for link, target := range links {
				if err := os.Symlink(filepath.FromSlash(target), link); err != nil {
					t.Skip(err)
				}
			}
			s := open(t, "app/usage")
			take(t, s, "acme", daily)
			require.NoError(t, s.Close())
			assert.EqualValues(t, 1, used(t, open(t, "volume/usage"), "acme", daily))
		})
	}
}

func TestALinkThatLeadsNowhereIsAnError(t *testing.T) {
	for _, target := range []string{"usage", "unmounted/usage"} {
		path := newPath(t)
		if err := os.Symlink(target, path); err != nil {
			t.Skip(err)
		}
		_, err := filestore.Open(path)
		assert.ErrorContains(t, err, path)
	}
}

func TestAFileThatIsChangedWhileOpenIsWrittenAgain(t *testing.T) {
	for name, change := range map[string]func(path string, backup []byte) error{
		"emptied":     func(path string, _ []byte) error { return os.Truncate(path, 0) },
		"cut short":   func(path string, backup []byte) error { return os.Truncate(path, int64(len(backup))) },
		"deleted":     func(path string, _ []byte) error { return os.Remove(path) },
		"copied over": func(path string, backup []byte) error { return os.WriteFile(path, backup, 0o600) },
		"replaced": func(path string, backup []byte) error {
			return os.Rename(fileOf(t, append(backup, make([]byte, 1000)...)), path)
		},
	} {
		for _, idle := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				path := newPath(t)
				s := open(t, path)
				backup := contents(t, path)
				take(t, s, "acme", daily)
				time.Sleep(time.Second)
				require.NoError(t, change(path, backup))
				if !idle {
					take(t, s, "globex", daily)
					time.Sleep(time.Second)
					assert.EqualValues(t, 1, used(t, open(t, crashed(t, path)), "acme", daily), name)
				}
				require.NoError(t, s.Close(), name)
				assert.EqualValues(t, 1, used(t, open(t, path), "acme", daily), name)
			})
		}
	}
}

func TestShortRunsKeepTheFileSmall(t *testing.T) {
	filestore.RewriteOften(t)
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		var first int
		for run := range 12 {
			s := open(t, path)
			for tenant := range 10 {
				take(t, s, fmt.Sprint(tenant), monthly)
			}
			require.NoError(t, s.Close())
			if run == 0 {
				first = len(contents(t, path))
			}
			assert.Less(t, len(contents(t, path)), 4*first)
		}
		assert.EqualValues(t, 12, used(t, open(t, path), "0", monthly))
	})
}

func TestRestartsKeepTheBoundOnKeys(t *testing.T) {
	for _, span := range []string{"window: 1d", "period: year"} {
		yaml := `default: {limit: 99999, window: 1m, rules: [{name: users, per: key, key: user, limit: 1, ` + span + `}]}`
		path := newPath(t)
		for run := range 10 {
			s := open(t, path)
			l := harness.New(t, yaml, tenantlimit.WithStore(s), tenantlimit.WithMaxKeysPerRule(100))
			allowed := 0
			for user := range 150 {
				call := tenantlimit.Call{Tenant: "acme"}
				call.SetKey("user", fmt.Sprint(run, "/", user))
				allowed += l.Offer(1, call)
			}
			if run > 0 {
				assert.Zero(t, allowed, "new keys meet the shared counter, which is spent")
			}
			assert.LessOrEqual(t, s.Status().Keys, 102, span)
			require.NoError(t, s.Close())
		}
	}
}

func TestRestartsKeepTheBoundOnAQuotasKeys(t *testing.T) {
	for _, budget := range []policy.Budget{policy.PerDay(1), policy.PerPeriod(1, policy.Year)} {
		path, mails := newPath(t), tenantlimit.Quota{Name: "mails", Budget: budget}
		for run := range 10 {
			s := open(t, path)
			l := harness.New(t, `default: {limit: 1, window: 1m}`, tenantlimit.WithStore(s), tenantlimit.WithMaxKeysPerRule(100))
			offer := func(tenant string, keys int) (allowed int) {
				for key := range keys {
					d, err := l.Take(tenantlimit.ContextWithTenant(t.Context(), tenant), fmt.Sprint(tenant, run, "/", key), 1, mails)
					require.NoError(t, err)
					if d.Allowed {
						allowed++
					}
				}
				return allowed
			}
			if allowed := offer("acme", 150); run > 0 {
				assert.Zero(t, allowed, "new keys meet the shared counter, which is spent")
			}
			assert.Equal(t, 2, offer("globex", 2), "another tenant has a bound of its own")
			assert.Equal(t, 101+2*(run+1), s.Status().Keys, budget)
			require.NoError(t, s.Close())
		}
	}
}

func TestFortyShortRunsOfManyTenants(t *testing.T) {
	slow.Sequential(t)
	// Virtual time stands still, so each run ends before its first save is due.
	synctest.Test(t, func(t *testing.T) {
		const runs, tenants = 40, 20_000
		path, largest := newPath(t), 0
		for range runs {
			s, err := filestore.Open(path)
			require.NoError(t, err)
			for i := range tenants {
				tenant := fmt.Sprint("tenant-", i)
				take(t, s, tenant, daily, monthly)
				serve(s, tenant, store.Month, 1)
			}
			require.NoError(t, s.Close())
			largest = max(largest, len(contents(t, path)))
		}
		t.Logf("the file was at most %.1f MB, and ends at %.1f MB", float64(largest)/1e6, float64(len(contents(t, path)))/1e6)
		assert.Less(t, largest, 22_000_000)
		assert.EqualValues(t, runs, used(t, open(t, path), "tenant-0", monthly))
	})
}
