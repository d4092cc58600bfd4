package window

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(p *Page, now int64) *View {
	v := new(View)
	v.Read(p, now, p.window)
	return v
}

// charge charges r through a view, and returns the counter's page afterwards.
func charge(t *testing.T, p *Page, r *Request, now int64) *Page {
	t.Helper()
	var v View
	v.Read(p, now, r.Window)
	_, next, ok := v.Charge(r)
	require.True(t, ok)
	if next != nil {
		return next
	}
	return p
}

func TestAPageHoldsItsSlotsExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		step, units := int64(1)<<random.IntN(48), int64(1)<<random.IntN(42)
		var slots []slot
		var s slot
		for range 1 + random.IntN(300) {
			s = slot{stamp: s.stamp + random.Int64N(step), total: s.total + 1 + random.Int64N(units)}
			slots = append(slots, s)
		}
		require.Equal(t, slots, read(newPage(slots, s.stamp+1, 0, 0), s.stamp).appendLive(nil))
	}
}

// The model is a list of hits. A page may keep a hit for a hundredth of the window too long, and no less than the window.
func TestUsageFollowsTheHitsWhateverTheHint(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	type hit struct{ at, stamp, units int64 }
	inPlace := 0
	for range 200 {
		r := &Request{
			Limit:     []int64{3, 100, 1000, 1 << 30}[random.IntN(4)],
			Window:    []int64{10_000, 1 << 40}[random.IntN(2)],
			Cost:      1,
			Algorithm: []Algorithm{Sliding, Exact}[random.IntN(2)],
		}
		p, now, hits := New(r, 0), int64(0), []hit{{units: 1}}
		unitsAfter := func(cutoff int64) (units int64) {
			for _, h := range hits {
				if h.at > cutoff {
					units += h.units
				}
			}
			return units
		}
		step := r.Window / []int64{2, 40, 400}[random.IntN(3)]
		for range 300 {
			now += 1 + random.Int64N(step)
			if random.IntN(20) == 0 {
				p.hint.Store(0)
			}
			v := read(p, now)
			require.GreaterOrEqual(t, v.Usage(), unitsAfter(now-r.Window))
			require.LessOrEqual(t, v.Usage(), unitsAfter(now-r.Window-r.Window/slotsPerWindow))

			recent := &hits[max(len(hits)-1-random.IntN(3), 0)]
			if half := recent.units / 2; random.IntN(3) == 0 && half > 0 && v.RefundInPlace(half, recent.stamp) {
				recent.units -= half
				inPlace++
			}
			r.Cost = 1 + random.Int64N(max(1, r.Limit>>random.IntN(14)))
			if read(p, now).Usage()+r.Cost <= r.Limit {
				p = charge(t, p, r, now)
				hits = append(hits, hit{at: now, stamp: now, units: r.Cost})
			}
		}
	}
	assert.Greater(t, inPlace, 200)
}

func TestRefundInPlaceLowersOnlyTheNewestSlot(t *testing.T) {
	r := &Request{Limit: 1e6, Window: 1000, Cost: 100}
	p := New(r, 0)
	require.True(t, read(p, 0).RefundInPlace(60, 0), "a page's first word can be lowered")
	require.Same(t, p, charge(t, p, r, 50))
	assert.False(t, read(p, 50).RefundInPlace(10, 0), "an older slot")
	assert.False(t, read(p, 50).RefundInPlace(100, 50), "a slot that would be empty")
	require.True(t, read(p, 50).RefundInPlace(60, 50))
	assert.Equal(t, []slot{{stamp: 0, total: 40}, {stamp: 50, total: 80}}, read(p, 50).appendLive(nil))

	require.True(t, read(p, 50).Freeze())
	assert.False(t, read(p, 50).RefundInPlace(1, 50), "a frozen page")
}

func TestAChargeIsSoundAfterItsWordReturnsToTheValueThatItRead(t *testing.T) {
	r := &Request{Limit: 1e6, Window: 1000, Cost: 100}
	p := New(r, 0)
	stalled := read(p, 0)
	charge(t, p, r, 0)
	require.True(t, read(p, 0).RefundInPlace(100, 0))

	_, next, ok := stalled.Charge(r)
	require.True(t, ok)
	require.Nil(t, next)
	assert.EqualValues(t, 200, read(p, 0).Usage())
}

func TestASlotClosesAHundredthOfAWindowAfterItsFirstHit(t *testing.T) {
	r := &Request{Limit: 1e6, Window: 1000, Cost: 1}
	p := New(r, 0)
	for _, now := range []int64{20, 25, 29, 30} {
		p = charge(t, p, r, now)
	}
	assert.Equal(t, []slot{{stamp: 0, total: 1}, {stamp: 29, total: 4}, {stamp: 30, total: 5}}, read(p, 30).appendLive(nil))
}

