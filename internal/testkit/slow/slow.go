// Package slow marks the tests that take seconds of CPU, so that `make test` runs each only once.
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
