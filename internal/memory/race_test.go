package memory

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// manual returns a table whose clock and sweeper the test drives.
func manual(maxKeys int) (*Table, *atomic.Int64) {
	elapsed := new(atomic.Int64)
	m := New(maxKeys, func() time.Time { return time.Time{}.Add(time.Duration(elapsed.Load())) })
	m.Close()
	m.epoch = time.Time{} // The table's time is then the elapsed time.
	return m, elapsed
}

func claimOf(spec Spec, part string, cost int64) *Claim {
	spec.Seal()
	return &Claim{Spec: &spec, Part: []byte(part), Hash: CounterHash(&spec, []byte(part)), Cost: cost}
}

func perMinute(name string, limit, cost int64) *Claim {
	return claimOf(Spec{Name: name, Limit: limit, Window: int64(time.Minute)}, "", cost)
}

func takeFor(m *Table, group string, claims ...*Claim) (admitted bool, err error) {
	ref := m.Open(group)
	return m.Take(&ref, claims, m.Now())
}

func peekFor(m *Table, group string, c *Claim) Result {
	ref, copied := m.Open(group), *c
	m.Peek(&ref, []*Claim{&copied}, m.Now())
	return copied.Result
}

func takeNow(t *testing.T, m *Table, c *Claim) Result {
	t.Helper()
	copied := *c
	_, err := takeFor(m, "g", &copied)
	require.NoError(t, err)
	return copied.Result
}

func keysOf(m *Table) int {
	keys, _ := m.Keys()
	return keys
}

// A stalled is a call that has stopped between its check and its charge, as a preempted one would.
type stalled struct {
	call
	Claim
}

func checkedAt(m *Table, c *Claim, now int64) *stalled {
	s := &stalled{call: call{table: m, ref: m.Open("g"), now: now}, Claim: *c}
	s.checkWindow(&s.Claim, c.Cost)
	return s
}

func checked(m *Table, c *Claim) *stalled { return checkedAt(m, c, m.Now()) }

func (s *stalled) settle() error {
	defer s.end()
	return s.chargeWindow(&s.Claim)
}

func (s *stalled) refund() { s.table.Refund(&s.ref, &s.Claim, s.Cost, s.table.Now()) }

func TestRacesWithTheSweeperLoseNoCount(t *testing.T) {
	m, elapsed := manual(1000)
	const keys, callers = 50, 3
	for round := range 200 {
		elapsed.Add(int64(time.Minute)) // every key is now idle
		limit := []int64{10, 1000}[round%2]
		var wg sync.WaitGroup
		wg.Go(m.sweep)
		for range callers {
			wg.Go(func() {
				c := perMinute("a", limit, 1)
				for i := range keys {
					_, err := takeFor(m, fmt.Sprint(i), c)
					assert.NoError(t, err)
				}
			})
		}
		wg.Wait()
		for i := range keys {
			require.Equal(t, limit-callers, peekFor(m, fmt.Sprint(i), perMinute("a", limit, 1)).Remaining)
		}
		require.Equal(t, keys, keysOf(m))
	}
}

func TestChargeSurvivesASweepAfterItsCheck(t *testing.T) {
	m, elapsed := manual(1000)
	c := perMinute("", 1, 1)
	takeNow(t, m, c)
	elapsed.Add(int64(time.Minute))

	s := checked(m, c)
	m.sweep()
	require.Zero(t, keysOf(m))
	require.NoError(t, s.settle())
	assert.True(t, s.Allowed)
	assert.False(t, takeNow(t, m, c).Allowed)
}

func TestFrozenPageBlocksNobody(t *testing.T) {
	m, _ := manual(1000)
	c := perMinute("", 1000, 1)
	takeNow(t, m, c)
	s := checked(m, c)
	defer s.end()
	require.True(t, s.view.Freeze())

	assert.EqualValues(t, 998, takeNow(t, m, c).Remaining)
	assert.False(t, s.removeWindow(s.counter, s.view.Page()))
}

func TestStaleClockReadingCannotOverAdmit(t *testing.T) {
	m, elapsed := manual(1000)
	c := perMinute("", 2, 1)
	takeNow(t, m, c)
	takeNow(t, m, c)
	stale := int64(30 * time.Second)
	elapsed.Store(int64(time.Minute))
	takeNow(t, m, c)

	s := checkedAt(m, c, stale)
	require.NoError(t, s.settle())
	require.True(t, s.Allowed)
	assert.Equal(t, time.Minute, takeNow(t, m, c).RetryAfter)
	assert.Equal(t, int64(time.Minute), s.Receipt.Stamp, "stamped when the room appeared, not before")
}

