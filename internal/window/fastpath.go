package window

import "sync/atomic"

// A Swap is a charge that the fast path has prepared. The zero Swap is none.
type Swap struct {
	word     *atomic.Uint64
	old, new uint64
}

// Commit makes the charge. It reports false, and changes nothing, if s is the
// zero Swap or the page has changed since.
func (s Swap) Commit() bool { return s.word != nil && s.word.CompareAndSwap(s.old, s.new) }

// Stamp returns the stamp of the slot that s charges on p.
func (s Swap) Stamp(p *Page) int64 { return p.unpack(s.new).stamp }

// FastPath prepares what nearly every call on a busy counter is: a hit that has room
// and joins the newest slot, with nothing newly expired. It only reads, and refuses
// nothing: for any other call ok is false, and a [View] decides.
//
// TestFastPathAgreesWithView holds it to a view's answer, and BenchmarkFastPath shows its gain.
func (p *Page) FastPath(r *Request, now int64) (verdict Verdict, swap Swap, ok bool) {
	head, i := unpackHint(p.hint.Load())
	word := p.tail[i].Load()
	newest := p.unpack(word)
	now = p.catchUp(now, newest)
	if p.window != r.Window || isSealed(word) || p.stampAt(head) <= now-p.window {
		return Verdict{}, Swap{}, false
	}
	free := r.Limit - (newest.total - p.totalBefore(head))
	next, fits := p.pack(r.joined(newest, now))
	if free < r.Cost || !fits || !r.joins(p, newest.total-p.totalBeforeWord(i), now) {
		return Verdict{}, Swap{}, false
	}
	return Verdict{Allowed: true, Remaining: free, ResetAfter: r.untilExpiry(newest.stamp, now)}, Swap{&p.tail[i], word, next}, true
}
