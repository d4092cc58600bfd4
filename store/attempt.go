package store

import (
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/store/internal/window"
)

// An attempt follows one counter through a call that the fast path did not settle.
type attempt struct {
	key     *key // It is nil if the counter does not exist.
	view    window.View
	receipt receipt
	// since is what the key's since must be raised to before the view is saved.
	since int64
}

// A receipt says where a charge went. The zero receipt means that there was none.
// A key that is removed never comes back, so a receipt cannot refund a later
// counter of the same name.
type receipt struct {
	key   *key
	stamp int64
}

func (c *Counter) request() window.Request {
	return window.Request{Limit: c.Limit, Window: int64(c.Window), Cost: c.Cost, Algorithm: window.Algorithm(c.Algorithm)}
}

func (r *Result) set(v window.Verdict) {
	r.Allowed, r.Remaining, r.Overdraft = v.Allowed, max(v.Remaining, 0), max(-v.Remaining, 0)
	r.RetryAfter, r.ResetAfter = time.Duration(v.RetryAfter), time.Duration(v.ResetAfter)
	r.Receipt, r.Periods = Receipt{}, nil
	r.Span, r.Granted = nil, 0
}

// public returns the receipt in the form that a caller keeps. Its generation is never zero.
func (r receipt) public() Receipt {
	return Receipt{Generation: int64(r.key.generation) + 1, Stamp: r.stamp}
}

// noteCharge updates r for c's charge. A Fixed slot keeps its first stamp, so
// it empties no later than before, unless this charge opened it.
func (r *Result) noteCharge(c *Counter, charge receipt) {
	if c.Refundable {
		r.Receipt = charge.public()
	}
	r.Remaining -= c.Cost
	if c.Algorithm != Fixed || r.ResetAfter == 0 {
		r.ResetAfter = c.Window
	}
}

// check finds the counter and judges c against it.
func (m *Memory) check(a *attempt, group string, c *Counter, r *Result, now int64) {
	k, p := m.keys.find(group, c)
	a.judge(k, p, c, r, now)
}

// judge judges c against k's page p, which is nil if the counter does not exist.
func (a *attempt) judge(k *key, p *window.Page, c *Counter, r *Result, now int64) {
	if p == nil {
		a.key = nil
		*r = Result{Allowed: true, Remaining: c.Limit}
		return
	}
	request := c.request()
	a.key, a.since = k, 0
	a.view.Read(p, now, request.Window)
	if request.Window < p.Window() {
		a.since = a.view.Prorate(&request, k.since.Load())
	}
	r.set(a.view.Verdict(&request))
}

// settle charges a checked counter if it has room. After a lost race it checks
// again, and so may end in a refusal.
func (m *Memory) settle(a *attempt, group string, c *Counter, r *Result) error {
	for r.Allowed {
		if a.key != nil {
			request := c.request()
			stamp, next, ok := a.view.Charge(&request)
			a.receipt = m.commit(a, stamp, next, ok)
		} else {
			var err error
			a.receipt, err = m.create(group, c)
			if err != nil {
				return err
			}
		}
		if a.receipt.key != nil {
			r.noteCharge(c, a.receipt)
			return nil
		}
		m.check(a, group, c, r, m.now())
	}
	m.recordWindow(a, group, c)
	return nil
}

// create makes the counter, already charged, unless another call just did.
func (m *Memory) create(group string, c *Counter) (receipt, error) {
	request := c.request()
	var now int64
	k, err := m.keys.insert(group, c, func(k *key) *window.Page {
		// The clock is read here so that the stamp is later than the sweep of
		// any earlier key of this name.
		now = m.now()
		k.since.Store(now)
		return window.New(&request, now)
	})
	switch {
	case err != nil:
		m.sweeper.hurry()
	case k != nil:
		m.sweeper.expect(now, request.Window)
		if m.journal.keeps(request.Window) {
			m.journal.listKey(k)
		}
	}
	return receipt{key: k, stamp: now}, err
}

// commit puts in place the page that a charge may have made. It returns no receipt
// if the counter has changed since it was checked.
func (m *Memory) commit(a *attempt, stamp int64, next *window.Page, ok bool) receipt {
	if ok && next != nil {
		ok = m.save(a, next)
	}
	if !ok {
		return receipt{}
	}
	m.journal.noteKey(a.key)
	return receipt{key: a.key, stamp: stamp}
}

// recordWindow records a new window on a counter that was not charged. Otherwise
// its usage would expire, and the key be swept, by the old one.
func (m *Memory) recordWindow(a *attempt, group string, c *Counter) {
	for a.key != nil && a.view.Page().Window() != int64(c.Window) {
		next, ok := a.view.Resize(int64(c.Window))
		if ok {
			ok = m.save(a, next)
		}
		if ok {
			return
		}
		m.check(a, group, c, new(Result), m.now())
	}
}

// save is replace for a page that was built from a's view.
func (m *Memory) save(a *attempt, next *window.Page) bool {
	raise(&a.key.since, a.since)
	return m.replace(a.key, a.view.Page(), next)
}

// replace swaps k's frozen page for next, or removes k if next is nil. It
// reports false if another call replaced the page first.
func (m *Memory) replace(k *key, frozen, next *window.Page) bool {
	defer m.journal.noteKey(k)
	if next == nil {
		return m.keys.remove(k, frozen)
	}
	if next.Window() > frozen.Window() {
		raise(&k.since, m.now()-frozen.Window()+1)
	}
	if !k.page.CompareAndSwap(frozen, next) {
		return false
	}
	if next.Window() < frozen.Window() {
		m.sweeper.expect(next.BaseStamp(), next.Window())
	}
	if m.journal.keeps(next.Window()) && !m.journal.keeps(frozen.Window()) {
		m.journal.listKey(k)
	}
	return true
}

// raise sets n to at least value.
func raise(n *atomic.Int64, value int64) {
	for old := n.Load(); old < value; old = n.Load() {
		n.CompareAndSwap(old, value)
	}
}
