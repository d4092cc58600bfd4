package memory

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/highwater"
	"github.com/tenantlimit/tenantlimit/internal/window"
)

func (c *Claim) request(cost int64) window.Request {
	return window.Request{Limit: c.Spec.Limit, Window: c.Spec.Window, Cost: cost, Algorithm: c.Spec.Algorithm}
}

// currentPage returns nil if k is nil or has been removed.
func (k *counter) currentPage() *window.Page {
	if k == nil {
		return nil
	}
	return k.page.Load()
}

// checkWindow reads a claim's window, and judges a cost against it.
func (c *call) checkWindow(claim *Claim, cost int64) {
	spec := claim.Spec
	claim.Allowed, claim.RetryAfter = true, 0
	claim.Granted, claim.Receipt = 0, Receipt{}
	if claim.Span != nil { // Writing a pointer costs far more than reading it while the garbage collector is marking.
		claim.Span = nil
	}
	k := c.find(claim.Hash)
	p := k.currentPage()
	if p == nil {
		claim.counter = nil
		claim.Remaining, claim.Overdraft, claim.ResetAfter = spec.Limit, 0, 0
		return
	}
	v := &claim.view
	v.Read(p, c.now, spec.Window)
	claim.counter, claim.since = k, 0
	if spec.Window < p.Window() {
		claim.since = v.Prorate(new(claim.request(cost)), k.since.Load())
	}
	free := spec.Limit - v.Usage()
	claim.Remaining, claim.Overdraft = max(free, 0), max(-free, 0)
	claim.ResetAfter = time.Duration(v.ResetAfter(spec.Window))
	if free < cost {
		claim.Allowed = false
		claim.RetryAfter = time.Duration(v.RetryAfter(new(claim.request(cost))))
	}
}

// chargeWindow charges a checked claim if it has room. After a lost race it checks again, and so may end in a refusal.
func (c *call) chargeWindow(claim *Claim) error {
	for claim.Allowed {
		var stamp int64
		var charged bool
		if claim.counter != nil {
			request := claim.request(claim.Cost)
			var next *window.Page
			stamp, next, charged = claim.view.Charge(&request)
			charged = charged && c.commit(claim, next)
		} else {
			var err error
			if charged, err = c.createWindow(claim); err != nil {
				return err
			}
			stamp = c.now
		}
		if charged {
			c.noteChange(claim.counter)
			claim.noteCharge(stamp)
			return nil
		}
		c.checkWindow(claim, claim.Cost)
	}
	c.recordWindow(claim)
	return nil
}

// noteCharge updates the result for the claim's charge. A Fixed slot keeps its first
// stamp, so it empties no later than before, unless this charge opened it.
func (c *Claim) noteCharge(stamp int64) {
	c.Receipt = newReceipt(c.counter.generation, stamp)
	c.Remaining -= c.Cost
	if c.Spec.Algorithm != window.Fixed || c.ResetAfter == 0 {
		c.ResetAfter = time.Duration(c.Spec.Window)
	}
}

// createWindow makes a claim's counter, charged at c.now, unless another call has just made it.
func (c *call) createWindow(claim *Claim) (created bool, err error) {
	if c.lock() && c.find(claim.Hash) != nil {
		return false, nil
	}
	if err := c.reserve(claim.Spec.Untrusted); err != nil {
		return false, err
	}
	// The clock is read again so that the stamp is later than the sweep of any earlier counter of this name.
	t := c.table
	c.now = t.Now()
	request := claim.request(claim.Cost)
	k := c.newCounterForLocked(claim)
	k.since.Store(c.now)
	k.page.Store(window.New(&request, c.now))
	c.addLocked(claim.Hash, k)
	claim.counter = k
	claim.view.Read(k.page.Load(), c.now, request.Window)

	t.sweeper.expect(c.now, request.Window)
	if t.journal.keeps(request.Window) {
		c.listChange(k)
	}
	return true, nil
}

