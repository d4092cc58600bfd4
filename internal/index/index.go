// Package index is a hash table that is read without a lock, and costs 16 bytes while it is empty.
// A tenant's record has several, so a general concurrent map would be far too large.
package index

import (
	"iter"
	"math/bits"
	"sync/atomic"
)

// An Index finds a *T by a 64-bit hash, which stands for the key: nothing else is compared. So the
// hashes must come from a seeded function, such as those of hash/maphash, or be unique ids. The zero value is empty.
//
// Any number of goroutines may read while one changes it. The owner serializes the methods that end in Locked.
//
// Slots are probed in order from the hash's own. A slot's hash is written once, after its value, and
// never changes, so a reader that has matched a hash can only load a value that was stored under it. Deleting clears
// the value and keeps the hash, so no probe ends early. A table that is too full or too empty is
// copied and swapped. A reader that is still in the old one sees it as it stood at the swap, which was during its call.
type Index[T any] struct {
	slots atomic.Pointer[[]slot[T]]
	// live counts the values, and used the slots that have a hash.
	live, used int32
}

type slot[T any] struct {
	hash  atomic.Uint64 // It is zero until the slot is used.
	value atomic.Pointer[T]
}

// mark keeps a hash from being zero. It leaves the low bits, which choose the slot.
const mark = 1 << 63

// Load returns the value under a hash, or nil. It repeats probe's loop, to be small enough to inline.
func (x *Index[T]) Load(hash uint64) *T {
	slots := x.slots.Load()
	for i := hash; slots != nil; i++ {
		s := &(*slots)[i&uint64(len(*slots)-1)]
		switch s.hash.Load() {
		case hash | mark:
			return s.value.Load()
		case 0:
			return nil
		}
	}
	return nil
}

// probe returns the slot that has a hash, or else the free one where it belongs. There is always a free slot.
func probe[T any](slots []slot[T], hash uint64) (_ *slot[T], found bool) {
	mask := uint64(len(slots) - 1)
	for i := hash; ; i++ {
		s := &slots[i&mask]
		switch s.hash.Load() {
		case hash:
			return s, true
		case 0:
			return s, false
		}
	}
}

// StoreLocked sets the value under a hash. It must not be nil.
func (x *Index[T]) StoreLocked(hash uint64, value *T) {
	slots := x.slots.Load()
	if slots == nil || 4*int(x.used+1) > 3*len(*slots) {
		slots = x.resizeLocked(int(x.live) + 1)
	}
	s, found := probe(*slots, hash|mark)
	if s.value.Swap(value) == nil {
		x.live++
	}
	if !found {
		s.hash.Store(hash | mark)
		x.used++
	}
}

// DeleteLocked removes the value under a hash, if there is one.
func (x *Index[T]) DeleteLocked(hash uint64) {
	slots := x.slots.Load()
	if slots == nil {
		return
	}
	s, _ := probe(*slots, hash|mark)
	if s.value.Swap(nil) == nil {
		return
	}
	x.live--
	if x.live == 0 {
		x.slots.Store(nil)
		x.used = 0
	} else if 8*int(x.live) < len(*slots) {
		x.resizeLocked(int(x.live))
	}
}

// LenLocked returns the number of values.
func (x *Index[T]) LenLocked() int { return int(x.live) }

// resizeLocked moves the values to a table that n of them leave at least a third empty.
func (x *Index[T]) resizeLocked(n int) *[]slot[T] {
	slots := newSlots[T](1 << bits.Len(uint(n+n/2)))
	for hash, value := range x.All() {
		s, _ := probe(*slots, hash)
		s.value.Store(value)
		s.hash.Store(hash)
	}
	x.used = x.live
	x.slots.Store(slots)
	return slots
}

// newSlots returns a table of n slots. A small one lies beside its slice, which saves readers a cache miss.
func newSlots[T any](n int) *[]slot[T] {
	switch n {
	case 2:
		return beside(func(array *[2]slot[T]) []slot[T] { return array[:] })
	case 4:
		return beside(func(array *[4]slot[T]) []slot[T] { return array[:] })
	case 8:
		return beside(func(array *[8]slot[T]) []slot[T] { return array[:] })
	default:
		return new(make([]slot[T], n))
	}
}

// beside makes an array and a slice of it in one allocation.
func beside[Array, E any](slice func(*Array) []E) *[]E {
	both := new(struct {
		slice []E
		array Array
	})
	both.slice = slice(&both.array)
	return &both.slice
}

// All yields the values, each with a hash that finds it. The loop may change x. A value
// that is stored or deleted meanwhile may be yielded or not, and no other is missed.
func (x *Index[T]) All() iter.Seq2[uint64, *T] {
	return func(yield func(uint64, *T) bool) {
		slots := x.slots.Load()
		if slots == nil {
			return
		}
		for i := range *slots {
			s := &(*slots)[i]
			hash := s.hash.Load()
			if value := s.value.Load(); hash != 0 && value != nil && !yield(hash, value) {
				return
			}
		}
	}
}
