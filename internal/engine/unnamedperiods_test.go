package engine_test

import (
	"encoding/binary"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/store"
	"github.com/tenantlimit/tenantlimit/store/filestore"
	"github.com/tenantlimit/tenantlimit/store/redisstore"
)

// awaitMidnightIfNear keeps a test on the real clock within one day.
func awaitMidnightIfNear() {
	const day = 24 * time.Hour
	if left := time.Until(time.Now().Truncate(day).Add(day)); left < time.Minute {
		time.Sleep(left)
	}
}

func openFileStore(t *testing.T, path string) *filestore.Store {
	s, err := filestore.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func inEveryStore(t *testing.T, test func(*testing.T, store.Store)) {
	awaitMidnightIfNear()
	inMemoryAndOnRedis(t, test)
	t.Run("file", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, openFileStore(t, filepath.Join(t.TempDir(), "usage"))) })
	})
}

func unnamedLeft(t *testing.T, l *harness.Limiter, budget policy.Budget) int64 {
	t.Helper()
	d, err := l.Peek(t.Context(), "ann", tenantlimit.Quota{Budget: budget})
	require.NoError(t, err)
	return d.Remaining
}

func TestUnnamedQuotasWithPeriodsCountApart(t *testing.T) {
	for name, pair := range map[string][2]policy.Budget{
		"a day and a month":         {policy.PerPeriod(10, policy.Day), policy.PerPeriod(3, policy.Month)},
		"a month and a day":         {policy.PerPeriod(10, policy.Month), policy.PerPeriod(3, policy.Day)},
		"a day and a day's window":  {policy.PerPeriod(10, policy.Day), policy.PerDay(3)},
		"a window and then a month": {policy.PerHour(10), policy.PerPeriod(3, policy.Month)},
	} {
		t.Run(name, func(t *testing.T) {
			inEveryStore(t, func(t *testing.T, s store.Store) {
				l := harness.New(t, oneAnHour, tenantlimit.WithStore(s))
				wide, narrow := pair[0], pair[1]
				assert.Equal(t, 3, takeUnnamed(t, l, 5, 0, wide, narrow))
				assert.EqualValues(t, 5, unnamedLeft(t, l, wide))

				require.NoError(t, l.Reset(t.Context(), "ann", tenantlimit.Quota{Budget: narrow}))
				d, err := l.Take(t.Context(), "ann", 1, tenantlimit.Quota{Budget: wide}, tenantlimit.Quota{Budget: narrow})
				require.NoError(t, err)
				assert.EqualValues(t, 2, d.Remaining)
				assert.EqualValues(t, 4, unnamedLeft(t, l, wide), "the other's reset leaves it alone")
			})
		})
	}
}

func TestAnUnnamedMonthOutlastsItsDaysAndRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "usage")
		daily, monthly := tenantlimit.Quota{Budget: policy.PerPeriod(2, policy.Day)}, tenantlimit.Quota{Budget: policy.PerPeriod(5, policy.Month)}
		var perDay []int
		for range 4 {
			s := openFileStore(t, path)
			l := harness.New(t, oneAnHour, tenantlimit.WithStore(s))
			allowed := 0
			for range 9 {
				d, err := l.Take(t.Context(), "ann", 1, daily, monthly)
				require.NoError(t, err)
				if d.Allowed {
					allowed++
				}
			}
			perDay = append(perDay, allowed)
			require.NoError(t, l.Close())
			require.NoError(t, s.Close())
			time.Sleep(24 * time.Hour)
		}
		assert.Equal(t, []int{2, 2, 1, 0}, perDay)
	})
}

// The file store's tests have a file that commit 12dfc7b wrote. This is what it wrote in Redis, with this month's dates.
func TestAnUnnamedMonthCountsItsFirstFormatOnRedis(t *testing.T) {
	awaitMidnightIfNear()
	start, end := new(store.Calendar).Bounds(store.Month, time.Now())
	micros := func(t time.Time) float64 { return float64(t.UnixMicro()) }
	// These are the period, an expiry, and the latest span's start, end, usage, reserves and generation.
	fields := [12]float64{float64(store.Month), micros(end.AddDate(0, 1, 0)), micros(start), micros(end), 3, 0, micros(start)}
	value, err := binary.Append(nil, binary.LittleEndian, fields)
	require.NoError(t, err)
	server := redistest.Start(t)
	server.Do("set", "tenantlimit:v1:{@ann}::%3Akey:period", string(value)+"g=ann&n=&p=%3Akey")

	s, err := redisstore.New(server.Client(), redisstore.WithTimeout(time.Minute))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	l := harness.New(t, oneAnHour, tenantlimit.WithStore(s))
	monthly := policy.PerPeriod(5, policy.Month)
	assert.Equal(t, 5, takeUnnamed(t, l, 9, 0, policy.PerPeriod(5, policy.Day)))
	assert.Equal(t, 5, takeUnnamed(t, l, 9, 0, policy.PerHour(5)))
	assert.Equal(t, 2, takeUnnamed(t, l, 9, 0, monthly))

	require.NoError(t, l.Reset(t.Context(), "ann", tenantlimit.Quota{Budget: monthly}))
	assert.Equal(t, 5, takeUnnamed(t, l, 9, 0, monthly))
}
