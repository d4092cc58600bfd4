package window

import (
	"math/rand/v2"
	"slices"
	"sync/atomic"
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

func clone(p *Page) *Page {
	c := &Page{
		tail: make([]atomic.Uint64, len(p.tail)), base: p.base, window: p.window, floor: p.floor,
		history: p.history, closedTotal: p.closedTotal, closed: p.closed,
		ageSize: p.ageSize, totalSize: p.totalSize, entrySize: p.entrySize,
	}
	for i := range p.tail {
		c.tail[i].Store(p.tail[i].Load())
	}
	c.hint.Store(p.hint.Load())
	c.closesAt.Store(p.closesAt.Load())
	return c
}

func TestFastPathAgreesWithView(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	joins := 0
	for range 300 {
		r := &Request{
			Limit:     []int64{3, 100, 101, 1000, 1 << 30}[random.IntN(5)],
			Window:    []int64{1000, 1 << 40}[random.IntN(2)],
			Cost:      1,
			Algorithm: Algorithm(random.IntN(3)),
		}
		p, clock := New(r, 0), int64(0)
		step := r.Window / []int64{2, 20, 400}[random.IntN(3)]
		for range 200 {
			clock += random.Int64N(step + 1)
			now := clock
			r.Cost = 1 + random.Int64N(max(1, r.Limit>>random.IntN(12)))
			switch random.IntN(30) {
			case 0, 1, 2:
				now -= random.Int64N(r.Window)
			case 3:
				p.hint.Store(0)
			case 4:
				r.Algorithm = Algorithm(random.IntN(3))
			case 5:
				r.Window += r.Window / 10
			}

			var v View
			v.Read(p, now, r.Window)
			want, twin := v.Verdict(r), clone(p)
			got, swap, ok := twin.FastPath(r, now)
			if want.Allowed {
				p = charge(t, p, r, now)
			}
			if !ok {
				require.Zero(t, swap)
				continue
			}
			require.Equal(t, want, got)
			require.Equal(t, want.Allowed, swap.Commit())
			wantSlots, gotSlots := read(p, now).appendLive(nil), read(twin, now).appendLive(nil)
			require.True(t, slices.Equal(wantSlots, gotSlots), "the view left %v, and the fast path %v", wantSlots, gotSlots)
			joins++
			if want.Allowed && random.IntN(2) == 0 {
				p = twin
			}
		}
	}
	assert.Greater(t, joins, 1000, "calls must reach the fast path")
}

func TestStaleReadingMovesUpToTheNewestStamp(t *testing.T) {
	r := &Request{Limit: 1000, Window: 600, Cost: 1}
	p := charge(t, charge(t, New(r, 0), r, 0), r, 600)

	assert.EqualValues(t, 600, read(p, 300).Now())
	_, swap, ok := p.FastPath(r, 300)
	require.True(t, ok)
	assert.EqualValues(t, 600, swap.Stamp(p), "the room did not exist before 600")
}

func TestStaleReadingMovesUpToTheFloor(t *testing.T) {
	r := &Request{Limit: 2, Window: 60, Cost: 1}
	p := charge(t, New(r, 0), r, 30)
	p, ok := read(p, 60).Resize(60) // This drops the hit at 0, which was live at 45.
	require.True(t, ok)

	assert.EqualValues(t, 30, read(p, 45).Verdict(&Request{Limit: 2, Window: 60, Cost: 2}).RetryAfter)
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

// bothKinds runs f for hits that join a slot and for hits that open one. The fast path takes the first.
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
		_, swap, ok := p.FastPath(r, 0)
		require.Equal(t, !r.fills(r.Cost), ok)
		require.Same(t, p, charge(t, p, r, 0))

		assert.False(t, swap.Commit())
		assert.False(t, v.Freeze())
		_, _, ok = v.Charge(r)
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
		_, swap, ok := p.FastPath(r, 0)
		require.Equal(t, !r.fills(r.Cost), ok)
		require.True(t, read(p, 0).Freeze())

		assert.False(t, swap.Commit())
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
		_, _, ok := p.FastPath(r, 0)
		assert.False(t, ok)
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
