package fairqueue

import (
	"math"
	"slices"
	"time"
)

const (
	// A tenant has at most this many calls watched at once, so that a flood cannot outvote the rest.
	// Newcomers and the shared history may have up to maxPeers: see historyFor.
	maxTenantSamples = 8
	// This bounds the work of a review.
	maxSamples = 512

	// The verdict is slow once the balance for slow reaches this. A few stuck calls are enough to reach it, and
	// chance alone does so about once in 100,000 calls.
	slowBound = 24
	// The verdict is calm once the balance for calm reaches this. It is lower, since a wrong verdict of calm costs less.
	calmBound = 6
	// The balance for slow is capped at this, so that it soon falls again after a stall.
	maxSlow = 4 * slowBound

	// Until the shared history is needed, it learns from one call in this many.
	sharedLearnsEvery = 4
)

// A standard says how much slower than usual calls must be to count as slow.
type standard struct {
	tolerance float64 // A call may take this many times as long as its peers. This matters most when times vary little.
	drift     float64 // Each call that ends takes this much more off the balance. This matters most when times vary widely.
}

var (
	// With no limit, calls must be clearly slower, so that a trial can show a clear gain.
	lenient = standard{tolerance: 1.5, drift: 0.25}
	// In a surge, each moment of delay lets more calls in, so the tolerance is small.
	// The drift suits a test of whether calls end at half their usual rate.
	prompt = standard{tolerance: 1.1, drift: 0.39}
	// Under a limit, a wrong verdict costs only a dip, and the aim is a p99 well within twice the usual.
	strict = standard{tolerance: 1.15, drift: 0.1}
)

// evidence is a sequential test of whether calls end as soon as their own past says that they should.
// Each watched call has a score, which rises while it is overdue and falls when it ends.
type evidence struct {
	samples []*sample
	balance

	// A tenant that calls rarely has too short a history of its own, so under a limit its calls are compared with
	// this shared one. With no limit they only add to it, since a crowd of new tenants with slower work would look
	// like congestion.
	shared  history
	offered int // This many calls have been offered for watching.

	validFrom   time.Duration // Histories from before this time are void.
	provenUntil time.Duration // The latest proven period ended at this time.

	// This is a moving average of the number of witnesses. A witness is a watched call that belongs to a clearly
	// light tenant and has enough peers. While there is a witness, only newcomers and clearly light tenants are
	// watched, because a heavy tenant's calls may be slow only because its own work has changed.
	witnesses float64
}

// A balance is two cumulative sums (CUSUM) of scores, one for each verdict.
type balance struct {
	from    time.Duration // Calls from before this time are not counted.
	slow    float64       // Below zero, this is credit from calls that ended early.
	calm    float64
	pending float64 // Scores wait here until a review, when the calls in flight have been counted too.
	calls   float64 // This many calls have ended, each weighted by the variance of its score.
}

func (b *balance) leansSlow() bool    { return b.slow >= 1 }
func (b *balance) isSlow() bool       { return b.slow >= slowBound }
func (b *balance) isCalm() bool       { return b.calm >= calmBound }
func (b *balance) isSurelyCalm() bool { return b.calm >= slowBound }

// isSlowBeyondChance is like isSlow, but its bound rises with the number of calls counted, since each call was
// another chance to reach the bound by luck.
func (b *balance) isSlowBeyondChance() bool {
	const boundPerLogCall = 5 // This gives slowBound at about a hundred calls.
	return b.slow >= max(slowBound, boundPerLogCall*math.Log(1+b.calls))
}

// fadeCredit shrinks the credit, which is a negative balance for slow. Its time constant is a quarter of a
// call's time.
//
// In a burst, the quick calls end first and earn credit, and the slow ones become overdue later. The credit
// must last long enough to offset those. If it lasted longer, it would hide a real slowdown.
func (b *balance) fadeCredit(elapsed time.Duration, callTime float64) {
	if b.slow < 0 {
		b.slow *= math.Exp(-elapsed.Seconds() / (callTime / 4))
	}
}

func (b *balance) dropCredit() { b.slow = max(b.slow, 0) }

// forget starts again, with no history.
func (v *evidence) forget(now time.Duration) {
	*v = evidence{validFrom: now + 1, balance: balance{from: now}}
}

func (v *evidence) hasForgotten(s *sample) bool { return s.validFrom != v.validFrom }

func (v *evidence) hasWitness() bool { return v.witnesses >= 1 }

// learnedSinceProof reports whether all the usual times date from after the server was last known to be calm.
func (v *evidence) learnedSinceProof() bool { return v.validFrom > v.provenUntil }

