package filestore_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/internal/testkit/slow"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

func TestAClampErasesNoUsageInAnyStore(t *testing.T) {
	slow.Long(t)
	stores := map[string]func(*testing.T) store.Store{
		"memory": func(t *testing.T) store.Store {
			s, err := store.NewMemory()
			require.NoError(t, err)
			t.Cleanup(func() { _ = s.Close() })
			return s
		},
		"file": func(t *testing.T) store.Store { return open(t, newPath(t)) },
		"redis": func(t *testing.T) store.Store {
			s, err := redisstore.New(redistest.Start(t).Client(), redisstore.WithTimeout(10*time.Second))
			require.NoError(t, err)
			t.Cleanup(func() { _ = s.Close() })
			return s
		},
	}
	const window = 20 * time.Millisecond // Redis has no virtual time.
	const perUser = `default: {limit: 9999, window: 1d, rules: [{name: users, per: key, key: user, limit: 1000, window: 1d}]}`
	cases := map[string]struct {
		yaml, rule, key string
		spent           int
	}{
		"spent":    {yaml: `default: {limit: 1000, window: 1d}`, spent: 1000},
		"exact":    {yaml: `default: {limit: 1000, window: 1d, algorithm: exact}`, spent: 900},
		"fixed":    {yaml: `default: {limit: 1000, window: 1d, algorithm: fixed}`, spent: 900},
		"a rule's": {yaml: perUser, rule: "users", spent: 900},
		"a key's":  {yaml: perUser, rule: "users", key: "user=ann", spent: 900},
	}
	for storeName, newStore := range stores {
		t.Run(storeName, func(t *testing.T) {
			s := newStore(t)
			for name, c := range cases {
				l := harness.New(t, c.yaml, tenantlimit.WithStore(s))
				call := tenantlimit.Call{Tenant: name}
				call.SetKey("user", "ann")
				require.Equal(t, c.spent, l.Offer(c.spent, call), name)

				clamp := policy.Override{Tenant: name, Rule: c.rule, Key: c.key, Budget: policy.Per(1, window), Reason: "a storm", Until: time.Now().Add(time.Hour)}
				require.NoError(t, l.Set.SetOverride(clamp))
				for range 3 {
					time.Sleep(2 * window)
					d := l.Decide(call)
					assert.True(t, d.Allowed, name)
					assert.EqualValues(t, 1, d.Limit, name)
				}
				require.True(t, l.Set.ClearOverride(name, "", clamp.Target()))
				assert.Equal(t, max(1000-c.spent-3, 0), l.Offer(200, call), name)
			}
		})
	}
}
