package fairqueue

import (
	"math"
	"time"
)

// Use of the server is remembered for so many calls' time, which evens out the luck
// of single calls, and for between a second and ten minutes.
const memoryCalls, minMemory, maxMemory = 16, 1.0, 600.0

// usage describes the timed calls in flight. Its times are in seconds.
type usage struct {
	now          time.Duration // This is the latest reading of the clock.
	timed, heavy int
	starts       time.Duration // This sum may wrap, which leaves the sum of the ages right.
	levels       float64
	// These are moving averages: of their age, of the light calls in flight, and of the time of a light call and of any call.
	age, light, lightTime, meanTime float64
}

// average moves a mean towards a new value. An eighth is TCP's gain for round-trip times.
func average(mean, value float64) float64 {
	if mean == 0 {
		return max(value, 1e-9)
	}
	return mean + (value-mean)/8
}

// callTime returns the time of the calls that hold most places. Those in flight are half done, on average.
func (u *usage) callTime() float64 { return max(2*u.age, 1e-9) }

func (u *usage) memory() float64 { return min(max(memoryCalls*u.callTime(), minMemory), maxMemory) }

// typical returns the mean level that the calls in flight began at.
func (u *usage) typical() float64 { return u.levels / float64(max(u.timed, 1)) }

func (u *usage) advance(now time.Duration, inUse int) {
	if u.timed > 0 {
		u.age = average(u.age, (time.Duration(u.timed)*now-u.starts).Seconds()/float64(u.timed))
	}
	u.light += (float64(inUse-u.heavy) - u.light) * min((now-u.now).Seconds()/max(8*u.lightTime, 1e-9), 1)
	u.now = now
}

// count adds a call, or with an n of -1 takes it away.
func (u *usage) count(p Place, n int) {
	u.timed, u.starts, u.levels = u.timed+n, u.starts+time.Duration(n)*p.since, u.levels+float64(n)*float64(p.level)
	if p.heavy {
		u.heavy += n
	}
}

func (u *usage) end(p Place) (took float64) {
	u.count(p, -1)
	took = max(u.now-p.since, 1).Seconds()
	u.meanTime = average(u.meanTime, took)
	if !p.heavy {
		u.lightTime = average(u.lightTime, took)
	}
	return took
}

// reserve returns the places that a heavy call must leave free: what light tenants usually
// hold and do not hold now, and slack for their bursts, which vary by the square root of that.
// Places that come free within half a light call's time, or a quarter of the wait, need not be kept.
// Slack stands idle, so it is at most a sixth of the places. The whole is from a 32nd to a third.
func (u *usage) reserve(inUse int, limit float64, wait time.Duration) float64 {
	patience := wait.Seconds() / 4
	if u.lightTime > 0 {
		patience = min(patience, u.lightTime/2)
	}
	away, slack := max(u.light-float64(inUse-u.heavy), 0), min(1+1.5*math.Sqrt(u.light), limit/6)
	return min(max(away+slack-float64(u.heavy)*patience/u.callTime(), min(u.light, limit/32)), limit/3)
}
