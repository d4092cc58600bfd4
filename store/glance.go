package store

import (
	"sync/atomic"
	"time"
)

// A swap charges a counter, if the counter is still as it was when glanced at.
type swap struct {
	word     *atomic.Uint64 // nil if there is nothing to charge
	old, new uint64
	hint     uint64 // for the page, if the swap opens a slot
}

// try makes the swap on p, and if it wins, takes the cost off r.
func (s swap) try(p *page, c *Counter, r *Result) bool {
	if !s.word.CompareAndSwap(s.old, s.new) {
		return false
	}
	if s.hint != 0 {
		p.hint.Store(s.hint)
	}
	if r.Remaining -= c.Cost; c.Algorithm != Fixed {
		r.ResetAfter = c.Window
	}
	return true
}

// glance decides what nearly every call on a busy key is: a hit that joins the
// newest slot, one that fills a slot of its own, or a refusal that the oldest
// slot's expiry would lift. It gives the answers that a view gives, from fewer
// loads. For any other call ok is false.
func (p *page) glance(c *Counter, now int64, r *Result) (s swap, ok bool) {
	hint := p.hint.Load()
	i, head := int(uint32(hint)), int(hint>>32)
	word, last := p.tail[i].Load(), int(p.closed)+i
	if p.window != int64(c.Window) || word&sealed != 0 && i+1 < len(p.tail) && p.tail[i+1].Load() != 0 {
		return swap{}, false
	}
	newest, before := p.unpack(word), p.totalBefore(i)
	now = max(now, p.floor, newest.stamp)

	oldest, expired := newest, before
	for tooFar := head + 3; head < last; head++ {
		if oldest, expired = p.at(head); now-oldest.stamp < p.window {
			break
		}
		if word&sealed == 0 || head == tooFar { // a join would not move the hint on
			return swap{}, false
		}
		oldest, expired = newest, before
	}
	wait := p.window - (now - oldest.stamp)
	if wait <= 0 {
		return swap{}, false
	}

	free := c.Limit - (newest.total - expired)
	r.Allowed, r.Remaining = free >= c.Cost, max(free, 0)
	r.RetryAfter, r.ResetAfter = 0, c.Window-time.Duration(now-newest.stamp)
	if free < c.Cost {
		r.RetryAfter = time.Duration(wait)
		return swap{}, free+oldest.total-expired >= c.Cost
	}

	if newest.total += c.Cost; c.Algorithm != Fixed {
		newest.stamp = now
	}
	next, fits := p.pack(newest)
	switch {
	case !fits:
		return swap{}, false
	case word&sealed != 0:
		if i+1 == len(p.tail) || c.Algorithm == Fixed || c.Algorithm == Sliding && c.Cost*slotsPerWindow < c.Limit {
			return swap{}, false
		}
		return swap{&p.tail[i+1], 0, next | sealed, uint64(head)<<32 | uint64(i+1)}, true
	case c.Algorithm == Fixed,
		c.Algorithm == Sliding && (newest.total-before)*slotsPerWindow < c.Limit && now < p.closesAt.Load():
		return swap{&p.tail[i], word, next, 0}, true
	default:
		return swap{}, false
	}
}
