//go:build !race

package fairqueue

const raceDetector = false