// commit completes a change that was made through a claim's view, and may have
// made a new page. It reports false if another call replaced the page first.
func (c *call) commit(claim *Claim, next *window.Page) bool {
	return next == nil || c.save(claim, next)
}

// recordWindow records a new window on a counter that was checked and not charged.
// Otherwise its usage would expire, and the counter be swept, by the old one.
func (c *call) recordWindow(claim *Claim) {
	for claim.Spec.Kind == Rolling && claim.counter != nil && claim.view.Page().Window() != claim.Spec.Window {
		if next, ok := claim.view.Resize(claim.Spec.Window); ok && c.save(claim, next) {
			return
		}
		result := claim.Result
		c.checkWindow(claim, claim.Cost)
		claim.Result = result
	}
}

// save is replace for a page that was built from a claim's view.
func (c *call) save(claim *Claim, next *window.Page) bool {
	highwater.Raise(&claim.counter.since, claim.since)
	return c.replace(claim.counter, claim.view.Page(), next)
}

// replace swaps k's frozen page for next, or removes k if next is nil. It
// reports false if another call replaced the page first.
func (c *call) replace(k *counter, frozen, next *window.Page) bool {
	defer c.noteChange(k)
	if next == nil {
		return c.removeWindow(k, frozen)
	}
	t := c.table
	if next.Window() > frozen.Window() {
		highwater.Raise(&k.since, t.Now()-frozen.Window()+1)
	}
	if !k.page.CompareAndSwap(frozen, next) {
		return false
	}
	if next.Window() < frozen.Window() {
		t.sweeper.expect(next.BaseStamp(), next.Window())
	}
	if t.journal.keeps(next.Window()) && !t.journal.keeps(frozen.Window()) {
		c.listChange(k)
	}
	return true
}

// removeWindow removes k if its page is still this frozen one. If the swap succeeds,
// k was in a record, which cannot have been removed: so that is the one that is locked.
func (c *call) removeWindow(k *counter, frozen *window.Page) bool {
	if !c.lock() || !k.page.CompareAndSwap(frozen, nil) {
		return false
	}
	c.removeLocked(k)
	return true
}

// drop removes k, unless it has changed since v was read from it.
func (c *call) drop(k *counter, v *window.View) bool {
	return v.Freeze() && c.removeWindow(k, v.Page())
}

func (c *call) resetWindow(claim *Claim) {
	k := c.find(claim.Hash)
	for p := k.currentPage(); p != nil; p = k.page.Load() {
		var v window.View
		v.Read(p, 0, p.Window())
		c.drop(k, &v)
		c.noteChange(k)
	}
}

func (c *call) refundWindow(claim *Claim, units int64) {
	stamp := claim.Receipt.Stamp
	k := c.find(claim.Hash)
	p := k.currentPage()
	if p == nil || claim.Receipt != newReceipt(k.generation, stamp) {
		return
	}
	request := claim.request(units)
	for ; p != nil; p = k.page.Load() {
		var v window.View
		v.Read(p, c.now, p.Window())
		if stamp <= v.Now()-p.Window() || stamp < k.since.Load() {
			return // The units have expired, and their slot may be gone.
		}
		if v.RefundInPlace(units, stamp) {
			c.noteChange(k)
			return
		}
		if next, ok := v.Refund(&request, stamp); ok && c.replace(k, p, next) {
			return
		}
	}
}

func (c *call) overdrawWindow(claim *Claim) (err error) {
	request := claim.request(claim.Cost)
	for charged := false; !charged; {
		c.checkWindow(claim, 1)
		if claim.counter != nil {
			_, next, ok := claim.view.Charge(&request)
			charged = ok && c.commit(claim, next)
		} else if charged, err = c.createWindow(claim); err != nil {
			return err
		}
	}
	c.noteChange(claim.counter)
	hadRoom := claim.Remaining >= claim.Cost
	c.checkWindow(claim, 1)
	claim.Allowed, claim.RetryAfter = hadRoom, max(claim.RetryAfter, 1)
	if hadRoom {
		claim.RetryAfter = 0
	}
	return nil
}
