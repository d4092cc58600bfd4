package store

import (
	"sync/atomic"
	"time"
)

// A swap charges a counter, if the counter is still as it was when glanced at.
type swap struct {
	word     *atomic.Uint64 // nil if there is nothing to charge
	old, new uint64
	stamp    int64 // of the slot, once charged
}

// try makes the swap, and if it wins, takes the cost off r.
func (s swap) try(c *Counter, r *Result) bool {
	if !s.word.CompareAndSwap(s.old, s.new) {
		return false
	}
	if r.Remaining -= c.Cost; c.Algorithm != Fixed {
		r.ResetAfter = c.Window
	}
	return true
}

// glance decides what nearly every call on a busy key is: a hit that joins the
// newest slot, or a refusal that the oldest slot's expiry would lift. It gives
// the answers that a view gives, from fewer loads. For any other call, ok is false.
func (p *page) glance(c *Counter, now int64, r *Result) (s swap, ok bool) {
	hint := p.hint.Load()
	i, head := int(uint32(hint)), int(hint>>32)
	word := p.tail[i].Load()
	newest, before := p.unpack(word), p.totalBefore(i)
	now = max(now, p.floor, newest.stamp)

	oldest, expired := newest, before
	if head != int(p.closed)+i {
		oldest, expired = p.at(head)
	}
	wait := p.window - (now - oldest.stamp)
	if wait <= 0 || p.window != int64(c.Window) {
		return swap{}, false
	}

	free := c.Limit - (newest.total - expired)
	r.Allowed, r.Remaining = free >= c.Cost, max(free, 0)
	r.RetryAfter, r.ResetAfter = 0, c.Window-time.Duration(now-newest.stamp)
	if free < c.Cost {
		r.RetryAfter = time.Duration(wait)
		isNewest := word&sealed == 0 || i+1 == len(p.tail) || p.tail[i+1].Load()&used == 0
		return swap{}, isNewest && free+oldest.total-expired >= c.Cost
	}

	newest.total += c.Cost
	if c.Algorithm != Fixed {
		// The hit that fills a slot also seals it, which is left to a view.
		if c.Algorithm == Exact || (newest.total-before)*slotsPerWindow >= c.Limit || now >= p.closesAt.Load() {
			return swap{}, false
		}
		newest.stamp = now
	}
	joined, fits := p.pack(newest)
	if !fits || word&sealed != 0 {
		return swap{}, false
	}
	return swap{&p.tail[i], word, joined, newest.stamp}, true
}
