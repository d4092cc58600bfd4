// Package shortcut is a small cache to put in front of a map on the hot path.
package shortcut

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
)

const smallBits, largeBits = 12, 15 // 32 KB and 256 KB

// A Table has one place for each key, and many keys for each place. The caller
// checks that what it finds is what it wants, and otherwise asks its map. It
// fills only places that are free, so keys that collide never take turns writing,
// and someone who chooses keys can at worst make the shortcut useless.
type Table[T any] [1 << smallBits]atomic.Pointer[T]

// A LargeTable is a Table for tens of thousands of keys.
type LargeTable[T any] [1 << largeBits]atomic.Pointer[T]

// Place returns the place for a sum of one or more Hashes.
func (t *Table[T]) Place(hash uint64) *atomic.Pointer[T] { return &t[index(hash, smallBits)] }

// Place returns the place for a sum of one or more Hashes.
func (t *LargeTable[T]) Place(hash uint64) *atomic.Pointer[T] { return &t[index(hash, largeBits)] }

func index(hash uint64, width uint) uint64 { return (hash ^ hash>>32) * mix >> (64 - width) }

const mix = 0x9e3779b97f4a7c15

// Hash is quick because it reads only the two ends of s.
func Hash(s string) uint64 {
	n := len(s)
	switch le := binary.LittleEndian; {
	case n >= 8:
		high, low := bits.Mul64(le.Uint64([]byte(s[:8]))^mix, le.Uint64([]byte(s[n-8:]))+uint64(n))
		return high ^ low
	case n >= 4:
		return uint64(le.Uint32([]byte(s[:4])))<<32 | uint64(le.Uint32([]byte(s[n-4:])))
	case n > 0:
		return uint64(n)<<24 | uint64(s[0])<<16 | uint64(s[n/2])<<8 | uint64(s[n-1])
	}
	return 0
}
