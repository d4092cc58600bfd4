package store

import (
	"sort"
	"time"
)

// slotsPerWindow sets the resolution of the Sliding algorithm. Only the oldest
// live slot can hold hits that have truly expired, and all but its last hit
// come to less than limit/slotsPerWindow.
const slotsPerWindow = 100

// A view is a page as it stood at one instant. Making one only reads.
type view struct {
	page    *page
	now     int64
	word    uint64 // the newest slot as read
	newest  slot
	last    int   // index of the newest slot
	head    int   // index of the oldest live slot; last+1 if there is none
	expired int64 // units before head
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
	v.page, v.word, v.newest, v.last = p, word, p.unpack(word), int(p.closed)+i

	// A caller with an old clock reading may find slots gone that were live at
	// that reading. It moves up to the time at which they went.
	v.now = max(now, p.floor, v.newest.stamp)

	// What has expired under the page's window stays expired under a longer one.
	cutoff := v.now - min(window, p.window)
	if v.newest.stamp <= cutoff {
		v.head, v.expired = v.last+1, v.newest.total
		return
	}
	v.head, v.expired = int(hint>>32), 0
	for steps := 0; v.head < v.last && p.at(v.head).stamp <= cutoff; steps++ {
		v.head++
		if steps == 2 {
			v.head += sort.Search(v.last-v.head, func(i int) bool { return p.at(v.head+i).stamp > cutoff })
		}
	}
	if v.head > 0 {
		v.expired = p.at(v.head - 1).total
	}
}

func (v *view) usage() int64 { return v.newest.total - v.expired }

// judge writes what the view means for c, before any charge.
func (v *view) judge(c *Counter, r *Result) {
	usage := v.usage()
	*r = Result{Allowed: usage+c.Cost <= c.Limit, Remaining: max(c.Limit-usage, 0)}
	if usage > 0 {
		r.ResetAfter = c.Window - time.Duration(v.now-v.newest.stamp)
	}
	if !r.Allowed {
		r.RetryAfter = c.Window - time.Duration(v.now-v.stampAt(v.newest.total+c.Cost-c.Limit))
	}
}

// stampAt returns the stamp of the first live slot that reaches total.
func (v *view) stampAt(total int64) int64 {
	if v.head == v.last {
		return v.newest.stamp
	}
	if s := v.page.at(v.head); s.total >= total {
		return s.stamp
	}
	i := v.head + sort.Search(v.last-v.head, func(i int) bool { return v.page.at(v.head+i).total >= total })
	if i == v.last {
		return v.newest.stamp
	}
	return v.page.at(i).stamp
}

// A hit is where a charge goes.
type hit struct {
	slot       // the newest slot, once charged
	joins bool // it replaces the view's newest slot instead of following it
	fills bool // it can take no further hit
}

// place applies c's algorithm.
func (v *view) place(c *Counter) hit {
	h := hit{slot: slot{stamp: v.now, total: v.newest.total + c.Cost}}
	switch c.Algorithm {
	case Sliding:
		capacity := (c.Limit + slotsPerWindow - 1) / slotsPerWindow
		units := c.Cost
		if capacity > 1 && v.head <= v.last && v.now < v.page.closesAt.Load() {
			held := v.newest.total
			if v.last > 0 {
				held -= v.page.at(v.last - 1).total
			}
			if h.joins = held < capacity; h.joins {
				units += held
			}
		}
		h.fills = units >= capacity
	case Exact:
		h.fills = true
	case Fixed:
		if h.joins = v.head <= v.last; h.joins {
			h.stamp = v.newest.stamp
		}
	}
	return h
}

// closesAt is the end of a slot that opens now.
func closesAt(now int64, c *Counter) int64 { return now + int64(c.Window)/slotsPerWindow }

// write tries to record h in the page's tail. If the page cannot hold it, fits
// is false; otherwise won says whether the view was still current.
func (v *view) write(h hit, c *Counter) (won, fits bool) {
	p := v.page
	word, fits := p.pack(h.slot)
	if !fits || p.window != int64(c.Window) {
		return false, false
	}
	if h.fills {
		word |= sealed
	}
	i := v.last - int(p.closed)
	if h.joins {
		if v.word&sealed != 0 {
			return false, false
		}
		return p.tail[i].CompareAndSwap(v.word, word), true
	}
	if i+1 == len(p.tail) || p.tail[i+1].Load() == blocked {
		return false, false
	}
	if !v.seal() || !p.tail[i+1].CompareAndSwap(0, word) {
		return false, true
	}
	if !h.fills {
		p.closesAt.Store(closesAt(v.now, c))
	}
	p.hint.Store(uint64(v.head)<<32 | uint64(i+1))
	return true, true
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
		s := v.page.at(i)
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
