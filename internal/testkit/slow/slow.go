// Package slow marks the tests that are too long for -short, and those that the race detector would slow or spoil.
package slow

import "testing"

// Long skips a test that takes a second or more, under -short only.
func Long(tb testing.TB) {
	tb.Helper()
	if testing.Short() {
		tb.Skip("a long test, which runs without -short")
	}
}

// Sequential skips a long test that makes one call at a time, under -short and
// under the race detector, which would slow it tenfold and has little to find in it.
func Sequential(tb testing.TB) {
	tb.Helper()
	if testing.Short() || RaceDetector {
		tb.Skip("a long test, which runs without -short and -race")
	}
}

// CountsAllocations skips a test under the race detector, where a sync.Pool drops some of what it is given.
func CountsAllocations(tb testing.TB) {
	tb.Helper()
	if RaceDetector {
		tb.Skip("allocations are counted without -race")
	}
}
