//go:build race

package slow

// RaceDetector reports whether the race detector is on.
const RaceDetector = true
