//go:build race

package fairqueue

const raceDetector = true
