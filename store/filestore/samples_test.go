package filestore_test

import (
	"bytes"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/saved"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store/filestore"
)

// Every later release must open these files. Never write them again.
const (
	// Commit 12dfc7b wrote this at the usual start. Each of its keys has taken 3 from an unnamed quota of 5,
	// and is named for that quota's period. The key "window" has a window of an hour.
	unnamedSample = "testdata/format1-unnamed.usage"
	// This was written in three runs. At the usual start, "idle" took 1 of a day, and acme's ann and bob each took
	// the mails of mailsAllowed. 400 days later, "busy" took 1 of a day. The last run was 10 days before the start.
	clockSample = "testdata/format2-clock.usage"
)

const anyPolicy = `default: {limit: 1, window: 1m}`

// mailsAllowed takes one mail of a day and of a year for each user, under a bound of two keys. It returns how many users got both.
func mailsAllowed(t *testing.T, s *filestore.Store, tenant string, users ...string) (allowed int) {
	l := harness.New(t, anyPolicy, tenantlimit.WithStore(s), tenantlimit.WithMaxKeysPerRule(2))
	for _, user := range users {
		d, err := l.Take(tenantlimit.ContextWithTenant(t.Context(), tenant), user, 1,
			tenantlimit.Quota{Name: "daily", Budget: policy.PerDay(1)},
			tenantlimit.Quota{Name: "yearly", Budget: policy.PerPeriod(1, policy.Year)})
		require.NoError(t, err)
		if d.Allowed {
			allowed++
		}
	}
	require.NoError(t, l.Close())
	return allowed
}

func TestTheSamplesHoldEveryKindOfRecord(t *testing.T) {
	const headerLen = 28
	paths, err := filepath.Glob("testdata/*.usage")
	require.NoError(t, err)
	kinds := map[int64]bool{}
	for _, path := range paths {
		for log := bytes.NewBuffer(contents(t, path)[headerLen:]); log.Len() > 0; {
			var r saved.Record
			require.NoError(t, r.Read(log))
			kinds[r.Numbers[1]] = true
		}
	}
	assert.Equal(t, []int64{0, 1, 2, 3, 4, 5, 16, 17, 18, 19, 20, 21, 22, 23}, slices.Sorted(maps.Keys(kinds)))
}

func TestTheSampleOfTenantsAndWrongClocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runAt(t, fileOf(t, contents(t, clockSample)), time.Hour, func(s *filestore.Store) {
			assert.EqualValues(t, 1, used(t, s, "idle", daily), "the jump is taken back")
			assert.EqualValues(t, 1, used(t, s, "busy", daily))
			assert.Equal(t, 1, mailsAllowed(t, s, "acme", "cat", "dan"), "acme's two keys are taken, so these share a counter")
		})
		for elapsed, want := range map[time.Duration]int64{-9*day - time.Second: 1, -9 * day: 0} {
			runAt(t, fileOf(t, contents(t, clockSample)), elapsed, func(s *filestore.Store) {
				assert.Equal(t, want, used(t, s, "busy", daily), "the timeline goes on from the last run")
			})
		}
	})
}

func TestTheSampleOfUnnamedQuotas(t *testing.T) {
	budgets := map[string]policy.Budget{"window": policy.PerHour(5)}
	for _, period := range []policy.Period{policy.Hour, policy.Day, policy.Week, policy.Month, policy.Year} {
		budgets[string(period)] = policy.PerPeriod(5, period)
	}
	synctest.Test(t, func(t *testing.T) {
		path := fileOf(t, contents(t, unnamedSample))
		for _, wantAllowed := range []bool{true, true, false} {
			runAt(t, path, time.Minute, func(s *filestore.Store) {
				l := harness.New(t, anyPolicy, tenantlimit.WithStore(s))
				for key, budget := range budgets {
					d, err := l.Take(t.Context(), key, 1, tenantlimit.Quota{Budget: budget})
					require.NoError(t, err)
					assert.Equal(t, wantAllowed, d.Allowed, key)
				}
				require.NoError(t, l.Close())
			})
		}
	})
}

func TestAKeyAtTheBoundKeepsItsOwnCounterAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		for _, want := range []int{2, 0} {
			runAt(t, path, 0, func(s *filestore.Store) {
				for tenant := range strings.SplitSeq("abcdefghijklmnop", "") {
					assert.Equal(t, want, mailsAllowed(t, s, tenant, tenant+"/ann", tenant+"/bob"))
				}
			})
		}
	})
}
