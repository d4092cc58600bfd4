package store

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
)

// A slot is a run of hits that expire together, one window after stamp.
type slot struct {
	stamp int64 // nanoseconds on the store's clock
	total int64 // units in this slot and in all before it on the page
}

// A page is one counter's slots, oldest first: an immutable history, then a
// tail of atomic words.
//
// Invariant: only the last used word of the tail can change. A hit either joins
// that word, or seals it and takes the next one. To go any further, a caller
// freezes the page by sealing the last word and blocking the next, builds a new
// page from what can no longer change, and swaps the counter's pointer. Anyone
// who finds a frozen page builds a successor too, so no caller waits for
// another. Each charge takes effect in one compare-and-swap, which fails if
// anything was charged since the view that it was decided on.
type page struct {
	tail []atomic.Uint64
	base slot // what the tail's words are offsets from

	window int64 // the latest window that the counter was used with
	floor  int64 // slots that had expired by this time may be missing

	// hint holds lower bounds for the oldest live slot (high half) and the last
	// used word (low half). A stale hint costs only time.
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
}

// A tail word, from the top: sealed, used, 38 bits of time and 24 of units. A
// slot that does not fit becomes the base of a new page, so nothing is rounded.
const (
	sealed  = 1 << 63
	used    = 1 << 62
	blocked = sealed // and not used

	unitBits  = 24
	stampBits = 62 - unitBits
)

// pageBytes is what history and tail aim to stay within, together.
const pageBytes = 1088

// newPage lays out slots, of which there is at least one.
func newPage(slots []slot, window, floor, closesAt int64) *page {
	history, newest := slots[:len(slots)-1], slots[len(slots)-1]
	p := &page{
		base:      newest,
		window:    window,
		floor:     floor,
		closed:    int32(len(history)),
		ageSize:   byteLen(newest.stamp - slots[0].stamp),
		totalSize: byteLen(newest.total),
	}
	if len(history) > 0 {
		p.closedTotal = history[len(history)-1].total
		// Numbers are written and read eight bytes at a time, hence the padding.
		p.history = make([]byte, len(history)*int(p.ageSize+p.totalSize)+8)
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

// at returns slot i, and the total of the slots before it.
func (p *page) at(i int) (s slot, before int64) {
	if word := i - int(p.closed); word >= 0 {
		return p.unpack(p.tail[word].Load()), p.totalBefore(word)
	}
	stride := int(p.ageSize + p.totalSize)
	entry := p.history[i*stride:]
	if i > 0 {
		before = readInt(p.history[i*stride-int(p.totalSize):], p.totalSize)
	}
	return slot{p.base.stamp - readInt(entry, p.ageSize), readInt(entry[p.ageSize:], p.totalSize)}, before
}

// totalBefore returns the total of the slots before a word of the tail.
func (p *page) totalBefore(word int) int64 {
	if word == 0 {
		return p.closedTotal
	}
	return p.unpack(p.tail[word-1].Load()).total
}

func readInt(b []byte, size uint8) int64 {
	return int64(binary.LittleEndian.Uint64(b) & (1<<(8*size&63) - 1))
}

func (p *page) pack(s slot) (word uint64, fits bool) {
	stamp, units := uint64(s.stamp-p.base.stamp), uint64(s.total-p.base.total)
	return used | stamp<<unitBits | units, stamp < 1<<stampBits && units < 1<<unitBits
}

func (p *page) unpack(word uint64) slot {
	return slot{
		stamp: p.base.stamp + int64(word>>unitBits&(1<<stampBits-1)),
		total: p.base.total + int64(word&(1<<unitBits-1)),
	}
}
