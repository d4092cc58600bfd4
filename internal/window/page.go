package window

import (
	"math/bits"
	"sync/atomic"
)

// A slot is a run of hits that expire together, one window after stamp.
type slot struct {
	stamp int64
	total int64 // It counts the units in this slot and in all before it on the page.
}

// A Page is one counter's slots, oldest first: an immutable history, then a
// tail of atomic words, one for each slot. The counter's owner keeps an atomic
// pointer to its current page.
//
// Pages are safe for concurrent use without a lock, for these reasons.
//
// Only the last used word of the tail can change. A hit either joins that word,
// or seals it and then takes the next one, and a sealed word never changes
// again. So a reader that has loaded the last used word knows the whole counter
// as it stood at that instant, however late it reads the earlier slots.
//
// A charge takes effect in one compare-and-swap: on the word that it joins, or
// on the empty word after one that was sealed with the value that it read. The
// swap therefore succeeds only if the counter is as it was read, and two callers
// never spend the same room.
//
// A refund from the newest slot likewise lowers its word, if that is not sealed.
// A word may so return to an earlier value, and a swap that was prepared then
// will succeed. That is sound: the slots before it cannot have changed, so the
// same word means the same counter, and the caller's verdict still holds.
//
// Every other change, such as a refund from an older slot, a new window or a longer
// tail, needs a new page. The caller first freezes the old one, by sealing its last used word
// and blocking the next, so that no charge can land there and be lost. It then
// builds a successor and swaps the owner's pointer, and the change takes effect
// in that swap. The owner likewise freezes a page before it drops the counter.
// Anyone who needs to change a frozen page builds a successor too. One swap
// wins and the others start again, so no caller waits for another.
//
// A caller may be delayed after it reads the clock, and find that slots which
// were live at its reading have been dropped or skipped. If it used their room
// at its own time, a window would go over the limit. So every reader first
// moves its time up to the page's floor and to the newest stamp. Slots are
// dropped only if they had expired by the floor, and the hint skips only slots
// that had expired by the newest stamp. This also keeps the stamps in order.
type Page struct {
	// words holds the tail, whose words are atomic, and then the history. That is `closed` slots
	// as (base.stamp - stamp, total), each number in as few bits as the largest needs.
	words              []uint64
	tailLen, closed    int32
	ageBits, totalBits uint8

	base        slot  // The tail's words are offsets from this slot.
	closedTotal int64 // It is the total of the history.

	window int64 // It is the latest window that the counter was used with.
	floor  int64 // Slots that had expired by this time may be missing.

	// hint holds lower bounds for the index of the oldest live slot and for that
	// of the last used word. A stale hint costs only time.
	hint atomic.Uint64
	// closesAt is when the newest slot is too old to join, unless its word is fresh.
	// A stale value is an earlier one, and closes the slot early, which is safe.
	closesAt atomic.Int64
}

// A tail word holds, from the top: sealed, used, fresh, 37 bits of time and 24 of units. A
// slot that does not fit becomes the base of a new page, so nothing is rounded.
const (
	sealed  = 1 << 63
	used    = 1 << 62
	blocked = sealed // A blocked word is sealed without being used.
	// A fresh slot has had one hit, so its stamp tells when it opened, and closesAt has not been written.
	fresh = 1 << 61

	unitBits  = 24
	stampBits = 61 - unitBits
	unitMask  = 1<<unitBits - 1
	stampMask = 1<<stampBits - 1
)

// isSealed tests the top bit of a word, which is its sign.
func isSealed(word uint64) bool { return int64(word) < 0 }

const (
	// pageWords is what history and tail aim to stay within, together. It fills one of the allocator's sizes.
	pageWords = 1152 / 8
	// wordsPerSlot sets the tail's length while the page is small.
	wordsPerSlot = 4
)

// New returns the page of a counter whose first charge is r, made at now.
func New(r *Request, now int64) *Page {
	return newPage([]slot{{stamp: now, total: r.Cost}}, r.Window, now, now+r.Window/slotsPerWindow)
}

