package window

const (
	// scratchSlots is enough to rebuild most pages on the stack.
	scratchSlots = 128
	// maxSlotUnits is twice the highest limit that a store takes. Refunds can take
	// at most one limit out of a slot, and what is left still fills any budget.
	maxSlotUnits = 2_000_000_000_000
)

// A placement is where a charge goes.
type placement struct {
	slot       // It is the newest slot, once charged.
	joins bool // The slot replaces the view's newest instead of following it.
	fills bool // The slot can take no further hit.
}

// Charge records r's cost, and returns the stamp of the slot that took it. It
// does not look for room, which is the job of [View.Verdict].
//
// If ok is false, the page changed since the view and nothing was charged. If
// next is not nil, the view's page is frozen, and the charge takes effect only
// once the caller has swapped that page for next.
func (v *View) Charge(r *Request) (stamp int64, next *Page, ok bool) {
	return v.chargeAt(r, v.place(r))
}

// Overdraw is Charge for a cost that need not fit, and may be above the limit.
//
// Debt could otherwise add slots and units without end. So once the counter holds
// twice its limit, hits join the newest slot for as long as that is young,
// however full it is. And a slot stops at maxSlotUnits.
func (v *View) Overdraw(r *Request) (stamp int64, next *Page, ok bool) {
	at := v.place(r)
	if v.Usage() >= 2*r.Limit {
		at.fills = false
		if !at.joins && v.page.window == r.Window && v.now < v.page.closesAt.Load() {
			at.slot, at.joins = r.joined(v.newest, v.now), true
		}
	}
	if at.joins {
		at.total = max(min(at.total, v.page.totalBeforeWord(v.lastWord())+maxSlotUnits), v.newest.total)
	}
	return v.chargeAt(r, at)
}

func (v *View) chargeAt(r *Request, at placement) (stamp int64, next *Page, ok bool) {
	word, fits := v.page.pack(at.slot)
	if at.fills {
		word |= sealed
	}
	switch {
	case !fits || v.page.window != r.Window || !v.tailTakes(at):
		next, ok = v.chargeNewPage(r, at)
	case at.joins:
		ok = v.joinSlot(at, word)
	default:
		ok = v.openSlot(r, at, word)
	}
	return at.stamp, next, ok
}

func (v *View) place(r *Request) placement {
	held := v.newest.total - v.page.totalBeforeWord(v.lastWord())
	if v.head <= v.last && r.joins(v.page, held, v.now) {
		return placement{slot: r.joined(v.newest, v.now), joins: true, fills: r.fills(held + r.Cost)}
	}
	return placement{slot: slot{stamp: v.now, total: v.newest.total + r.Cost}, fills: r.fills(r.Cost)}
}

// lastWord returns the newest slot's index in the tail.
func (v *View) lastWord() int { return v.last - int(v.page.closed) }

// tailTakes reports whether the word that a placement needs can be written.
func (v *View) tailTakes(at placement) bool {
	if at.joins {
		return !isSealed(v.word)
	}
	i := v.lastWord() + 1
	return i < len(v.page.tail) && v.page.tail[i].Load() != blocked
}

func (v *View) joinSlot(at placement, word uint64) bool {
	p, i := v.page, v.lastWord()
	if !p.tail[i].CompareAndSwap(v.word, word) {
		return false
	}
	// The hint may skip only slots that had expired by the newest stamp.
	if at.stamp == v.now {
		p.hint.Store(packHint(v.head, i))
	}
	return true
}

func (v *View) openSlot(r *Request, at placement, word uint64) bool {
	p, i := v.page, v.lastWord()+1
	if !v.seal() {
		return false
	}
	if !p.tail[i].CompareAndSwap(0, word) {
		return false
	}
	if !at.fills {
		p.closesAt.Store(r.closesAt(v.now))
	}
	p.hint.Store(packHint(v.head, i))
	return true
}

