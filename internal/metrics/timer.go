package metrics

import (
	"sync"
	"sync/atomic"
	"time"
)

// A Timer counts calls in flight, and adds up the time of those that are timed. A call takes no lock in it.
//
// One word holds the number of timed calls that are running, and their balance: the sum of the end times, minus
// the sum of the start times, in microseconds. So one atomic addition starts or stops a call, and
// balance + running*now is the time that all the calls have taken. The balance wraps around, which leaves
// that sum right for as long as it is under 25 days. So time is moved out of the word by each collection,
// and by any call that starts when the word holds more than a day.
type Timer struct {
	timed        atomic.Uint64
	untimed      atomic.Int64 // These calls are in flight, and their time does not count.
	mostInFlight peak
	usage        *Usage

	mu    sync.Mutex
	moved time.Duration // This has left the word, and has yet to be collected.
}

const (
	// The low runningBits of a word count calls, and the rest are the balance.
	runningBits = 22
	// moveAt is the most time that a call leaves in the word.
	moveAt = 24 * time.Hour
)

// A timerWord is the value of [Timer.timed].
type timerWord uint64

func (w timerWord) running() int64 { return int64(w & (1<<runningBits - 1)) }

// elapsed returns the time that w holds. It may be a little below zero, if a call has started since now.
func (w timerWord) elapsed(now int64) time.Duration {
	balance := int64(w) + w.running()*microseconds(now)<<runningBits
	return time.Duration(balance>>runningBits) * time.Microsecond
}

func microseconds(nanoseconds int64) int64 { return nanoseconds / int64(time.Microsecond) }

// add changes the number of running calls and their balance together, and returns the result.
func (t *Timer) add(running, balance int64) timerWord {
	return timerWord(t.timed.Add(uint64(balance<<runningBits + running)))
}

// Usage returns the one that t belongs to.
func (t *Timer) Usage() *Usage { return t.usage }

func (t *Timer) enter(timed bool, now int64) {
	if !timed {
		t.untimed.Add(1)
		t.raiseInFlight(timerWord(t.timed.Load()), now)
		return
	}
	word := t.add(1, -microseconds(now))
	t.raiseInFlight(word, now)
	if word.elapsed(now) > moveAt {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.moveLocked(now)
	}
}

func (t *Timer) raiseInFlight(word timerWord, now int64) {
	t.mostInFlight.raise(word.running()+t.untimed.Load(), SpanAt(now))
}

// Stop ends the timing of a call that stays in flight.
func (t *Timer) Stop(now int64) {
	t.Leave(true, now)
	t.untimed.Add(1)
}

// Leave ends a call, which may still be timed. Its end is rounded up, so that even the quickest call counts.
func (t *Timer) Leave(timed bool, now int64) {
	if timed {
		t.add(-1, microseconds(now+int64(time.Microsecond)-1))
	} else {
		t.untimed.Add(-1)
	}
}

// moveLocked moves the word's time to t.moved, and returns the word as it was.
func (t *Timer) moveLocked(now int64) timerWord {
	word := timerWord(t.timed.Load())
	// A call may have read its end time just before the last move, which then took too much.
	// The excess stays in the balance, and comes off later time, so that the counter never falls.
	elapsed := max(word.elapsed(now), 0)
	t.add(0, -elapsed.Microseconds())
	t.moved += elapsed
	return word
}

// collect returns the time since the last collection, and whether any call is running.
func (t *Timer) collect(now int64) (elapsed time.Duration, running bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	word := t.moveLocked(now)
	t.raiseInFlight(word, now) // Calls can outlast the span in which they began.
	elapsed, t.moved = t.moved, 0
	return elapsed, word.running() > 0
}
