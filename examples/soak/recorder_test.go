//go:build soak

package soak

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit"
)

// recovery is how long enforcement should take to come back after a fault.
const recovery = 2 * time.Second

// A span holds the moment at which something was decided.
type span struct{ start, end time.Duration }

// A recorder keeps what the clients saw, and checks it against the limiter's guarantees.
type recorder struct {
	t              *testing.T
	epoch          time.Time
	calls, retries atomic.Int64

	mu                              sync.Mutex
	flood, messages, refusedRetries []span
	// faults holds the injected faults, each with its recovery time.
	faults []span
	// stalls holds the spans in which calls failed open, for any reason.
	stalls []span
}

// newRecorder makes room for its records, so that they do not look like a leak.
func newRecorder(t *testing.T) *recorder {
	room := 2 * floodLimit * int(*length/window)
	return &recorder{t: t, epoch: time.Now(), flood: make([]span, 0, room), messages: make([]span, 0, room)}
}

func (w *recorder) now() time.Duration { return time.Since(w.epoch) }

func (w *recorder) add(to *[]span, s span) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*to = append(*to, s)
}

func (w *recorder) failedOpen(s span) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if last := len(w.stalls) - 1; last >= 0 && s.start < w.stalls[last].end+100*time.Millisecond {
		w.stalls[last].start = min(w.stalls[last].start, s.start)
		w.stalls[last].end = max(w.stalls[last].end, s.end)
		return
	}
	w.stalls = append(w.stalls, s)
}

// noteFault records a call or a message that failed open. A client cannot tell that a message did.
func (w *recorder) noteFault(_ context.Context, _ tenantlimit.Call, d tenantlimit.Decision) {
	if d.Outcome == tenantlimit.OutcomeFailedOpen {
		now := w.now()
		w.failedOpen(span{now, now})
	}
}

// longestStall returns how many stalls there were, and the length of the longest.
func (w *recorder) longestStall() (stalls int, longest time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, stall := range w.stalls {
		longest = max(longest, stall.end-stall.start)
	}
	return len(w.stalls), longest
}

// handler serves one node, and checks its concurrency cap.
func (w *recorder) handler() func(context.Context, string) error {
	var inFlight atomic.Int64
	return func(ctx context.Context, text string) error {
		if text != "hog" {
			return nil
		}
		defer inFlight.Add(-1)
		assert.LessOrEqual(w.t, inFlight.Add(1), int64(inFlightCap))
		select {
		case <-ctx.Done():
		case <-time.After(30 * time.Millisecond):
		}
		return ctx.Err()
	}
}

func overlaps(s span, others []span) bool {
	return slices.ContainsFunc(others, func(other span) bool { return other.start <= s.end && s.start <= other.end })
}

func (w *recorder) check() {
	outages := slices.Concat(w.faults, w.stalls)
	w.checkWindows("calls", w.flood, floodLimit, w.faults)
	// The messages include those that failed open, so stalls are left out too.
	w.checkWindows("messages", w.messages, uploadLimit, outages)
	// A call that failed open may be charged late, and so refuse a retry.
	for _, retry := range w.refusedRetries {
		assert.True(w.t, overlaps(span{retry.start - window, retry.end}, outages), "honest wait: refused again at %v", retry.end)
	}
	var uncaused time.Duration
	for _, stall := range w.stalls {
		if !overlaps(stall, w.faults) {
			uncaused += stall.end - stall.start
		} else {
			expect(w.t, overlaps(span{stall.end, stall.end}, w.faults), "enforcing within %v of a fault, but failing open at %v", recovery, stall.end)
		}
	}
	expect(w.t, uncaused < *length/100, "with Redis up, calls fail open for under 1%% of the run")
	for _, fault := range w.faults {
		// The last fault may end after the traffic has.
		if fault.end < *length-window {
			counted := slices.ContainsFunc(w.flood, func(call span) bool { return call.start > fault.end })
			assert.True(w.t, counted, "no call was counted after the fault at %v", fault.start)
		}
	}
	assert.Greater(w.t, w.retries.Load(), int64(10))
	w.t.Logf("%d unary calls, %d retries after a wait, %d Redis faults; %v of failing open outside them", w.calls.Load(), w.retries.Load(), len(w.faults), uncaused)
}

// checkWindows counts what lies wholly within each window that no fault touches.
func (w *recorder) checkWindows(what string, admitted []span, limit int, faults []span) {
	slices.SortFunc(admitted, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	most, checked := 0, 0
	for i, first := range admitted {
		end, within := first.start+window, 0
		if overlaps(span{first.start, end}, faults) {
			continue
		}
		for j := i; j < len(admitted) && admitted[j].start < end; j++ {
			if admitted[j].end < end {
				within++
			}
		}
		most, checked = max(most, within), checked+1
	}
	w.t.Logf("%s: at most %d of %d, in %d windows", what, most, limit, checked)
	assert.LessOrEqual(w.t, most, limit, "never over: %s", what)
	assert.Positive(w.t, checked, "no window was free of faults: %s", what)
	expect(w.t, most >= limit*9/10, "the traffic reaches 90%% of the limit: %s", what)
}