// isNew reports whether h has begun, or must begin again, since the server was last known to be calm.
func (v *evidence) isNew(h *history) bool { return h.began > v.provenUntil || v.learnedSinceProof() }

// hasNewcomers reports whether any watched call has a new history.
func (v *evidence) hasNewcomers() bool {
	return slices.ContainsFunc(v.samples, func(s *sample) bool { return v.isNew(s.history) })
}

// watchTerms are what the estimator's state means for the watching of one call.
type watchTerms struct {
	busiestPeer int  // The call is compared with past calls that met at most this many in flight.
	learn       bool // Its time may become one of the usual times.
	limited     bool // There is a limit.
	favourNew   bool // A newcomer may have more calls watched than other tenants.
}

// clearlyLight reports whether t asks for well under the typical level. A tenant that fills the server hovers about that level.
func clearlyLight(t *tenant) bool { return t.demand < 0.5 }

// historyFor returns the history to compare t's next call with, or nil if the call is not to be watched.
func (v *evidence) historyFor(t *tenant, now time.Duration, terms watchTerms) *history {
	own := &t.history
	if own.began < v.validFrom {
		*own = history{began: now + 1, calls: own.calls[:0]}
	}
	v.offered++

	callsRarely := clearlyLight(t) && len(own.calls) < enoughHistory
	sharedWantsCall := v.shared.watched < maxPeers && (terms.limited || v.offered%sharedLearnsEvery == 0)
	switch {
	case len(v.samples) == maxSamples:
		return nil
	case callsRarely && sharedWantsCall:
		return &v.shared
	case terms.favourNew && v.isNew(own) && own.watched < maxPeers:
		return own // A flood shows soonest in its own calls, and a newcomer has no earlier, quicker work to mislead.
	case own.watched >= maxTenantSamples:
		return nil
	case !clearlyLight(t) && v.hasWitness():
		return nil
	default:
		return own
	}
}

// add starts to watch s, and to compare it with h.
func (v *evidence) add(s *sample, h *history, terms watchTerms) {
	s.validFrom = v.validFrom
	s.teachesOnly = h == &v.shared && !terms.limited
	s.index = len(v.samples)
	v.samples = append(v.samples, s)
	h.begin(s, terms.busiestPeer, terms.learn)
}

// drop stops watching s. Its history still learns its time when it ends, since it would otherwise lack the longest calls.
func (v *evidence) drop(s *sample) {
	last := len(v.samples) - 1
	moved := v.samples[last]
	moved.index = s.index
	v.samples[s.index] = moved
	v.samples = v.samples[:last]
	s.index = noPosition
	s.history.watched--
}

// count adds the change in the score of s since it was last counted.
func (v *evidence) count(s *sample, now time.Duration, by standard, ended bool) {
	if s.began < v.from || s.teachesOnly {
		return
	}
	age := float32((now - s.began).Seconds() / by.tolerance)
	score, variance := s.score(age, ended)
	drift := by.drift * variance
	v.pending = v.pending + score - s.counted - drift
	v.calm -= drift / 2 // Calm gets half of the drift. That leaves a band with neither verdict, in which the limit stays put.
	v.calls += variance
	s.counted = score
}

// review counts the calls in flight, and moves the pending scores into the balance.
func (v *evidence) review(now time.Duration, standardFor func(*sample) standard) {
	witnesses := 0.0
	for _, s := range slices.Backward(v.samples) {
		v.count(s, now, standardFor(s), false)
		if s.light && !s.teachesOnly && s.hasEnoughPeers() {
			witnesses++
		}
		if v.shouldStopWatching(s, now) {
			v.drop(s)
		}
	}
	v.witnesses = average(v.witnesses, witnesses)
	v.slow = min(v.slow+v.pending, maxSlow)
	v.calm = max(v.calm-v.pending, 0)
	v.pending = 0
}

// shouldStopWatching reports whether s is very old, or can add no more evidence and keeps another call from being watched.
func (v *evidence) shouldStopWatching(s *sample, now time.Duration) bool {
	age := now - s.began
	if age.Seconds() > maxMemory {
		return true
	}
	// A call that is near its deadline may yet show a collapse.
	farFromDeadline := s.deadline-now > 4*age
	scoreIsFinal := s.outlastedPeers && s.hasEnoughPeers() && farFromDeadline
	noMoreToSay := s.began < v.from || scoreIsFinal
	fillsHistory := s.position != noPosition
	return noMoreToSay && !fillsHistory && s.history.watched == maxTenantSamples
}
