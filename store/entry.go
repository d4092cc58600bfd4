package store

import "time"

// An entry follows one counter through one call.
type entry struct {
	view
	key     *key // nil if the counter does not exist
	charged bool
	stamp   int64 // of the slot that was charged
}

// scratchSlots is enough to rebuild most pages on the stack.
const scratchSlots = 128

// check reads the counter and judges c against it.
func (m *Memory) check(e *entry, group string, c *Counter, r *Result, now int64) {
	k, p := m.keys.find(group, c)
	e.judge(k, p, c, r, now)
}

func (e *entry) judge(k *key, p *page, c *Counter, r *Result, now int64) {
	if p == nil {
		e.key, *r = nil, Result{Allowed: true, Remaining: c.Limit}
		return
	}
	e.key = k
	e.read(p, now, int64(c.Window))

	usage := e.usage()
	r.Allowed, r.Remaining, r.RetryAfter, r.ResetAfter = usage+c.Cost <= c.Limit, max(c.Limit-usage, 0), 0, 0
	if usage > 0 {
		r.ResetAfter = c.Window - time.Duration(e.now-e.newest.stamp)
	}
	if !r.Allowed {
		r.RetryAfter = c.Window - time.Duration(e.now-e.stampAt(e.newest.total+c.Cost-c.Limit))
	}
}

// settle charges a checked counter if it has room. After a lost race it checks
// again, and so may end in a refusal.
func (m *Memory) settle(e *entry, group string, c *Counter, r *Result) error {
	for r.Allowed {
		if e.key == nil {
			if err := m.create(e, group, c); err != nil {
				return err
			}
		} else if h, won, fits := e.charge(c); won || !fits && m.chargeNewPage(e, c, h) {
			e.charged, e.stamp = true, h.stamp
		}
		if e.charged {
			r.Remaining -= c.Cost
			r.ResetAfter = c.Window - time.Duration(e.now-e.stamp)
			return nil
		}
		m.check(e, group, c, r, m.now())
	}
	m.keepWindow(e, group, c)
	return nil
}

// create makes the counter, already charged, unless another call just did.
func (m *Memory) create(e *entry, group string, c *Counter) (err error) {
	e.key, err = m.keys.insert(group, c, func() *page {
		// The clock is read here so that the stamp is later than the sweep of
		// any earlier key of this name.
		e.now = m.now()
		e.charged, e.stamp = true, e.now
		return newPage([]slot{{stamp: e.now, total: c.Cost}}, int64(c.Window), e.now, closesAt(e.now, c))
	})
	switch {
	case err != nil:
		m.sweepBy(0)
	case e.charged:
		m.sweepBy(staleAt(e.now, int64(c.Window)))
	}
	return err
}

func (m *Memory) chargeNewPage(e *entry, c *Counter, h hit) bool {
	if !e.freeze() {
		return false
	}
	slots, closes := e.appendLive(make([]slot, 0, scratchSlots)), closesAt(e.now, c)
	if h.joins {
		slots, closes = slots[:len(slots)-1], min(closes, e.page.closesAt.Load())
	}
	slots = append(slots, slot{stamp: h.stamp, total: h.total - e.expired})
	return m.replace(e, slots, int64(c.Window), closes)
}

// keepWindow records a new window on a counter that was not charged. Otherwise
// its usage would expire, and the key be swept, by the old one.
func (m *Memory) keepWindow(e *entry, group string, c *Counter) {
	for e.key != nil && e.page.window != int64(c.Window) {
		if e.freeze() && m.replace(e, e.appendLive(nil), int64(c.Window), 0) {
			return
		}
		m.check(e, group, c, new(Result), m.now())
	}
}

// refund takes back units that were charged to k at stamp.
func (m *Memory) refund(k *key, stamp, units int64) {
	e := entry{key: k}
	for p := k.page.Load(); p != nil; p = k.page.Load() {
		e.read(p, m.now(), p.window)
		if stamp <= e.now-p.window {
			return // the units have expired, and their slot may be gone
		}
		if e.freeze() && m.replace(&e, withdraw(e.appendLive(nil), stamp, units), p.window, 0) {
			return
		}
	}
}

// replace swaps the entry's frozen page for one that holds slots.
func (m *Memory) replace(e *entry, slots []slot, window, closesAt int64) bool {
	if len(slots) == 0 {
		return m.keys.kill(e.key, e.page)
	}
	if !e.key.page.CompareAndSwap(e.page, newPage(slots, window, e.now, closesAt)) {
		return false
	}
	if window < e.page.window {
		m.sweepBy(staleAt(slots[len(slots)-1].stamp, window))
	}
	return true
}
