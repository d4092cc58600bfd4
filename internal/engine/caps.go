package engine

import (
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/decision"
)

const (
	// capWait is a guess: nobody knows when a call in flight will end.
	capWait = time.Second
	// minCapsToPrune is how many counts a tenant keeps before those with nothing in flight make way.
	minCapsToPrune = 64
	// dropped is the count of an inFlight that has left its tenant.
	dropped = -1
)

// An inFlight counts a tenant's calls under one cap, or under one key of a cap that is split.
//
// A call enters by a compare-and-swap from a count below the cap, so the cap is never exceeded. A count is dropped
// only by a compare-and-swap from zero, and takes no call after that, so a cap's calls are all in one count.
type inFlight struct{ count atomic.Int64 }

func (f *inFlight) leave() { f.count.Add(-1) }

// inFlightNow returns how many calls are in flight under c's cap.
func (cs *claims) inFlightNow(c *claim) int64 {
	if f := cs.findInFlight(c); f != nil {
		return max(f.count.Load(), 0)
	}
	return 0
}

func (cs *claims) findInFlight(c *claim) *inFlight {
	if t := cs.engine.tenantOf(&cs.record); t != nil {
		return t.caps.Load(c.Hash)
	}
	return nil
}

// fullCap returns an enforced cap that has no room, or nil.
func (cs *claims) fullCap() *claim {
	for i := cs.firstCap; i < len(cs.list); i++ {
		if c := &cs.list[i]; c.step.IsCap() && !c.Spec.Shadow && cs.inFlightNow(c) >= c.step.Limit {
			return c
		}
	}
	return nil
}

// enterCaps counts the call under each cap that has room. One that has none goes into d.
func (cs *claims) enterCaps(d *decision.Decision) {
	for i := cs.firstCap; i < len(cs.list); i++ {
		if c := &cs.list[i]; c.step.IsCap() && !cs.enter(c) {
			d.Merge(new(c.overCap()))
		}
	}
}

func (cs *claims) enter(c *claim) bool {
	for f := cs.findInFlight(c); ; {
		count := int64(dropped)
		if f != nil {
			count = f.count.Load()
		}
		switch {
		case count == dropped:
			f = cs.makeInFlight(c)
		case count >= c.step.Limit:
			return false
		case f.count.CompareAndSwap(count, count+1):
			c.inFlight = f
			cs.holds = true
			return true
		}
	}
}

func (cs *claims) makeInFlight(c *claim) *inFlight {
	t := cs.engine.lockTenant(&cs.record, cs.now)
	defer cs.engine.unlockTenant(t, &cs.record, cs.now+idleCheck)
	if f := t.caps.Load(c.Hash); f != nil {
		return f
	}
	// Callers choose the keys of a split cap, so idle counts must not pile up.
	if t.caps.LenLocked() >= max(int(t.pruneCapsAt), minCapsToPrune) {
		t.pruneCapsLocked()
	}
	f := new(inFlight)
	t.caps.StoreLocked(c.Hash, f)
	return f
}

// pruneCapsLocked drops the counts that have nothing in flight.
func (t *tenant) pruneCapsLocked() {
	for hash, f := range t.caps.All() {
		if f.count.CompareAndSwap(0, dropped) {
			t.caps.DeleteLocked(hash)
		}
	}
	t.pruneCapsAt = int32(2 * t.caps.LenLocked())
}

// overCap is the answer of a cap that has no room.
func (c *claim) overCap() decision.Answer {
	a := decision.Refusal(c.step.Rule.Name, decision.Concurrency, c.step.Limit, capWait)
	a.Shadow = c.Spec.Shadow
	return a
}
