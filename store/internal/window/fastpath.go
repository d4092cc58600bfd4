package window

import "sync/atomic"

// maxSkipped is how many expired slots the fast path steps over. Beyond that,
// a view's binary search is quicker.
const maxSkipped = 3

// A Swap is a charge that the fast path has prepared. The zero Swap is none.
type Swap struct {
	word     *atomic.Uint64
	old, new uint64
	hint     uint64 // It is zero unless the swap opens a slot.
}

// Commit makes the charge on p, the page that prepared s. It reports false, and
// changes nothing, if s is the zero Swap or p has changed since.
func (s Swap) Commit(p *Page) bool {
	if s.word == nil || !s.word.CompareAndSwap(s.old, s.new) {
		return false
	}
	if s.hint != 0 {
		p.hint.Store(s.hint)
	}
	return true
}

// Stamp returns the stamp of the slot that s charges on p.
func (s Swap) Stamp(p *Page) int64 { return p.unpack(s.new).stamp }

// FastPath decides what nearly every call on a busy counter is: a hit that
// joins the newest slot, a hit that fills a slot of its own, or a refusal that
// the oldest slot's expiry would lift. For any other call ok is false, and the
// caller must use a [View]. It only reads; an allowed call comes with the Swap
// that charges it.
//
// It must answer as a view does, and TestFastPathAgreesWithView holds it to that.
// BenchmarkFastPath shows its gain.
func (p *Page) FastPath(r *Request, now int64) (verdict Verdict, swap Swap, ok bool) {
	head, i := unpackHint(p.hint.Load())
	current := &p.tail[i]
	word := current.Load()
	if p.window != r.Window {
		return Verdict{}, Swap{}, false
	}
	if isSealed(word) && i+1 < len(p.tail) && p.tail[i+1].Load() != 0 {
		return Verdict{}, Swap{}, false // The hint is behind, or the page is frozen.
	}
	newest := p.unpack(word)
	now = p.catchUp(now, newest)
	cutoff := now - p.window
	if newest.stamp <= cutoff {
		return Verdict{}, Swap{}, false
	}

	last, oldestStamp := int(p.closed)+i, newest.stamp
	for tooFar := head + maxSkipped; head < last; head++ {
		if stamp := p.stampAt(head); stamp > cutoff {
			oldestStamp = stamp
			break
		}
		// A join stores no hint, so later calls would step over the same slots.
		if !isSealed(word) || head == tooFar {
			return Verdict{}, Swap{}, false
		}
	}
	expired := p.totalBefore(head)
	free := r.Limit - (newest.total - expired)

	if free < r.Cost {
		// The oldest slot is sure to free one unit, and the newest to free enough.
		needed := r.totalToExpire(newest)
		if needed > expired+1 && head < last && needed > p.totalBefore(head+1) {
			return Verdict{}, Swap{}, false
		}
		return r.refuse(free, oldestStamp, newest.stamp, now), Swap{}, true
	}
	if !isSealed(word) {
		if !r.joins(p, newest.total-p.totalBeforeWord(i), now) {
			return Verdict{}, Swap{}, false
		}
		next, fits := p.pack(r.joined(newest, now))
		if !fits {
			return Verdict{}, Swap{}, false
		}
		return r.allow(free, newest.stamp, now), Swap{word: current, old: word, new: next}, true
	}
	next, fits := p.pack(slot{stamp: now, total: newest.total + r.Cost})
	if !fits || !r.fills(r.Cost) || i+1 == len(p.tail) {
		return Verdict{}, Swap{}, false
	}
	return r.allow(free, newest.stamp, now), Swap{word: &p.tail[i+1], new: next | sealed, hint: packHint(head, i+1)}, true
}