func TestStaleReadingMovesUpToTheNewestStamp(t *testing.T) {
	r := &Request{Limit: 1000, Window: 600, Cost: 1}
	p := charge(t, charge(t, New(r, 0), r, 0), r, 600)

	assert.EqualValues(t, 600, read(p, 300).Now())
	stamp, _, ok := read(p, 300).Charge(r)
	require.True(t, ok)
	assert.EqualValues(t, 600, stamp, "the room did not exist before 600")
}

func TestStaleReadingMovesUpToTheFloor(t *testing.T) {
	r := &Request{Limit: 2, Window: 60, Cost: 1}
	p := charge(t, New(r, 0), r, 30)
	p, ok := read(p, 60).Resize(60) // This drops the hit at 0, which was live at 45.
	require.True(t, ok)

	assert.EqualValues(t, 30, read(p, 45).RetryAfter(&Request{Limit: 2, Window: 60, Cost: 2}))
	stamp, _, ok := read(p, 45).Charge(r)
	require.True(t, ok)
	assert.EqualValues(t, 60, stamp, "the room did not exist before 60")
}

// A Fixed hit does not move the newest stamp, so nothing would bring a stale
// reading up to the time at which the older slot expired.
func TestFixedHitHidesNoSlotFromAStaleReading(t *testing.T) {
	r := &Request{Limit: 1000, Window: 600, Cost: 1}
	p := charge(t, New(r, 0), r, 300)
	r.Algorithm = Fixed
	p = charge(t, p, r, 600)
	assert.EqualValues(t, 3, read(p, 450).Usage())
}

// bothKinds runs f for hits that join a slot and for hits that open one.
func bothKinds(t *testing.T, f func(t *testing.T, p *Page, r *Request)) {
	t.Helper()
	for name, limit := range map[string]int64{"joins": 1000, "opens": 10} {
		t.Run(name, func(t *testing.T) {
			r := &Request{Limit: limit, Window: 600, Cost: 1}
			f(t, charge(t, New(r, 0), r, 0), r)
		})
	}
}

func TestChargeFailsEverythingReadBeforeIt(t *testing.T) {
	bothKinds(t, func(t *testing.T, p *Page, r *Request) {
		v := read(p, 0)
		require.Same(t, p, charge(t, p, r, 0))

		assert.False(t, v.RefundInPlace(1, 0))
		assert.False(t, v.Freeze())
		_, _, ok := v.Charge(r)
		assert.False(t, ok)
		_, _, ok = v.Charge(&Request{Limit: 10, Window: 600, Cost: 1, Algorithm: Exact})
		assert.False(t, ok)
		_, _, ok = v.Charge(&Request{Limit: 10, Window: 900, Cost: 1})
		assert.False(t, ok)
		_, ok = v.Resize(900)
		assert.False(t, ok)
		_, ok = v.Refund(&Request{Cost: 1, Algorithm: Exact}, 0)
		assert.False(t, ok)
		assert.EqualValues(t, 3, read(p, 0).Usage())
	})
}

func TestFrozenPageTakesNoCharge(t *testing.T) {
	bothKinds(t, func(t *testing.T, p *Page, r *Request) {
		stalled := read(p, 0)
		require.True(t, read(p, 0).Freeze())

		_, successor, ok := stalled.Charge(r)
		assert.False(t, ok && successor == nil, "the charge must not land on the frozen page")
		next := charge(t, p, r, 0)
		assert.EqualValues(t, 2, read(p, 0).Usage())
		assert.EqualValues(t, 3, read(next, 0).Usage())
	})
}

func TestRefundSparesOlderSlots(t *testing.T) {
	r := &Request{Limit: 10, Window: 60, Cost: 2}
	p := charge(t, charge(t, New(r, 0), r, 10), r, 20)
	p, ok := read(p, 20).Refund(&Request{Cost: 2, Algorithm: Exact}, 10)
	require.True(t, ok)
	assert.Equal(t, []slot{{stamp: 0, total: 2}, {stamp: 20, total: 4}}, read(p, 20).appendLive(nil))
}

func TestNewWindowNeedsANewPage(t *testing.T) {
	bothKinds(t, func(t *testing.T, p *Page, r *Request) {
		r.Window *= 2
		assert.Equal(t, r.Window, charge(t, p, r, 0).Window())
	})
}

func TestSlotClosesOnTimeAcrossANewPage(t *testing.T) {
	r := &Request{Limit: 1000, Window: 1000, Cost: 1}
	p := New(r, 0)
	require.True(t, read(p, 0).Freeze())
	p = charge(t, charge(t, p, r, 9), r, 10)
	assert.Equal(t, []slot{{stamp: 9, total: 2}, {stamp: 10, total: 3}}, read(p, 10).appendLive(nil))
}
