package policy

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/overrideaccess"
)

// A wallClock can be stepped, and counts its readings.
type wallClock struct{ step, readings atomic.Int64 }

func (c *wallClock) now() time.Time {
	c.readings.Add(1)
	return time.Now().Add(time.Duration(c.step.Load()))
}

func newClockedSet(t *testing.T) (*Set, *wallClock) {
	eachUser := Rule{Name: "each", Per: ByKey, Key: "user", Budget: PerHour(2)}
	s, err := NewSet(Config{Default: Policy{Budget: PerHour(5), Rules: []Rule{eachUser}}}, WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	clock := new(wallClock)
	s.now = clock.now
	return s, clock
}

func lasting(tenant string, length time.Duration) Override {
	return Override{Tenant: tenant, Budget: PerHour(1), Reason: "r", Until: time.Now().Add(length)}
}

// callLimit returns the main limit that a tenant's call meets.
func callLimit(s *Set, tenant string) int64 {
	profile, _ := compiled.Of(s).Load().Profile(tenant, "")
	return profile.Main.Counter.Limit
}

func TestAnIdleSetDoesNothingUntilAnOverrideEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const year = 365 * 24 * time.Hour
		s, clock := newClockedSet(t)
		require.NoError(t, s.SetOverride(lasting("acme", year)))
		assert.EqualValues(t, 1, callLimit(s, "acme"))
		clock.readings.Store(0)

		time.Sleep(year)
		synctest.Wait()
		assert.EqualValues(t, 2, clock.readings.Load(), "one check after the call, and one at the end")
		assert.EqualValues(t, 5, callLimit(s, "acme"))
	})
}

func TestAStepOfTheWallClockEndsAnOverride(t *testing.T) {
	for name, story := range map[string]func(t *testing.T, s *Set, step func()){
		"under steady calls": func(t *testing.T, s *Set, step func()) {
			for range 100 {
				time.Sleep(3 * time.Second)
				assert.EqualValues(t, 1, callLimit(s, "acme"))
			}
			step()
			time.Sleep(clockCheckInterval)
		},
		"when calls resume": func(_ *testing.T, s *Set, step func()) {
			callLimit(s, "acme")
			time.Sleep(time.Minute)
			step()
			callLimit(s, "acme")
			time.Sleep(clockCheckInterval)
		},
		"when an operator looks": func(t *testing.T, s *Set, step func()) {
			step()
			assert.Empty(t, s.Overrides())
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, clock := newClockedSet(t)
				require.NoError(t, s.SetOverride(lasting("acme", time.Hour)))
				story(t, s, func() { clock.step.Store(int64(time.Hour)) })
				synctest.Wait()
				assert.EqualValues(t, 5, callLimit(s, "acme"))
			})
		})
	}
}

func TestAStepBackKeepsAnOverrideUntilItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, clock := newClockedSet(t)
		require.NoError(t, s.SetOverride(lasting("acme", time.Hour)))
		clock.step.Store(int64(-time.Hour))
		time.Sleep(2*time.Hour - 1)
		assert.EqualValues(t, 1, callLimit(s, "acme"))
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		assert.EqualValues(t, 5, callLimit(s, "acme"))
	})
}

func TestCallsMeetEachOverrideUntilItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := newClockedSet(t)
		random := rand.New(rand.NewPCG(1, 2))
		ends := map[string]time.Time{}
		for range 2000 {
			o := lasting(fmt.Sprint(random.IntN(20)), time.Duration(1+random.IntN(60))*time.Second)
			switch random.IntN(4) {
			case 0:
				require.NoError(t, s.SetOverride(o))
			case 1:
				o.Until = o.Until.Add(-20 * time.Second)
				require.NoError(t, overrideaccess.Of(s).Merge([]Override{o}))
			case 2:
				require.Equal(t, ends[o.Tenant].After(time.Now()), s.ClearOverride(o.Tenant, "ops"))
				o.Until = time.Time{}
			default:
				time.Sleep(time.Duration(random.IntN(10)) * time.Second)
				synctest.Wait()
				o.Until = ends[o.Tenant]
			}
			ends[o.Tenant] = o.Until
			for tenant, end := range ends {
				require.Equal(t, end.After(time.Now()), callLimit(s, tenant) == 1)
			}
		}
	})
}

func TestEachChangeIsSeenWhileCallsGoOn(t *testing.T) {
	s, _ := newClockedSet(t)
	require.NoError(t, s.SetOverride(lasting("other", time.Hour)))
	var done atomic.Bool
	var caller sync.WaitGroup
	defer caller.Wait()
	defer done.Store(true)
	caller.Go(func() {
		for !done.Load() {
			callLimit(s, "acme")
		}
	})
	for range 200 {
		for _, change := range []struct {
			apply func()
			limit int64
		}{
			{func() { require.NoError(t, s.SetOverride(lasting("acme", time.Hour))) }, 1},
			{func() { require.NoError(t, s.SetTenant("acme", Policy{Budget: PerHour(9)})) }, 1},
			{func() { s.ClearOverride("acme", "ops") }, 9},
			{func() { s.DeleteTenant("acme") }, 5},
		} {
			before := compiled.Of(s).Load().Version()
			change.apply()
			require.Equal(t, change.limit, callLimit(s, "acme"))
			unchanged := before == compiled.Of(s).Load().Version()
			require.False(t, unchanged, "a stream would miss the change")
		}
	}
}
