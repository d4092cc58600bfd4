package fairqueue

import (
	"hash/crc32"
	"math"
	"slices"
	"time"
)

const (
	// A tenant has few calls watched at once, so that a flood cannot outvote the rest. The total bounds a review's work.
	maxTenantSamples, maxSamples = 8, 512
	// A balance of slowBound comes by chance about once in 100,000 calls, and a few stuck
	// calls reach it. A wrong verdict of calm costs less, so it needs less.
	slowBound, calmBound = 24, 6
)

// A standard says how slow is slow. A call may take tolerance times as long as its peers, which
// decides for narrow times, and each that ends pays off drift more, which decides for wide ones.
type standard struct{ tolerance, drift float64 }

var (
	// With no limit, calls must be clearly slower, so that a trial can show a clear gain.
	lenient = standard{1.5, 0.25}
	// In a surge, each moment lets more of it in. The drift is that of a test for half speed.
	prompt = standard{1.1, 0.39}
	// Under a limit, a wrong verdict costs only a dip, and the aim is a p99 well within twice the usual.
	strict = standard{1.15, 0.1}
)

// evidence is a sequential test of whether calls end as often as their own past says that they should.
type evidence struct {
	samples []*sample
	// Tenants that call rarely have too short a past, so under a limit they share this one.
	// With none, a crowd of newcomers with slower work would look like congestion.
	pool   history
	turns  int
	since  time.Duration // Histories from before this are void.
	proven time.Duration // This is the end of the latest period to be proven.
	// witnesses is a moving average of the light, well-known samples. While there is one,
	// heavy calls are not watched: a heavy tenant's own work may have become slower.
	witnesses float64
	balance
}

// A balance is two cumulative sums of scores. They move only at a review, when the calls in flight have been counted too.
type balance struct {
	from                    time.Duration // Calls from before this are not counted.
	slow, calm, step, calls float64
}

// forget starts again, with no history.
func (v *evidence) forget(now time.Duration) {
	*v = evidence{since: now + 1, balance: balance{from: now}}
}

// isNew reports whether h has begun, or must begin again, since the server was last known to be calm.
func (v *evidence) isNew(h *history) bool { return max(h.began, v.since) > v.proven }

func (v *evidence) watch(t *tenant, method string, next sample, mostInUse int, learn, limited, eager bool) *sample {
	// A tenant that fills the server hovers about the typical level, so only those well under it count as light here.
	h, light := &t.history, t.demand < 0.5
	if h.began < v.since {
		*h = history{began: next.began + 1, calls: h.calls[:0]}
	}
	v.turns++
	switch {
	case len(v.samples) == maxSamples:
		return nil
	case light && len(h.calls) < 2*enoughPeers && v.pool.watched < maxPeers && (limited || v.turns%4 == 0):
		h, next.mute = &v.pool, !limited // Until the pool is needed, it learns from one call in four.
	case eager && v.isNew(h) && h.watched < maxPeers:
		// A newcomer has no older work to differ from, and a flood's own calls show it soonest.
	case h.watched >= maxTenantSamples, !light && v.witnesses >= 1:
		return nil
	}
	s := new(next)
	s.method, s.index, s.light = crc32.ChecksumIEEE([]byte(method)), len(v.samples), light
	h.begin(s, mostInUse, learn)
	v.samples = append(v.samples, s)
	return s
}

// drop stops watching s. Its history still learns its time, or would lose the longest calls.
func (v *evidence) drop(s *sample) {
	last := v.samples[len(v.samples)-1]
	v.samples[s.index], last.index, v.samples = last, s.index, v.samples[:len(v.samples)-1]
	s.index = -1
	s.history.watched--
}

// count adds what s has said since it was last counted.
func (v *evidence) count(s *sample, now time.Duration, by standard, ended bool) {
	if s.began >= v.from && !s.mute {
		score, variance := s.score(float32((now-s.began).Seconds()/by.tolerance), ended)
		v.step, v.calls, s.counted = v.step+score-s.counted-by.drift*variance, v.calls+variance, score
		v.calm -= by.drift * variance / 2 // Calm gets half the drift, which leaves a band where the limit rests.
	}
}

