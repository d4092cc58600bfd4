package fairqueue

import (
	"math"
	"time"
)

const (
	// A call is ranked among this many past calls, its peers. That gives its rank to within an eighth.
	maxPeers = 64
	// With fewer peers than this, a rank says little.
	enoughPeers = 8
	// A history needs this many calls to stand on its own.
	enoughHistory = 2 * enoughPeers
	// A history holds more calls than any one comparison uses. Otherwise a history that happened to have quick
	// calls would make the server look slow. Positions in it are uint8s, which wrap at this size.
	historySize = 4 * maxPeers

	noPosition = -1
)

// A history is some past calls, whose times are the usual times. Only their order is used, so they may have any distribution.
//
// Calls join it as they begin, because taking them as they end would favour the quickest. Once it is full, its
// calls are replaced a few at a time.
type history struct {
	calls    []pastCall
	began    time.Duration
	methods  int   // The calls have about this many different methods.
	watched  int   // This many samples are being compared with it.
	renewing int   // This many samples may replace one of its calls when they end.
	lastPeer uint8 // The search for peers goes on from this position.
	replaced uint8 // This position was the last to be offered for renewal.
}

type pastCall struct {
	took   float32 // This is in seconds. It is infinite until the call ends.
	inUse  int32   // This many calls were in flight when it began.
	method uint32  // This is a hash of its method.
}

func (c *pastCall) hasEnded() bool { return c.took < math.MaxFloat32 }

// A sample is a call that is being watched.
type sample struct {
	pastCall
	began     time.Duration
	deadline  time.Duration
	validFrom time.Duration // This is what evidence.validFrom was when the call began.
	index     int           // This is its position among the evidence's samples, or noPosition.
	light     bool          // Its tenant was clearly light.

	history     *history
	peers       []uint8 // These are the positions in the history of the calls that it is compared with.
	position    int     // This is its own position in the history, or noPosition.
	renews      bool    // It may replace a call of the history when it ends.
	teachesOnly bool    // It adds to the history, and not to the balance.

	counted        float64 // This much of its score is in the balance.
	countedUntil   float32 // Its score stays the same up to this age.
	outlastedPeers bool
}

func (s *sample) isWatched() bool      { return s.index != noPosition }
func (s *sample) hasEnoughPeers() bool { return len(s.peers) >= enoughPeers }

// expired reports whether s has run into its deadline. A caller gives up a little before the deadline that the server sees.
func (s *sample) expired(now time.Duration) bool {
	early := (s.deadline - s.began) / 16
	return now >= s.deadline-early
}

// score returns how overdue s is, by the measure of the log-rank test. That is the number of times that a call
// like its peers would be expected to have ended by this age, less one if s has ended. On a server that is no
// slower than before, scores average zero at any moment. So they show that calls are slow before the calls end.
func (s *sample) score(age float32, ended bool) (score, variance float64) {
	if !ended && age <= s.countedUntil {
		return s.counted, 0
	}
	all := float64(len(s.peers) + 1)
	running := all           // This many calls, counting s, lasted to this age.
	s.countedUntil = 2 * age // Peers that are still in flight may end before then.
	for _, i := range s.peers {
		took := s.history.calls[i].took
		if took < age {
			score += 1 / running
			running--
		} else {
			s.countedUntil = min(s.countedUntil, took)
		}
	}
	s.outlastedPeers = running == 1
	if !ended || s.outlastedPeers {
		return score, 0
	}
	const eulerGamma = 0.5772
	harmonic := math.Log(all) + eulerGamma // This is about 1/1 + 1/2 + ... + 1/all.
	return score + 1/running - 1, 1 - harmonic/all
}

// begin gives s its peers. With learn, it also arranges for the time of s to join the history.
func (h *history) begin(s *sample, busiestPeer int, learn bool) {
	sawMethod := h.findPeers(s, busiestPeer)
	s.history = h
	s.position = noPosition
	s.took = float32(math.Inf(1))
	h.watched++

	switch {
	case !learn:
		// s is only compared with the history.
	case len(h.calls) < historySize:
		s.position = len(h.calls)
		h.calls = append(h.calls, s.pastCall)
		if !sawMethod {
			h.methods++
		}
	case h.renewing < maxTenantSamples:
		s.renews = true
		h.renewing++
	}
}

// findPeers picks past calls to the same method that met at most busiestPeer in flight.
// It reports whether it saw any call to that method.
func (h *history) findPeers(s *sample, busiestPeer int) (sawMethod bool) {
	// If most calls have a method of their own, the names have ids in them, and are not told apart.
	namesHaveIDs := 2*h.methods > len(h.calls)
	s.peers = make([]uint8, 0, min(len(h.calls), maxPeers))
	for looked := 0; looked < len(h.calls) && len(s.peers) < maxPeers; looked++ {
		h.lastPeer++
		if int(h.lastPeer) >= len(h.calls) {
			h.lastPeer = 0
		}
		past := &h.calls[h.lastPeer]
		sameMethod := past.method == s.method
		sawMethod = sawMethod || sameMethod
		if (sameMethod || namesHaveIDs) && int(past.inUse) <= busiestPeer {
			s.peers = append(s.peers, h.lastPeer)
		}
	}
	return sawMethod
}

// end records the time that s took. In a full history, s replaces only a call that met at least as many calls
// in flight. Otherwise the history would fill with congested times, and could not show congestion. If s lacks
// peers, it may replace any call that has ended.
func (h *history) end(s *sample, now time.Duration, learn bool) {
	s.took = float32((now - s.began).Seconds())
	if s.position != noPosition {
		h.calls[s.position] = s.pastCall
		return
	}
	if !s.renews {
		return
	}
	h.renewing--
	h.replaced++
	old := &h.calls[h.replaced]
	worthKeeping := s.inUse <= old.inUse || !s.hasEnoughPeers()
	if learn && worthKeeping && old.hasEnded() {
		*old = s.pastCall
	}
}
