package filestore_test

import (
	"fmt"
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

// withWrongClocks runs a test for each way that a clock may be wrong, on a file that is appended to and on one that is rewritten.
func withWrongClocks(t *testing.T, test func(t *testing.T, wrongBy time.Duration)) {
	for _, days := range []time.Duration{3, 400, 3650, -3, -400, -60 * 365} {
		for _, rewrites := range []bool{false, true} {
			t.Run(fmt.Sprintf("%+d days, rewrites %t", days, rewrites), func(t *testing.T) {
				if rewrites {
					filestore.RewriteOften(t)
				}
				synctest.Test(t, func(t *testing.T) { test(t, days*day) })
			})
		}
	}
}

// runAt opens a store whose clock reads so long after the usual start, and closes it once work is done.
func runAt(t *testing.T, path string, elapsed time.Duration, work func(s *filestore.Store)) {
	t.Helper()
	clock := new(clock)
	clock.advance(elapsed)
	s := open(t, path, store.WithClock(clock.now))
	work(s)
	time.Sleep(2 * time.Second) // The store is swept and saved.
	require.NoError(t, s.Close())
}

func TestRunsWithAWrongClockEraseNoWindow(t *testing.T) {
	withWrongClocks(t, func(t *testing.T, wrongBy time.Duration) {
		path := newPath(t)
		expect := func(elapsed time.Duration, idle, busy int64) {
			t.Helper()
			runAt(t, path, elapsed, func(s *filestore.Store) {
				assert.Equal(t, idle, used(t, s, "idle", daily), "idle, at %v", elapsed)
				assert.Equal(t, busy, used(t, s, "busy", daily), "busy, at %v", elapsed)
			})
		}
		runAt(t, path, 0, func(s *filestore.Store) {
			take(t, s, "idle", daily)
			take(t, s, "busy", daily)
		})
		for run := range time.Duration(3) {
			runAt(t, path, wrongBy+run*time.Minute, func(s *filestore.Store) { take(t, s, "busy", daily) })
		}
		expect(time.Hour, 1, 4)
		expect(2*time.Hour, 1, 4)
		expect(day-time.Second, 1, 4)
		runAt(t, path, day, func(s *filestore.Store) { assert.Zero(t, used(t, s, "idle", daily)) })
		expect(day+time.Hour, 0, 0)
	})
}

func TestAClockThatIsWrongBothWaysErasesNoWindow(t *testing.T) {
	withWrongClocks(t, func(t *testing.T, wrongBy time.Duration) {
		path := newPath(t)
		runAt(t, path, 0, func(s *filestore.Store) { take(t, s, "acme", daily) })
		runAt(t, path, wrongBy, func(*filestore.Store) {})
		runAt(t, path, -wrongBy, func(*filestore.Store) {})
		runAt(t, path, time.Hour, func(s *filestore.Store) { assert.EqualValues(t, 1, used(t, s, "acme", daily)) })
	})
}

func TestAStopStillCountsAfterTheDateIsSetBackForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		runAt(t, path, 400*day, func(s *filestore.Store) { take(t, s, "acme", daily) })
		for _, elapsed := range []time.Duration{0, day / 2, day} {
			runAt(t, path, elapsed, func(s *filestore.Store) {
				assert.Equal(t, elapsed < day, used(t, s, "acme", daily) == 1, elapsed)
			})
		}
	})
}

func TestWindowsThatWereKeptAsideAreDroppedInTime(t *testing.T) {
	filestore.RewriteOften(t)
	synctest.Test(t, func(t *testing.T) {
		path := newPath(t)
		runAt(t, path, 0, func(s *filestore.Store) { take(t, s, "gone", daily) })
		runAt(t, path, 2*day, func(*filestore.Store) {})
		runAt(t, path, 2*day, func(*filestore.Store) {
			assert.Contains(t, string(contents(t, path)), "gone")
			time.Sleep(3 * day)
		})
		runAt(t, path, 5*day, func(*filestore.Store) {})
		assert.NotContains(t, string(contents(t, path)), "gone")
	})
}

func TestRestartsWithAWrongClockKeepTheBoundOnKeys(t *testing.T) {
	slow.Long(t)
	const bound, wrongRun = 100, 4
	withWrongClocks(t, func(t *testing.T, wrongBy time.Duration) {
		for span, budget := range map[string]policy.Budget{"window: 1d": policy.PerDay(1), "period: day": policy.PerPeriod(1, policy.Day)} {
			yaml := `default: {limit: 99999, window: 1m, rules: [{name: users, per: key, key: user, limit: 1, ` + span + `}]}`
			path := newPath(t)
			for run := range 10 {
				elapsed := time.Duration(run) * time.Minute
				if run == wrongRun {
					elapsed += wrongBy
				}
				runAt(t, path, elapsed, func(s *filestore.Store) {
					l := harness.New(t, yaml, tenantlimit.WithStore(s), tenantlimit.WithMaxKeysPerRule(bound))
					allowed := 0
					offer := func(user string) {
						call := tenantlimit.Call{Tenant: "acme"}
						call.SetKey("user", user)
						allowed += l.Offer(1, call)
						d, err := l.Take(tenantlimit.ContextWithTenant(t.Context(), "acme"), user, 1, tenantlimit.Quota{Name: "mails", Budget: budget})
						require.NoError(t, err)
						if d.Allowed {
							allowed++
						}
					}
					for user := range 150 {
						offer(fmt.Sprint(run, "/", user))
					}
					offer("0/0")
					// A run that believes itself on another day has that day's budgets and keys.
					if run != 0 && run != wrongRun {
						assert.Zero(t, allowed, "%s, run %d", span, run)
					}
					const rulesAndQuotas, days = 2, 2
					assert.LessOrEqual(t, s.Status().Keys, rulesAndQuotas*days*(bound+1), "%s, run %d", span, run)
					require.NoError(t, l.Close())
				})
			}
		}
	})
}
