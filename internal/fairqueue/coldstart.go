package fairqueue

import "time"

const (
	// coldBatch is how many calls a coldStart judges at a time.
	coldBatch = 64
	// warmUp is how long after a server first seems calm that its usual latencies are trusted.
	warmUp = 30 * time.Second
)

// A coldStart notices a server that has been overloaded since it started.
//
// Such a server has no usual latency to compare with, and once calls run into
// their deadlines, a cut does not make them quicker. What shows the overload is
// that many calls are in flight and most of them expire. A tenant can bring that
// about with short deadlines alone, so a warm server pays it no heed.
type coldStart struct {
	warmAt         time.Duration // It is zero until the server has seemed calm.
	calls, expired int
	swamped        bool
}

func (c *coldStart) active(now time.Duration) bool { return c.warmAt == 0 || now < c.warmAt }

func (c *coldStart) sawCalm(now time.Duration) {
	if c.warmAt == 0 {
		c.warmAt = now + warmUp
	}
}

// record takes in a call that has ended, and reports whether it ran until its deadline.
func (c *coldStart) record(s *sample, took time.Duration) (expired bool) {
	// A caller gives up a little before the deadline that the server sees.
	expired = s.timeLeft != 0 && took >= s.timeLeft-s.timeLeft/16
	if expired && s.concurrent > 2*minOpenLimit {
		c.expired++
	}
	c.calls++
	if c.calls == coldBatch {
		*c = coldStart{warmAt: c.warmAt, swamped: c.expired > coldBatch/2}
	}
	return expired
}

// restart has a swamped server learn its latencies with few calls in flight, and grow from there.
func (e *estimator) restart(now time.Duration) {
	warmAt := e.start.warmAt
	*e = *newEstimator(e.max, 0, now)
	e.start.warmAt = warmAt
	e.phase, e.ceiling, e.safe, e.best = full, e.max, e.max, tolerance/2
	e.lastDemand, e.lastChange = now, now
}
