package fairqueue

import (
	"math"
	"math/bits"
	"time"
)

// A history has as many calls as a word has bits, which gives a rank to within an eighth.
// A call with fewer peers than that eighth says little, however slow it is.
const historySize, enoughPeers = 64, 8

// A history is some past calls. Only their order by time is used, so the times may have any distribution.
type history struct {
	calls                  []pastCall
	methods, next, watched int
	began                  time.Duration
}

type pastCall struct {
	took   float32 // This is in seconds. It is infinite until the call ends.
	inUse  int32   // So many calls were in flight when it began.
	method uint32
}

// A sample is a call that is being watched.
type sample struct {
	pastCall
	history         *history
	began, deadline time.Duration
	peers           uint64 // It has a bit for each call of the history that it is compared with.
	own, index      int    // These are its positions in the history, or -1, and among the samples.
	// A mute sample only teaches its history. The longest has outlasted all its peers.
	light, mute, longest bool
	counted              float64 // So much of its score has been counted,
	next                 float32 // and that holds up to this age.
}

func (s *sample) wellKnown() bool { return bits.OnesCount64(s.peers) >= enoughPeers }

// score is the log-rank test's measure of how overdue s is: the times that it should
// have ended by this age, going by its peers, less one if it has. On a server that is no
// slower than before, that averages zero at any moment, so it sees long calls before they end.
func (s *sample) score(age float32, ended bool) (score, variance float64) {
	if !ended && age <= s.next {
		return s.counted, 0
	}
	all := float64(bits.OnesCount64(s.peers) + 1)
	left := all // So many calls, counting s, have lasted to this age.
	s.next = 2 * age
	for peers := s.peers; peers != 0; peers &= peers - 1 {
		if took := s.history.calls[bits.TrailingZeros64(peers)].took; took < age {
			score, left = score+1/left, left-1
		} else {
			s.next = min(s.next, took)
		}
	}
	s.longest = left == 1
	if !ended || s.longest {
		return score, 0
	}
	return score + 1/left - 1, 1 - (math.Log(all)+0.5772)/all // Euler's constant makes the logarithm the sum of 1/1 to 1/all.
}

// begin finds s's peers: calls to the same method, from a server that had at most so many in
// flight. If most methods are new, they have ids in them, and are not told apart. A history
// fills with calls as they begin, since the first to end are the quickest.
func (h *history) begin(s *sample, mostInUse int, learn bool) {
	endless, isNew := 2*h.methods > len(h.calls), 1
	for i, c := range h.calls {
		if c.method == s.method {
			isNew = 0
		}
		if (endless || c.method == s.method) && int(c.inUse) <= mostInUse {
			s.peers |= 1 << i
		}
	}
	s.history, s.own, s.took, h.watched = h, -1, float32(math.Inf(1)), h.watched+1
	if learn && len(h.calls) < historySize {
		s.own, h.calls, h.methods = len(h.calls), append(h.calls, s.pastCall), h.methods+isNew
	}
}

// end records s's time. A full history gives way only to calls from a server that was no busier,
// or it would follow the congestion that it is there to show, and to calls that lack peers.
func (h *history) end(s *sample, now time.Duration, learn bool) {
	s.took, h.watched = float32((now - s.began).Seconds()), h.watched-1
	if s.own >= 0 {
		h.calls[s.own] = s.pastCall
	} else if learn && len(h.calls) == historySize {
		h.next = (h.next + 1) % historySize
		if old := &h.calls[h.next]; (s.inUse <= old.inUse || !s.wellKnown()) && old.took < math.MaxFloat32 {
			*old = s.pastCall
		}
	}
}
