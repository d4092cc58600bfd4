package window

// Export appends two numbers for each live slot: how much later it is stamped than the one
// before, and its units. The first stamp is counted from epoch before the caller's clock began.
func (v *View) Export(numbers []int64, epoch int64) []int64 {
	before := slot{stamp: -epoch, total: v.expired}
	for i := v.head; i <= v.last(); i++ {
		s := v.page.slotAt(i)
		numbers = append(numbers, s.stamp-before.stamp, s.total-before.total)
		before = s
	}
	return numbers
}

// Import returns a page of the exported slots that are still live, or nil, and the oldest one's stamp.
// A stamp in the future counts as now, since the clock must have been set back.
func Import(numbers []int64, epoch, window, now int64) (p *Page, oldest int64) {
	slots := make([]slot, 0, scratchSlots)
	for s := (slot{stamp: -epoch}); len(numbers) >= 2; numbers = numbers[2:] {
		s.stamp = min(s.stamp+numbers[0], now)
		if s.stamp > now-window {
			s.total += numbers[1]
			slots = append(slots, s)
		}
	}
	if len(slots) == 0 {
		return nil, 0
	}
	return newPage(slots, window, now, 0), slots[0].stamp
}