// newPage lays out slots, of which there is at least one.
func newPage(slots []slot, window, floor, closesAt int64) *Page {
	history, newest := slots[:len(slots)-1], slots[len(slots)-1]
	var p *Page
	if len(history) == 0 {
		// Most counters have one slot. Their words lie beside the page, which saves a cache miss.
		small := new(struct {
			page  Page
			words [wordsPerSlot]uint64
		})
		p = &small.page
		p.words, p.tailLen = small.words[:], wordsPerSlot
	} else {
		p = pageWithHistory(history, newest.stamp)
	}
	p.window, p.floor = window, floor
	p.closesAt.Store(closesAt)

	// The first word keeps some of its slot's units, so that a refund has something to lower.
	units := min(newest.total-p.closedTotal, unitMask/4)
	p.base = slot{stamp: newest.stamp, total: newest.total - units}
	p.words[0] = used | uint64(units)
	return p
}

// pageWithHistory returns a page that has a history and an empty tail.
func pageWithHistory(history []slot, baseStamp int64) *Page {
	closedTotal := history[len(history)-1].total
	ageBits := bits.Len64(uint64(baseStamp - history[0].stamp))
	totalBits := bits.Len64(uint64(closedTotal))
	// Numbers are read two words at a time, hence the padding.
	historyLen := len(history)*(ageBits+totalBits)/64 + 2
	// A longer tail spreads the cost of the next page over more hits.
	slots := len(history) + 1
	tailLen := min(wordsPerSlot*slots, max(pageWords-historyLen, slots/16))

	words := make([]uint64, tailLen+historyLen)
	w := bitWriter{at: tailLen}
	for _, s := range history {
		w = w.write(words, baseStamp-s.stamp, ageBits)
		w = w.write(words, s.total, totalBits)
	}
	words[w.at] = w.pending
	return &Page{
		words: words, tailLen: int32(tailLen), closed: int32(len(history)),
		ageBits: uint8(ageBits), totalBits: uint8(totalBits), closedTotal: closedTotal,
	}
}

// Prefetch starts to bring the page and its first words into the processor's cache.
func (p *Page) Prefetch() {
	p.hint.Load()
	p.word(0)
}

// Window returns the latest window that the counter was used with.
func (p *Page) Window() int64 { return p.window }

// BaseStamp returns the stamp that the newest slot had when the page was made.
func (p *Page) BaseStamp() int64 { return p.base.stamp }

func packHint(head, word int) uint64 { return uint64(head)<<32 | uint64(word) }

func unpackHint(hint uint64) (head, word int) { return int(hint >> 32), int(uint32(hint)) }

// word returns a word of the tail.
func (p *Page) word(i int) uint64 { return atomic.LoadUint64(&p.words[i]) }

func (p *Page) swapWord(i int, old, next uint64) bool {
	return atomic.CompareAndSwapUint64(&p.words[i], old, next)
}

// slotAt returns slot i, counting through the history and then the tail.
func (p *Page) slotAt(i int) slot { return slot{stamp: p.stampAt(i), total: p.totalAt(i)} }

// stampAt returns the stamp of slot i.
func (p *Page) stampAt(i int) int64 {
	if i >= int(p.closed) {
		return p.stampOf(p.word(i - int(p.closed)))
	}
	return p.closedStamp(i)
}

// totalAt returns the total of slot i.
func (p *Page) totalAt(i int) int64 {
	if i >= int(p.closed) {
		return p.totalOf(p.word(i - int(p.closed)))
	}
	return p.closedTotalAt(i)
}

// entryAt returns the bit of words at which slot i of the history begins.
func (p *Page) entryAt(i int) int { return 64*int(p.tailLen) + i*int(p.ageBits+p.totalBits) }

func (p *Page) closedStamp(i int) int64 {
	return p.base.stamp - readBits(p.words, p.entryAt(i), p.ageBits)
}

func (p *Page) closedTotalAt(i int) int64 {
	return readBits(p.words, p.entryAt(i)+int(p.ageBits), p.totalBits)
}

// totalBeforeWord returns the total of the slots before a word of the tail.
func (p *Page) totalBeforeWord(i int) int64 {
	if i == 0 {
		return p.closedTotal
	}
	return p.totalOf(p.word(i - 1))
}

func (p *Page) pack(stamp, total int64) (word uint64, fits bool) {
	age, units := uint64(stamp-p.base.stamp), uint64(total-p.base.total)
	return used | age<<unitBits | units, age>>stampBits|units>>unitBits == 0
}

func (p *Page) stampOf(word uint64) int64 { return p.base.stamp + int64(word>>unitBits&stampMask) }

func (p *Page) totalOf(word uint64) int64 { return p.base.total + int64(word&unitMask) }
