package metrics

import (
	"math"
	"time"
)

// TimeoutBounds returns a histogram's bounds, in seconds, for durations that a timeout of up to longest cuts short.
//
// Every call that times out lands in one bucket, so a high quantile reads as the top of that bucket. The
// timeout can change while the bounds cannot. So from 10 ms up, each bound is only a tenth above the last.
func TimeoutBounds(longest time.Duration) []float64 {
	const (
		step = 1.1
		// This start puts a bound at 260 ms, just above the default wait for a place.
		firstMillis = 10.18
	)
	bounds := []float64{.001, .002, .003, .004, .006, .008}
	for millis := firstMillis; bounds[len(bounds)-1] <= longest.Seconds(); millis *= step {
		bounds = append(bounds, math.Round(millis*10)/10_000)
	}
	return bounds
}
