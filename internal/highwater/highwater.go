// Package highwater keeps the highest value that a number has had, without a lock.
package highwater

import "sync/atomic"

// Raise makes mark at least value. It writes only if mark rises.
func Raise(mark *atomic.Int64, value int64) {
	for old := mark.Load(); value > old && !mark.CompareAndSwap(old, value); {
		old = mark.Load()
	}
}