// review keeps the share credit of a slow that is below zero: the quick calls of a burst end before the rest are overdue.
func (v *evidence) review(now time.Duration, credit float64, by func(*sample) standard) {
	witnesses := 0.0
	for _, s := range slices.Backward(v.samples) {
		v.count(s, now, by(s), false)
		if s.light && !s.mute && s.wellKnown() {
			witnesses++
		}
		// A call that has no more to say makes way for one that has, unless its deadline is near enough to tell.
		spent := s.began < v.from || s.longest && s.wellKnown() && s.deadline-now > 4*(now-s.began)
		if spent && s.own < 0 && s.history.watched == maxTenantSamples || (now-s.began).Seconds() > maxMemory {
			v.drop(s)
		}
	}
	v.witnesses = average(v.witnesses, witnesses)
	v.slow, v.calm, v.step = min(max(v.slow, v.slow*credit)+v.step, 4*slowBound), max(v.calm-v.step, 0), 0
}

// A call is ranked among so many peers, which is right to within an eighth, and with fewer than that eighth
// it says little. The history has four times as many, or its own luck would be mistaken for the server's state.
const maxPeers, enoughPeers, historySize = 64, 8, 256

// A history is some past calls. Only their order by time is used, so the times may have any distribution.
type history struct {
	calls                      []pastCall
	methods, watched, renewing int
	read, next                 uint8 // The next call's peers are sought from read, and next is the next to give way.
	began                      time.Duration
}

type pastCall struct {
	took   float32 // This is in seconds. It is infinite until the call ends.
	inUse  int32   // So many calls were in flight when it began.
	method uint32
}

// A sample is a call that is being watched.
type sample struct {
	pastCall
	history                *history
	began, deadline, since time.Duration // since is that of the evidence, when the call began.
	peers                  []uint8       // These are the positions in the history of the calls that it is compared with.
	own, index             int           // These are its positions in the history and among the samples, or -1.
	// A mute sample only teaches its history. The longest has outlasted all its peers.
	light, mute, longest, renews bool
	counted                      float64 // So much of its score has been counted,
	next                         float32 // and that holds up to this age.
}

func (s *sample) wellKnown() bool { return len(s.peers) >= enoughPeers }

// score is the log-rank test's measure of how overdue s is: the times that it should
// have ended by this age, going by its peers, less one if it has. On a server that is no
// slower than before, that averages zero at any moment, so it sees long calls before they end.
func (s *sample) score(age float32, ended bool) (score, variance float64) {
	if !ended && age <= s.next {
		return s.counted, 0
	}
	all := float64(len(s.peers) + 1)
	left := all // So many calls, counting s, have lasted to this age.
	s.next = 2 * age
	for _, i := range s.peers {
		if took := s.history.calls[i].took; took < age {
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
// fills with calls as they begin, and is renewed by few at a time, since the first to end are the quickest.
func (h *history) begin(s *sample, mostInUse int, learn bool) {
	endless, isNew := 2*h.methods > len(h.calls), 1
	s.peers = make([]uint8, 0, min(len(h.calls), maxPeers))
	for n := 0; n < len(h.calls) && len(s.peers) < maxPeers; n++ {
		if h.read++; int(h.read) >= len(h.calls) {
			h.read = 0
		}
		c := &h.calls[h.read]
		if c.method == s.method {
			isNew = 0
		}
		if (endless || c.method == s.method) && int(c.inUse) <= mostInUse {
			s.peers = append(s.peers, h.read)
		}
	}
	s.history, s.own, s.took, h.watched = h, -1, float32(math.Inf(1)), h.watched+1
	if learn && len(h.calls) < historySize {
		s.own, h.calls, h.methods = len(h.calls), append(h.calls, s.pastCall), h.methods+isNew
	} else if learn && h.renewing < maxTenantSamples {
		s.renews, h.renewing = true, h.renewing+1
	}
}

// end records s's time. A full history gives way only to calls from a server that was no busier,
// or it would follow the congestion that it is there to show, and to calls that lack peers.
func (h *history) end(s *sample, now time.Duration, learn bool) {
	s.took = float32((now - s.began).Seconds())
	if s.own >= 0 {
		h.calls[s.own] = s.pastCall
	} else if s.renews {
		h.next, h.renewing = h.next+1, h.renewing-1
		if old := &h.calls[h.next]; learn && (s.inUse <= old.inUse || !s.wellKnown()) && old.took < math.MaxFloat32 {
			*old = s.pastCall
		}
	}
}
