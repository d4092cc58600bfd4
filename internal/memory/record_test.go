package memory

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit/internal/calendar"
)

func monthly(limit int64) *Claim {
	return claimOf(Spec{Name: "month", Kind: Periodic, Period: calendar.Month, Limit: limit}, "", 1)
}

func recordsOf(m *Table) int { return len(slices.Collect(m.records())) }

// An expiring is an attachment that is gone at a given time.
type expiring struct {
	Link
	at     int64
	sweeps atomic.Int64
}

func (e *expiring) Sweep(now int64) (gone bool, again int64) {
	e.sweeps.Add(1)
	return now >= e.at, e.at
}

func attach(m *Table, group string, o *Owner, a *expiring) Attachment {
	ref := m.Open(group)
	return m.Attach(&ref, o, a, a.at)
}

func TestAnOldRefFindsTheGroupsNewRecord(t *testing.T) {
	for name, c := range map[string]*Claim{"window": perMinute("", 1, 1), "quota": monthly(1)} {
		t.Run(name, func(t *testing.T) {
			m, elapsed := manual(1000)
			beforeAny := m.Open("g")
			takeNow(t, m, perMinute("other", 1, 1))
			removed := m.Open("g")
			elapsed.Add(int64(time.Minute))
			m.sweep()
			require.Zero(t, recordsOf(m))
			require.True(t, takeNow(t, m, c).Allowed)

			for _, ref := range []Ref{beforeAny, removed} {
				admitted, err := m.Take(&ref, []*Claim{c}, m.Now())
				require.NoError(t, err)
				assert.False(t, admitted)
				assert.Equal(t, m.Open("g"), ref)
			}
		})
	}
}

func TestACallThatChargesNothingLeavesNoRecord(t *testing.T) {
	m, _ := manual(1)
	peekFor(m, "peeked", monthly(1))
	takeNow(t, m, monthly(1))
	for _, c := range []*Claim{monthly(1), perMinute("", 1, 1)} {
		_, err := takeFor(m, "late", c)
		require.ErrorIs(t, err, ErrFull)
	}
	assert.Equal(t, 1, recordsOf(m))
}