func TestRefundLeavesLaterHitsInPlace(t *testing.T) {
	for _, limit := range []int64{3, 300} {
		m, elapsed := manual(1000)
		c := perMinute("", limit, limit/3)
		takeNow(t, m, c)
		elapsed.Store(int64(10 * time.Second))
		s := checked(m, c)
		require.NoError(t, s.settle())
		elapsed.Store(int64(20 * time.Second))
		takeNow(t, m, c)

		s.refund()
		c.Cost = 2 * limit / 3
		assert.Equal(t, 40*time.Second, takeNow(t, m, c).RetryAfter)
		c.Cost = limit
		assert.Equal(t, time.Minute, takeNow(t, m, c).RetryAfter)
	}
}

// Each call's tightest counter is its own, so races for the shared one are lost
// after a charge and must be refunded.
func TestLostRacesAreRefunded(t *testing.T) {
	m, _ := manual(10_000)
	for round := range 300 {
		group := fmt.Sprint(round)
		var (
			wg    sync.WaitGroup
			total atomic.Int64
		)
		for caller := range 4 {
			wg.Go(func() {
				own, shared := perMinute(fmt.Sprint(caller), 50, 1), perMinute("shared", 6000, 1000)
				passed := int64(0)
				for range 6 {
					admitted, err := takeFor(m, group, own, shared)
					assert.NoError(t, err)
					if admitted {
						passed++
					}
				}
				assert.Equal(t, 50-passed, peekFor(m, group, own).Remaining)
				total.Add(passed)
			})
		}
		wg.Wait()
		require.EqualValues(t, 6, total.Load())
	}
}

func TestHashCollisionSharesNoBudget(t *testing.T) {
	m, _ := manual(1000)
	c := perMinute("", 2, 1)
	takeNow(t, m, c)

	other := m.Open("other")
	m.shardOf(other.hash).records.StoreLocked(other.hash, m.Open("g").record)
	_, err := takeFor(m, "other", c)
	require.ErrorIs(t, err, errCollision)
	assert.True(t, takeNow(t, m, c).Allowed)
}

// The test plays the winner of the race itself, between the call's check and its charges.
func TestLostRaceRefundsTheSlotThatWasCharged(t *testing.T) {
	for _, earlier := range []int64{1, 2, 3} {
		m, elapsed := manual(1000)
		own, shared := perMinute("own", 5, 1), perMinute("shared", 100, 100)
		for range earlier {
			takeNow(t, m, own)
		}
		elapsed.Store(int64(10 * time.Second))

		c, claims := call{table: m, ref: m.Open("g"), now: m.Now()}, []*Claim{shared, own}
		tightest, admitted := c.checkAll(claims)
		require.True(t, admitted)
		require.Equal(t, 1, tightest)
		require.True(t, takeNow(t, m, shared).Allowed)
		_, err := c.chargeAll(claims, tightest)
		c.end()
		require.NoError(t, err)

		require.NotSame(t, own.view.Page(), own.counter.page.Load(), "the tightest counter is charged first")
		assert.False(t, shared.Allowed)
		assert.Equal(t, 5-earlier, own.Remaining)
		assert.Equal(t, Result{Allowed: true, Remaining: 5 - earlier, ResetAfter: 50 * time.Second}, peekFor(m, "g", own))
	}
}

func TestRefundOfExpiredUnitsSparesLaterHits(t *testing.T) {
	m, elapsed := manual(1000)
	c := perMinute("", 1, 1)
	s := checked(m, c)
	require.NoError(t, s.settle())
	elapsed.Store(int64(time.Minute))
	require.True(t, takeNow(t, m, c).Allowed)

	s.refund()
	assert.False(t, takeNow(t, m, c).Allowed)
}

func TestDropSparesAKeyChargedSinceItWasRead(t *testing.T) {
	m, elapsed := manual(1000)
	c := perMinute("", 1, 1)
	takeNow(t, m, c)
	elapsed.Store(int64(time.Minute))
	idle := checked(m, c)
	require.True(t, takeNow(t, m, c).Allowed)

	assert.False(t, idle.drop(idle.counter, &idle.view))
	idle.end()
	assert.False(t, takeNow(t, m, c).Allowed)
}

func TestOnlyOneSuccessorReplacesAPage(t *testing.T) {
	m, _ := manual(1000)
	c := perMinute("", 2, 1)
	takeNow(t, m, c)
	require.True(t, checked(m, c).view.Freeze())
	s := checked(m, c)
	require.True(t, takeNow(t, m, c).Allowed)

	require.NoError(t, s.settle())
	assert.False(t, s.Allowed)
}
