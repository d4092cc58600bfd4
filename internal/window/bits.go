package window

// A bitWriter packs numbers into words, from the lowest bit up.
type bitWriter struct {
	at      int    // It is the index of the word being filled.
	pending uint64 // It is that word so far.
	filled  int    // It counts the bits in pending.
}

// write adds a number of fewer than 64 bits.
func (w bitWriter) write(words []uint64, n int64, size int) bitWriter {
	w.pending |= uint64(n) << (w.filled & 63)
	w.filled += size
	if w.filled >= 64 {
		words[w.at] = w.pending
		w.at++
		w.filled -= 64
		w.pending = uint64(n) >> ((size - w.filled) & 63)
	}
	return w
}

// readBits returns the number that a bitWriter wrote from this bit on. It reads the next word too, which must exist.
func readBits(words []uint64, at int, size uint8) int64 {
	i, shift := at>>6, at&63
	n := words[i]>>shift | words[i+1]<<1<<(63-shift)
	return int64(n & (1<<(size&63) - 1))
}