func TestAWindowAndAQuotaAreChargedTogetherOrNotAtAll(t *testing.T) {
	m, _ := manual(1000)
	var admitted atomic.Int64
	var wg sync.WaitGroup
	for caller := range 4 {
		wg.Go(func() {
			claims := []*Claim{perMinute("", 300, 1), monthly(1000)}[:1+caller%2]
			for range 200 {
				if ok, _ := takeFor(m, "g", claims...); ok && len(claims) == 2 {
					admitted.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.Zero(t, peekFor(m, "g", perMinute("", 300, 1)).Remaining)
	assert.Equal(t, 1000-admitted.Load(), peekFor(m, "g", monthly(1000)).Remaining)
}

func TestEachOwnerHasItsOwnAttachment(t *testing.T) {
	m, elapsed := manual(1000)
	one, two := new(Owner), new(Owner)
	first, second := &expiring{at: 10}, &expiring{at: 20}
	require.Same(t, first, attach(m, "g", one, first))
	require.Same(t, first, attach(m, "g", one, second))
	require.Same(t, second, attach(m, "g", two, second))
	assert.Equal(t, []Attachment{first}, slices.Collect(m.Attachments(one)))

	elapsed.Store(10)
	m.sweep()
	ref := m.Open("g")
	assert.Nil(t, ref.Attached(one))
	assert.Same(t, second, ref.Attached(two))
	assert.Zero(t, second.sweeps.Load(), "it is not due")

	m.Detach(two)
	assert.Zero(t, recordsOf(m))
	assert.Zero(t, m.bareRecords.Load())
}

func TestRecordsWithOnlyAttachmentsAreBounded(t *testing.T) {
	m, elapsed := manual(2)
	o, lasting := new(Owner), &expiring{at: int64(time.Hour)}
	require.NotNil(t, attach(m, "a", o, &expiring{at: lasting.at}))
	require.NotNil(t, attach(m, "b", o, &expiring{at: lasting.at}))
	assert.Nil(t, attach(m, "c", o, &expiring{at: lasting.at}))

	for i := range 10 {
		group := fmt.Sprint(i)
		_, err := takeFor(m, group, perMinute("", 1, 1))
		require.NoError(t, err, "attachments take no room from counters")
		assert.Equal(t, i < 2, attach(m, group, o, &expiring{at: lasting.at}) != nil)
		elapsed.Add(int64(time.Minute))
		m.sweep()
	}
	assert.Equal(t, 4, recordsOf(m))
}

func TestCountersListsThoseWithAPart(t *testing.T) {
	m, elapsed := manual(1000)
	spec := Spec{Name: "user", Limit: 5, Window: int64(time.Minute)}
	ann, long := claimOf(spec, "ann", 1), claimOf(spec, strings.Repeat("b", 500), 1)
	takeNow(t, m, ann)
	elapsed.Store(int64(time.Second))
	takeNow(t, m, long)
	takeNow(t, m, claimOf(spec, "", 1))
	spec.Name = "other"
	takeNow(t, m, claimOf(spec, "ann", 1))

	ref := m.Open("g")
	want := map[uint64]int64{ann.Hash: int64(time.Minute), long.Hash: int64(61 * time.Second)}
	assert.Equal(t, want, maps.Collect(m.Counters(&ref, ann.Spec)))

	quota := claimOf(Spec{Name: "user", Kind: Periodic, Period: calendar.Hour, Limit: 5}, "ann", 1)
	takeNow(t, m, quota)
	assert.Equal(t, map[uint64]int64{quota.Hash: int64(time.Hour)}, maps.Collect(m.Counters(&ref, quota.Spec)))
}

func TestAnIdleTableSleepsUntilSomethingIsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(1000, nil)
		defer m.Close()
		takeNow(t, m, monthly(10))
		takeNow(t, m, perMinute("", 10, 1))
		a := &expiring{at: m.Now() + int64(time.Hour)}
		attach(m, "attached", new(Owner), a)

		time.Sleep(2 * time.Hour)
		assert.Equal(t, 1, recordsOf(m))
		assert.EqualValues(t, 1, a.sweeps.Load())
		_, pending := m.untilSweep(time.Hour, 0)
		assert.True(t, pending)
		assert.Greater(t, time.Duration(m.sweeper.firstStale.Load()-m.Now()), 31*24*time.Hour)

		time.Sleep(365 * 24 * time.Hour)
		assert.Zero(t, recordsOf(m))
		_, pending = m.untilSweep(time.Hour, 0)
		assert.False(t, pending)
	})
}

func TestUnixNanoIsTheDate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := New(1, nil)
		defer m.Close()
		for _, pause := range []time.Duration{0, time.Millisecond, time.Hour} {
			time.Sleep(pause)
			assert.Equal(t, time.Now().UnixNano(), m.UnixNano(m.Now()))
		}
	})
}

func TestTheJournalRestoresLongIdentities(t *testing.T) {
	long := strings.Repeat("x", 500)
	claims := []*Claim{
		claimOf(Spec{Name: long, Limit: 1, Window: int64(time.Hour)}, long, 1),
		claimOf(Spec{Name: long, Kind: Periodic, Period: calendar.Year, Limit: 1}, long, 1),
	}
	synctest.Test(t, func(t *testing.T) {
		before, after := New(10, nil), New(10, nil)
		defer before.Close()
		defer after.Close()
		j := before.Follow(time.Minute)
		_, err := takeFor(before, long, claims...)
		require.NoError(t, err)
		require.Len(t, j.Changed(), 1)

		require.NoError(t, after.Follow(time.Minute).Restore(j.AppendChanges(nil)))
		for _, c := range claims {
			assert.False(t, peekFor(after, long, c).Allowed)
		}
	})
}

func TestAttachBringsASweepForward(t *testing.T) {
	m, elapsed := manual(1000)
	var o Owner
	ref, kept := m.Open("acme"), &expiring{at: m.Now() + int64(time.Second)}
	m.Attach(&ref, &o, kept, m.Now()+int64(time.Hour))
	require.Same(t, kept, m.Attach(&ref, &o, new(expiring), kept.at))
	m.Attach(&ref, &o, new(expiring), m.Now()+int64(time.Hour))

	elapsed.Add(int64(2 * time.Second))
	m.sweep()
	require.Nil(t, ref.Attached(&o))
}
