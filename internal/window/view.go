package window

import "sort"

// A View is a page as it stood at one instant. Making one only reads.
type View struct {
	page     *Page
	now      int64
	word     uint64 // It is the newest slot's word, as it was read.
	lastWord int    // It is that word's index in the tail.
	newest   slot
	head     int   // It is the index of the oldest live slot, or last()+1 if none is live.
	expired  int64 // It is the total of the slots before head.
}

// Read fills v from p, as seen at now through the given window.
func (v *View) Read(p *Page, now, window int64) {
	head, i := unpackHint(p.hint.Load())
	word := p.word(i)
	for isSealed(word) && i+1 < int(p.tailLen) {
		next := p.word(i + 1)
		if next&used == 0 {
			break
		}
		i, word = i+1, next
	}
	stamp, total := p.stampOf(word), p.totalOf(word)
	now = max(now, p.floor, stamp)
	v.page, v.now, v.word, v.lastWord = p, now, word, i
	v.newest.stamp, v.newest.total = stamp, total

	// What has expired under the page's window stays expired under a longer one.
	cutoff := now - min(window, p.window)
	last := int(p.closed) + i
	switch {
	case p.isAllAfter(cutoff):
		v.head, v.expired = 0, 0
	case stamp <= cutoff:
		v.head, v.expired = last+1, total
	default:
		v.head, v.expired = p.firstLive(head, last, cutoff)
	}
}

// isAllAfter reports true only if every slot is stamped after cutoff. It reads no slot: none in
// the tail is older than the base, and the age of each in the history fits in ageBits.
func (p *Page) isAllAfter(cutoff int64) bool { return (p.base.stamp-cutoff)>>(p.ageBits&63) > 0 }

// nearby is how many slots are tried in turn before a binary search. The answer is mostly among them.
const nearby = 2 * hintStride

// firstLive returns the first slot from head on that is stamped after cutoff, and the total of those before
// it. The slot at last is known to be live. It may have changed since it was read, so it is never loaded.
func (p *Page) firstLive(head, last int, cutoff int64) (live int, expired int64) {
	for searchFrom := head + nearby; head < last; {
		i := head
		if head >= searchFrom {
			i += (last - head) >> 1
		}
		var stamp int64
		if closed := int(p.closed); i < closed {
			stamp = p.closedStamp(i)
		} else {
			stamp = p.stampOf(p.word(i - closed))
		}
		if stamp > cutoff {
			last = i
		} else {
			head = i + 1
		}
	}
	if head == 0 {
		return 0, 0
	}
	return head, p.totalAt(head - 1)
}

// last returns the index of the newest slot.
func (v *View) last() int { return int(v.page.closed) + v.lastWord }

// closesAt returns when the newest slot is too old to join.
func (v *View) closesAt() int64 {
	if v.word&fresh != 0 {
		return v.newest.stamp + v.page.window/slotsPerWindow
	}
	return v.page.closesAt.Load()
}

// Prorate is for a view that was read with a shorter window than its page's. The
// oldest live slot may then have opened before the window did, and keeps only the
// share of its units that lies within. No hit on the counter is older than since.
//
// Only the newest slot's opening is recorded. Another is taken to have opened
// when the one before it ended, unless that implies a pause of more than the new
// window or of a slot's span. After such a pause the slot may well be one burst.
//
// Prorate returns the earliest stamp that can still be refunded. A slot that has
// lost units may no longer hold a charge, whose refund would come out of others.
func (v *View) Prorate(r *Request, since int64) (refundableFrom int64) {
	p := v.page
	if r.Algorithm != Sliding || v.Usage() == 0 {
		return since
	}
	opened, span := since, p.window/slotsPerWindow
	if v.head > 0 {
		opened = p.stampAt(v.head-1) + 1
	}
	oldest := v.newest
	if v.head < v.last() {
		oldest = p.slotAt(v.head)
	} else if recorded := v.closesAt() - span; recorded >= opened {
		opened = recorded
	} else {
		return since
	}
	cutoff := v.now - r.Window
	if opened >= cutoff || oldest.stamp-opened > span+min(span, r.Window) {
		return since
	}
	lost := int64(float64(oldest.total-v.expired) * float64(cutoff-opened) / float64(oldest.stamp-opened))
	if lost == 0 {
		return since
	}
	v.expired += lost
	return min(oldest.stamp+1, v.now)
}

// Page returns the page that was read.
func (v *View) Page() *Page { return v.page }

// Now returns the view's time, which is later than the caller's if that was stale.
func (v *View) Now() int64 { return v.now }

// NewestStamp returns the stamp of the newest slot, live or not.
func (v *View) NewestStamp() int64 { return v.newest.stamp }

// Usage returns the number of units that still count.
func (v *View) Usage() int64 { return v.newest.total - v.expired }

// ResetAfter returns the wait until the counter is empty, under the window that the view was read with.
func (v *View) ResetAfter(window int64) int64 {
	if v.Usage() == 0 {
		return 0
	}
	return window - (v.now - v.newest.stamp)
}

// RetryAfter returns the wait until there is room for r, which there is not now.
func (v *View) RetryAfter(r *Request) int64 {
	p, last := v.page, v.last()
	mustExpire := v.newest.total + r.Cost - r.Limit
	i := v.head
	if i < last && p.totalAt(i) < mustExpire {
		i += sort.Search(last-i, func(n int) bool { return p.totalAt(v.head+n) >= mustExpire })
	}
	stamp := v.newest.stamp
	if i < last {
		stamp = p.stampAt(i)
	}
	return r.Window - (v.now - stamp)
}
