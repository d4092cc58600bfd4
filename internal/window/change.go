package window

const (
	// scratchSlots is enough to rebuild most pages on the stack.
	scratchSlots = 128
	// maxSlotUnits is twice the highest limit that a store takes. Refunds can take
	// at most one limit out of a slot, and what is left still fills any budget.
	maxSlotUnits = 2_000_000_000_000
	// hintStride is how many slots open between writes of the hint. A write costs more than a few steps of reading.
	hintStride = 4
)

// Charge records r's cost, and returns the stamp of the slot that took it. It does not look
// for room, so it also serves for an overdraft, whose cost may be above the limit.
//
// If ok is false, the page changed since the view and nothing was charged. If
// next is not nil, the view's page is frozen, and the charge takes effect only
// once the caller has swapped that page for next.
func (v *View) Charge(r *Request) (stamp int64, next *Page, ok bool) {
	p := v.page
	held, usage := v.newest.total-p.totalBeforeWord(v.lastWord), v.Usage()
	// Debt could add slots and units without end. So once the counter holds twice its limit, hits
	// join the newest slot for as long as that is young, however full it is. And a slot stops at maxSlotUnits.
	deepInDebt := usage >= 2*r.Limit
	// A Sliding slot keeps to one window, so that closesAt also tells when it opened.
	isTooOld := r.Algorithm != Fixed && (p.window != r.Window || v.now >= v.closesAt())
	if isTooOld || usage == 0 || !deepInDebt && r.fills(held) {
		// Sealing a full slot now saves the next hit a swap. But a larger charge may yet be refunded in part.
		return v.open(r, r.Cost == 1 && !deepInDebt && r.fills(1))
	}

	stamp = v.now
	if r.Algorithm == Fixed {
		stamp = v.newest.stamp
	}
	units := max(min(r.Cost, maxSlotUnits-held), 0)
	total := v.newest.total + units
	word, fits := p.pack(stamp, total)
	if !fits || p.window != r.Window || isSealed(v.word) {
		return v.chargeNewPage(r, slot{stamp: stamp, total: total}, true)
	}
	if r.Cost == 1 && !deepInDebt && r.fills(held+units) {
		word |= sealed
	}
	if v.word&fresh != 0 {
		p.closesAt.Store(v.closesAt())
	}
	if !p.swapWord(v.lastWord, v.word, word) {
		return 0, nil, false
	}
	// The hint may skip only slots that had expired by the newest stamp.
	if hint := packHint(v.head, v.lastWord); p.hint.Load() != hint && stamp == v.now {
		p.hint.Store(hint)
	}
	return stamp, nil, true
}

// open is Charge for a hit that starts a new slot, which is sealed at once if seals is set.
func (v *View) open(r *Request, seals bool) (stamp int64, next *Page, ok bool) {
	p, i := v.page, v.lastWord+1
	total := v.newest.total + r.Cost
	word, fits := p.pack(v.now, total)
	if !fits || p.window != r.Window || i >= int(p.tailLen) || p.word(i) == blocked {
		return v.chargeNewPage(r, slot{stamp: v.now, total: total}, false)
	}
	if seals {
		word |= sealed
	} else {
		word |= fresh
	}
	ok = v.seal() && p.swapWord(i, 0, word)
	if ok && i%hintStride == 0 {
		p.hint.Store(packHint(v.head, i))
	}
	return v.now, nil, ok
}

// chargeNewPage builds a page that ends in newest, which replaces the view's newest slot if it joins, and else follows it.
func (v *View) chargeNewPage(r *Request, newest slot, joins bool) (stamp int64, next *Page, ok bool) {
	if !v.Freeze() {
		return 0, nil, false
	}
	slots := v.appendLive(make([]slot, 0, scratchSlots))
	closesAt := v.now + r.Window/slotsPerWindow
	if joins {
		slots = slots[:len(slots)-1]
		closesAt = min(closesAt, v.closesAt())
	}
	newest.total -= v.expired
	return newest.stamp, newPage(append(slots, newest), r.Window, v.now, closesAt), true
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

// RefundInPlace takes back units that were charged at stamp, if they are in the newest slot and that can be lowered
// without being emptied. That is the usual case, and needs no new page. If it reports false, it has changed nothing.
func (v *View) RefundInPlace(units, stamp int64) bool {
	p, last := v.page, v.last()
	inNewest := last == 0 || p.stampAt(last-1) < stamp
	held := v.newest.total - p.totalBeforeWord(v.lastWord)
	canLower := !isSealed(v.word) && units < held && uint64(units) <= v.word&unitMask
	return inNewest && canLower && p.swapWord(v.lastWord, v.word, v.word-uint64(units))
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
	closesAt := v.closesAt()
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
	return isSealed(v.word) || v.page.swapWord(v.lastWord, v.word, v.word|sealed)
}

// Freeze makes the page immutable. It reports false if the page was charged
// since the view.
func (v *View) Freeze() bool {
	if !v.seal() {
		return false
	}
	p, next := v.page, v.lastWord+1
	return next == int(p.tailLen) || p.swapWord(next, 0, blocked) || p.word(next) == blocked
}

// appendLive appends the live slots of a frozen page, with totals that start
// again from zero so that they never wrap.
func (v *View) appendLive(slots []slot) []slot {
	p, closed := v.page, int(v.page.closed)
	words, ageBits, totalBits := p.words, p.ageBits, p.totalBits
	for at, left := p.entryAt(v.head), closed-v.head; left > 0; left-- {
		age := readBits(words, at, ageBits)
		at += int(ageBits)
		total := readBits(words, at, totalBits)
		at += int(totalBits)
		slots = append(slots, slot{stamp: p.base.stamp - age, total: total - v.expired})
	}
	for i := max(v.head-closed, 0); i <= v.lastWord; i++ {
		word := p.word(i)
		slots = append(slots, slot{stamp: p.stampOf(word), total: p.totalOf(word) - v.expired})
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
			isSmall := (s.total-before)*slotsPerWindow < limit
			isNear := s.stamp-last.stamp < span // This spares most slots two divisions.
			if isSmall && isNear && s.stamp/span == last.stamp/span {
				*last = s
				continue
			}
			before = last.total
		}
		kept = append(kept, s)
	}
	return kept
}
