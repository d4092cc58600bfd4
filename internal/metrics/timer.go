package metrics

import (
	"sync"
	"time"
)

// A Timer counts calls in flight, and adds up the time of those that are timed.
//
// It has a mutex because its counts and its balance must change together. One atomic
// word could hold them only by rounding each call's time, and by overflowing if calls were stuck.
type Timer struct {
	usage *Usage

	mu                sync.Mutex
	inFlight, running int64
	// balance is the sum of the calls' end times, minus their start times, minus the time already collected.
	// So balance + running*now is the time not yet collected. balance may overflow, and that sum is still right.
	balance      int64
	mostInFlight peak
	closed       bool
}

// Usage returns the one that t belongs to.
func (t *Timer) Usage() *Usage { return t.usage }

// enter reports false, and counts nothing, if t is closed.
func (t *Timer) enter(timed bool, now int64) bool {
	t.mu.Lock()
	isOpen := !t.closed
	if isOpen {
		t.inFlight++
		t.mostInFlight.raise(t.inFlight, SpanAt(now))
	}
	if isOpen && timed {
		t.running++
		t.balance -= now
	}
	t.mu.Unlock()
	return isOpen
}

// Stop ends the timing of a call that stays in flight.
func (t *Timer) Stop(now int64) {
	t.mu.Lock()
	t.stopLocked(now)
	t.mu.Unlock()
}

// Leave ends a call, which may still be timed.
func (t *Timer) Leave(timed bool, now int64) {
	t.mu.Lock()
	t.inFlight--
	if timed {
		t.stopLocked(now)
	}
	t.mu.Unlock()
}

func (t *Timer) stopLocked(now int64) {
	t.running--
	t.balance += now
}

// collect returns the time since the last collection, and whether any call is running.
func (t *Timer) collect(now int64) (elapsed time.Duration, running bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	// A call may have read its end time just before the last collection, which then counted too much.
	// The excess stays in the balance, and comes off later time, so that the counter never falls.
	uncollected := max(t.balance+t.running*now, 0)
	t.balance -= uncollected
	t.mostInFlight.raise(t.inFlight, SpanAt(now)) // Calls can outlast the span in which they began.
	return time.Duration(uncollected), t.running > 0
}

func (t *Timer) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
}
