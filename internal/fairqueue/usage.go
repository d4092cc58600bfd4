package fairqueue

import "time"

// A tenant's use of the server is remembered for memoryCalls times as long as a call takes, so that no single
// call decides its level. That time is kept between minMemory and maxMemory, which are in seconds.
const memoryCalls, minMemory, maxMemory = 16, 1.0, 600.0

// A timing is what is noted about a timed call when it gets its place.
type timing struct {
	since  time.Duration
	level  float64 // This was its tenant's level.
	heavy  bool    // Its tenant was heavy.
	sample *sample // It is nil unless auto is watching the call.
}

// usage describes the calls in flight, of all tenants together.
type usage struct {
	now      time.Duration // This is the latest reading of the clock.
	inUse    int           // This many places are held.
	crowding float64       // This is larger the fewer tenants hold the places. See [usage.typical].

	// These are sums over the timed calls in flight.
	timed  int
	heavy  int
	starts time.Duration // This may overflow. The sum of the ages that is computed from it is still right.
	levels float64

	// These are moving averages. The times are in seconds.
	age       float64 // of the timed calls in flight
	light     float64 // of the number of light calls in flight
	lightTime float64 // of the time that a light call takes
	meanTime  float64 // of the time that any call takes
}

// average moves a mean towards a new value. An eighth is TCP's gain for round-trip times.
func average(mean, value float64) float64 {
	if mean == 0 {
		return max(value, 1e-9)
	}
	return mean + (value-mean)/8
}

// callTime returns the duration in seconds of the calls that hold most places. On average a call in flight is
// half done, so that is twice their mean age.
func (u *usage) callTime() float64 { return max(2*u.age, 1e-9) }

// memory returns the seconds for which use of the server is remembered.
func (u *usage) memory() float64 { return min(max(memoryCalls*u.callTime(), minMemory), maxMemory) }

// advance moves the averages on to a new reading of the clock.
func (u *usage) advance(now time.Duration, inUse int) {
	if u.timed > 0 {
		ages := time.Duration(u.timed)*now - u.starts
		u.age = average(u.age, ages.Seconds()/float64(u.timed))
	}
	// The light calls in flight are averaged over eight of their call times.
	gain := min((now-u.now).Seconds()/max(8*u.lightTime, 1e-9), 1)
	u.light += (float64(inUse-u.heavy) - u.light) * gain
	u.now = now
}

// crowding returns what a tenant of weight 1 adds to usage.crowding: the places that it holds, multiplied by
// how many of those count towards its level.
func crowding(held int) int { return held * (held - freeCalls) }

// hold counts one more place as t's.
func (u *usage) hold(t *tenant) { u.addHeld(t, 1) }

// giveBack counts one place fewer as t's.
func (u *usage) giveBack(t *tenant) { u.addHeld(t, -1) }

func (u *usage) addHeld(t *tenant, n int) {
	u.crowding += float64(crowding(t.held+n)-crowding(t.held)) / t.weight
	t.held += n
	u.inUse += n
}

// reweigh gives t a new weight.
func (u *usage) reweigh(t *tenant, weight float64) {
	u.crowding += float64(crowding(t.held)) * (1/weight - 1/t.weight)
	t.weight = weight
}

// count adds a timed call to the sums if n is 1, and removes it if n is -1.
func (u *usage) count(p *timing, n int) {
	u.timed += n
	u.starts += time.Duration(n) * p.since
	u.levels += float64(n) * p.level
	if p.heavy {
		u.heavy += n
	}
}

// end removes a timed call from the sums, and returns the seconds that it took.
func (u *usage) end(p *timing) float64 {
	u.count(p, -1)
	took := max(u.now-p.since, 1).Seconds()
	u.meanTime = average(u.meanTime, took)
	if !p.heavy {
		u.lightTime = average(u.lightTime, took)
	}
	return took
}