func (v *View) chargeNewPage(r *Request, at placement) (next *Page, ok bool) {
	if !v.Freeze() {
		return nil, false
	}
	slots := v.appendLive(make([]slot, 0, scratchSlots))
	closesAt := r.closesAt(v.now)
	if at.joins {
		slots = slots[:len(slots)-1]
		closesAt = min(closesAt, v.page.closesAt.Load())
	}
	slots = append(slots, slot{stamp: at.stamp, total: at.total - v.expired})
	return newPage(slots, r.Window, v.now, closesAt), true
}

// Resize freezes the page, and returns a successor that holds its live slots
// under a new window, or nil if there are none. If ok is false, the page was
// charged since the view.
func (v *View) Resize(window int64) (next *Page, ok bool) {
	if !v.Freeze() {
		return nil, false
	}
	return v.successor(v.appendLive(nil), window, 0), true
}

// Refund freezes the page, and returns a successor without r's cost, which was
// charged at stamp, or nil if nothing is left. The stamp must still be within
// the window. If ok is false, the page was charged since the view.
func (v *View) Refund(r *Request, stamp int64) (next *Page, ok bool) {
	if !v.Freeze() {
		return nil, false
	}
	slots, newestEmptied := withdraw(v.appendLive(make([]slot, 0, scratchSlots)), stamp, r.Cost)
	if r.Algorithm == Sliding {
		slots = mergeSmall(slots, r.Limit, max(v.page.window/slotsPerWindow, 1))
	}
	closesAt := v.page.closesAt.Load()
	if newestEmptied {
		closesAt = 0
	}
	return v.successor(slots, v.page.window, closesAt), true
}

// successor returns a page of slots, or nil if there are none.
func (v *View) successor(slots []slot, window, closesAt int64) *Page {
	if len(slots) == 0 {
		return nil
	}
	return newPage(slots, window, v.now, closesAt)
}

// seal ends the newest slot, unless it has changed since the view.
func (v *View) seal() bool {
	word := &v.page.tail[v.lastWord()]
	return isSealed(v.word) || word.CompareAndSwap(v.word, v.word|sealed)
}

// Freeze makes the page immutable. It reports false if the page was charged
// since the view.
func (v *View) Freeze() bool {
	if !v.seal() {
		return false
	}
	rest := v.page.tail[v.lastWord()+1:]
	return len(rest) == 0 || rest[0].CompareAndSwap(0, blocked) || rest[0].Load() == blocked
}

// appendLive appends the live slots of a frozen page, with totals that start
// again from zero so that they never wrap.
func (v *View) appendLive(slots []slot) []slot {
	for i := v.head; i <= v.last; i++ {
		s := v.page.slotAt(i)
		s.total -= v.expired
		slots = append(slots, s)
	}
	return slots
}

// withdraw takes units that were charged at stamp back out of slots. They are
// in the first slot stamped then or later, or in a twin with the same stamp.
func withdraw(slots []slot, stamp, units int64) (kept []slot, newestEmptied bool) {
	kept = slots[:0]
	var before, withdrawn int64
	for _, s := range slots {
		held := s.total - before
		before = s.total
		if s.stamp >= stamp {
			n := min(held, units-withdrawn)
			held, withdrawn = held-n, withdrawn+n
		}
		newestEmptied = held == 0
		if held > 0 {
			kept = append(kept, slot{stamp: s.stamp, total: s.total - withdrawn})
		}
	}
	return kept, newestEmptied
}

// mergeSmall merges neighbours that together hold less than a hundredth of the
// limit. Otherwise each large charge that is mostly refunded would leave a slot.
// Both must be stamped in the same span of the clock, so that no run of merges
// can move a unit by more than one span.
func mergeSmall(slots []slot, limit, span int64) []slot {
	kept := slots[:0]
	var before int64 // It is the total of the slots before the last one kept.
	for _, s := range slots {
		if len(kept) > 0 {
			last := &kept[len(kept)-1]
			if (s.total-before)*slotsPerWindow < limit && s.stamp/span == last.stamp/span {
				*last = s
				continue
			}
			before = last.total
		}
		kept = append(kept, s)
	}
	return kept
}
