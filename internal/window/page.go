package window

import (
	"encoding/binary"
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
// on the empty word after one that was sealed with the value that it read. A
// word's total only grows, so no word returns to an earlier value. The swap
// therefore fails if anything was charged since the read, and two callers never
// spend the same room.
//
// Every other change, such as a refund, a new window or a longer tail, needs a
// new page. The caller first freezes the old one, by sealing its last used word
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
	tail []atomic.Uint64
	base slot // The tail's words are offsets from this slot.

	window int64 // It is the latest window that the counter was used with.
	floor  int64 // Slots that had expired by this time may be missing.

	// hint holds lower bounds for the index of the oldest live slot and for that
	// of the last used word. A stale hint costs only time.
	hint atomic.Uint64
	// closesAt is when the newest slot is too old to join. It is written just
	// after the slot opens; a stale value closes a slot early, which is safe.
	closesAt atomic.Int64

	// history holds `closed` slots as (base.stamp - stamp, total), each number
	// in as few bytes as the largest needs.
	history            []byte
	closedTotal        int64
	closed             int32
	ageSize, totalSize uint8
	entrySize          uint8 // It is the sum of the two sizes.
}

// A tail word holds, from the top: sealed, used, 38 bits of time and 24 of units. A
// slot that does not fit becomes the base of a new page, so nothing is rounded.
const (
	sealed  = 1 << 63
	used    = 1 << 62
	blocked = sealed // A blocked word is sealed without being used.

	unitBits  = 24
	stampBits = 62 - unitBits
	unitMask  = 1<<unitBits - 1
	stampMask = 1<<stampBits - 1
)

// isSealed tests the top bit of a word, which is its sign.
func isSealed(word uint64) bool { return int64(word) < 0 }

// pageBytes is what history and tail aim to stay within, together.
const pageBytes = 1088

// New returns the page of a counter whose first charge is r, made at now.
func New(r *Request, now int64) *Page {
	return newPage([]slot{{stamp: now, total: r.Cost}}, r.Window, now, r.closesAt(now))
}

// newPage lays out slots, of which there is at least one.
func newPage(slots []slot, window, floor, closesAt int64) *Page {
	history, newest := slots[:len(slots)-1], slots[len(slots)-1]
	p := &Page{
		base:      newest,
		window:    window,
		floor:     floor,
		closed:    int32(len(history)),
		ageSize:   byteLen(newest.stamp - slots[0].stamp),
		totalSize: byteLen(newest.total),
	}
	p.entrySize = p.ageSize + p.totalSize
	if len(history) > 0 {
		p.closedTotal = history[len(history)-1].total
		// Numbers are written and read eight bytes at a time, hence the padding.
		p.history = make([]byte, len(history)*int(p.entrySize)+8)
		rest := p.history
		for _, s := range history {
			binary.LittleEndian.PutUint64(rest, uint64(newest.stamp-s.stamp))
			rest = rest[p.ageSize:]
			binary.LittleEndian.PutUint64(rest, uint64(s.total))
			rest = rest[p.totalSize:]
		}
	}
	// A longer tail spreads the cost of the next page over more hits.
	spare := max((pageBytes-len(p.history))/8, len(slots)/16)
	p.tail = make([]atomic.Uint64, min(4*len(slots), spare))
	p.tail[0].Store(used)
	p.closesAt.Store(closesAt)
	return p
}

func byteLen(n int64) uint8 { return uint8(bits.Len64(uint64(n))+7) / 8 }

// Window returns the latest window that the counter was used with.
func (p *Page) Window() int64 { return p.window }

// BaseStamp returns the stamp that the newest slot had when the page was made.
func (p *Page) BaseStamp() int64 { return p.base.stamp }

// catchUp moves a stale clock reading up to the page's own time.
func (p *Page) catchUp(now int64, newest slot) int64 { return max(now, p.floor, newest.stamp) }

func packHint(head, word int) uint64 { return uint64(head)<<32 | uint64(word) }

func unpackHint(hint uint64) (head, word int) { return int(hint >> 32), int(uint32(hint)) }

// slotAt returns slot i, counting through the history and then the tail.
func (p *Page) slotAt(i int) slot {
	return slot{stamp: p.stampAt(i), total: p.totalBefore(i + 1)}
}

// stampAt returns the stamp of slot i.
func (p *Page) stampAt(i int) int64 {
	if i >= int(p.closed) {
		return p.base.stamp + int64(p.tail[i-int(p.closed)].Load()>>unitBits&stampMask)
	}
	return p.base.stamp - readInt(p.history, i*int(p.entrySize), p.ageSize)
}

// totalBefore returns the total of the slots before slot i.
func (p *Page) totalBefore(i int) int64 {
	if i == 0 {
		return 0
	}
	if i > int(p.closed) {
		return p.base.total + int64(p.tail[i-int(p.closed)-1].Load()&unitMask)
	}
	return readInt(p.history, i*int(p.entrySize)-int(p.totalSize), p.totalSize)
}

// totalBeforeWord returns the total of the slots before a word of the tail.
func (p *Page) totalBeforeWord(word int) int64 {
	if word == 0 {
		return p.closedTotal
	}
	return p.base.total + int64(p.tail[word-1].Load()&unitMask)
}

func readInt(b []byte, at int, size uint8) int64 {
	return int64(binary.LittleEndian.Uint64(b[at:at+8]) & (1<<(8*size&63) - 1))
}

func (p *Page) pack(s slot) (word uint64, fits bool) {
	stamp, units := uint64(s.stamp-p.base.stamp), uint64(s.total-p.base.total)
	return used | stamp<<unitBits | units, stamp>>stampBits|units>>unitBits == 0
}

func (p *Page) unpack(word uint64) slot {
	return slot{
		stamp: p.base.stamp + int64(word>>unitBits&stampMask),
		total: p.base.total + int64(word&unitMask),
	}
}
