package store

import "sort"

// slotsPerWindow sets the resolution of the Sliding algorithm. Only the oldest
// live slot can hold hits that have truly expired, and all but its last hit
// come to less than limit/slotsPerWindow.
const slotsPerWindow = 100

// A view is a page as it stood at one instant. Making one only reads.
type view struct {
	page           *page
	now            int64
	word           uint64 // the newest slot as read
	oldest, newest slot   // oldest is the oldest live one, if there is one
	last           int    // index of the newest slot
	head           int    // index of the oldest live slot; last+1 if there is none
	expired        int64  // units before head
}

// read fills v from p.
func (v *view) read(p *page, now, window int64) {
	hint := p.hint.Load()
	i := int(uint32(hint))
	word := p.tail[i].Load()
	for word&sealed != 0 && i+1 < len(p.tail) {
		next := p.tail[i+1].Load()
		if next&used == 0 {
			break
		}
		i, word = i+1, next
	}
	newest, head, last := p.unpack(word), int(hint>>32), int(p.closed)+i

	// A caller with an old clock reading may find slots gone that were live at
	// that reading. It moves up to the time at which they went.
	now = max(now, p.floor, newest.stamp)
	v.page, v.now, v.word, v.newest, v.last = p, now, word, newest, last

	// What has expired under the page's window stays expired under a longer one.
	cutoff := now - min(window, p.window)
	if newest.stamp <= cutoff {
		v.head, v.expired = last+1, newest.total
		return
	}
	if v.head = head; head == 0 && last == 0 {
		v.oldest, v.expired = newest, 0
		return
	}
	if v.oldest, v.expired = p.at(head); v.oldest.stamp <= cutoff {
		v.skipExpired(cutoff)
	}
	if v.head == last { // the word may have changed since it was read
		v.oldest = newest
	}
}

// skipExpired moves head on to the first slot after cutoff. It is mostly the next.
func (v *view) skipExpired(cutoff int64) {
	v.head++
	if v.oldest, v.expired = v.page.at(v.head); v.oldest.stamp <= cutoff {
		v.head = v.search(func(s slot) bool { return s.stamp > cutoff })
		v.oldest, v.expired = v.page.at(v.head)
	}
}

// search returns the index of the first live slot that f holds for, or the last.
func (v *view) search(f func(slot) bool) int {
	return v.head + sort.Search(v.last-v.head, func(i int) bool {
		s, _ := v.page.at(v.head + i)
		return f(s)
	})
}

func (v *view) usage() int64 { return v.newest.total - v.expired }

// stampAt returns the stamp of the first live slot that reaches total.
func (v *view) stampAt(total int64) int64 {
	if v.oldest.total >= total {
		return v.oldest.stamp
	}
	return v.searchStamp(total)
}

func (v *view) searchStamp(total int64) int64 {
	s := v.newest
	if i := v.search(func(s slot) bool { return s.total >= total }); i < v.last {
		s, _ = v.page.at(i)
	}
	return s.stamp
}

// A hit is where a charge goes.
type hit struct {
	slot       // the newest slot, once charged
	joins bool // it replaces the view's newest slot instead of following it
}

// closesAt is the end of a slot that opens now.
func closesAt(now int64, c *Counter) int64 { return now + int64(c.Window)/slotsPerWindow }

// charge places c's cost by its algorithm, and tries to record it in the page's
// tail. If the page cannot hold it, fits is false; otherwise won says whether
// the view was still current.
func (v *view) charge(c *Counter) (h hit, won, fits bool) {
	p, live := v.page, v.head <= v.last
	i := v.last - int(p.closed)

	h.stamp, h.total = v.now, v.newest.total+c.Cost
	fills := true // the slot can take no further hit
	switch {
	case c.Algorithm == Fixed:
		if h.joins, fills = live, false; live {
			h.stamp = v.newest.stamp
		}
	case c.Algorithm == Sliding && c.Limit > slotsPerWindow:
		held := v.newest.total - p.totalBefore(i)
		if h.joins = live && held*slotsPerWindow < c.Limit && v.now < p.closesAt.Load(); !h.joins {
			held = 0
		}
		fills = (held+c.Cost)*slotsPerWindow >= c.Limit
	}

	word, fits := p.pack(h.slot)
	if fills {
		word |= sealed
	}
	switch {
	case !fits, p.window != int64(c.Window):
		return h, false, false
	case h.joins:
		fits = v.word&sealed == 0
		won = fits && p.tail[i].CompareAndSwap(v.word, word)
		if won && h.stamp == v.now { // the stamp brings older clock readings up to this head
			p.hint.Store(uint64(v.head)<<32 | uint64(i))
		}
		return h, won, fits
	case i+1 == len(p.tail), p.tail[i+1].Load() == blocked:
		return h, false, false
	case !v.seal(), !p.tail[i+1].CompareAndSwap(0, word):
		return h, false, true
	}
	if !fills {
		p.closesAt.Store(closesAt(v.now, c))
	}
	p.hint.Store(uint64(v.head)<<32 | uint64(i+1))
	return h, true, true
}

// seal ends the newest slot, unless it has changed since the view.
func (v *view) seal() bool {
	word := &v.page.tail[v.last-int(v.page.closed)]
	return v.word&sealed != 0 || word.CompareAndSwap(v.word, v.word|sealed)
}

// freeze makes the page immutable, unless it has changed since the view.
func (v *view) freeze() bool {
	if !v.seal() {
		return false
	}
	rest := v.page.tail[v.last-int(v.page.closed)+1:]
	return len(rest) == 0 || rest[0].CompareAndSwap(0, blocked) || rest[0].Load() == blocked
}

// appendLive appends the live slots of a frozen page, with totals that start
// again from zero so that they never wrap.
func (v *view) appendLive(slots []slot) []slot {
	for i := v.head; i <= v.last; i++ {
		s, _ := v.page.at(i)
		s.total -= v.expired
		slots = append(slots, s)
	}
	return slots
}

// withdraw takes units that were charged at stamp back out of slots. They are
// in the first slot stamped then or later, or in a twin with the same stamp.
func withdraw(slots []slot, stamp, units int64) []slot {
	kept := slots[:0]
	var before, withdrawn int64
	for _, s := range slots {
		held := s.total - before
		before = s.total
		if s.stamp >= stamp {
			n := min(held, units-withdrawn)
			held, withdrawn = held-n, withdrawn+n
		}
		if held > 0 {
			kept = append(kept, slot{stamp: s.stamp, total: s.total - withdrawn})
		}
	}
	return kept
}
