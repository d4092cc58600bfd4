package window

import "sort"

// A View is a page as it stood at one instant. Making one only reads.
type View struct {
	page    *Page
	now     int64
	word    uint64 // It is the newest slot's word, as it was read.
	newest  slot
	last    int   // It is the index of the newest slot.
	head    int   // It is the index of the oldest live slot, or last+1 if none is live.
	expired int64 // It is the total of the slots before head.
}

// Read fills v from p, as seen at now through the given window.
func (v *View) Read(p *Page, now, window int64) {
	head, i := unpackHint(p.hint.Load())
	word := p.tail[i].Load()
	for isSealed(word) && i+1 < len(p.tail) {
		next := p.tail[i+1].Load()
		if next&used == 0 {
			break
		}
		i, word = i+1, next
	}
	v.page, v.word, v.newest = p, word, p.unpack(word)
	v.head, v.last = head, int(p.closed)+i
	v.now = p.catchUp(now, v.newest)

	// What has expired under the page's window stays expired under a longer one.
	cutoff := v.now - min(window, p.window)
	if v.newest.stamp <= cutoff {
		v.head, v.expired = v.last+1, v.newest.total
		return
	}
	v.head = v.search(func(s slot) bool { return s.stamp > cutoff })
	v.expired = p.totalBefore(v.head)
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
	if v.head < v.last {
		oldest = p.slotAt(v.head)
	} else if recorded := p.closesAt.Load() - span; recorded >= opened {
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

// search returns the index of the first slot from head on that f holds for, or
// else that of the newest. It never loads the newest, which may have changed.
func (v *View) search(f func(slot) bool) int {
	// The answer is mostly one of the first two.
	from := v.head
	for ; from < min(v.head+2, v.last); from++ {
		if f(v.page.slotAt(from)) {
			return from
		}
	}
	return from + sort.Search(v.last-from, func(i int) bool { return f(v.page.slotAt(from + i)) })
}

// Page returns the page that was read.
func (v *View) Page() *Page { return v.page }

// Now returns the view's time, which is later than the caller's if that was stale.
func (v *View) Now() int64 { return v.now }

// NewestStamp returns the stamp of the newest slot, live or not.
func (v *View) NewestStamp() int64 { return v.newest.stamp }

// Usage returns the number of units that still count.
func (v *View) Usage() int64 { return v.newest.total - v.expired }

// Verdict judges r, whose window is the one that the view was read with.
func (v *View) Verdict(r *Request) Verdict {
	if v.Usage() == 0 {
		return Verdict{Allowed: true, Remaining: r.Limit}
	}
	free := r.Limit - v.Usage()
	verdict := Verdict{Allowed: free >= r.Cost, Remaining: free, ResetAfter: r.untilExpiry(v.newest.stamp, v.now)}
	if !verdict.Allowed {
		verdict.RetryAfter = r.untilExpiry(v.stampReaching(v.newest.total+r.Cost-r.Limit), v.now)
	}
	return verdict
}

// stampReaching returns the stamp of the first live slot that reaches total.
func (v *View) stampReaching(total int64) int64 {
	i := v.search(func(s slot) bool { return s.total >= total })
	if i == v.last {
		return v.newest.stamp
	}
	return v.page.stampAt(i)
}
