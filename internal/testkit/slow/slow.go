// Package slow marks the tests that take seconds of CPU, or that the race detector would spoil, so that `make test` runs each only once.
package slow

import "testing"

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
