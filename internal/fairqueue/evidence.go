package fairqueue

import (
	"hash/maphash"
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
	strict = standard{1.15, 0.15}

	methodSeed = maphash.MakeSeed()
)

// evidence is a sequential test of whether calls end as often as their own past says that they should.
type evidence struct {
	samples []*sample
	// Tenants that call rarely have too short a past, so under a limit they share this one.
	// With none, a crowd of newcomers with slower work would look like congestion.
	pool  history
	turns int
	// Histories from before since are void, and heavy tenants' from before heavySince.
	since, heavySince time.Duration
	proven            time.Duration // This is the end of the latest period to be proven.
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

func (v *evidence) watch(t *tenant, method string, call sample, mostInUse int, learn, limited bool) *sample {
	// A tenant that fills the server hovers about the typical level, so only those well under it count as light here.
	h, light := &t.history, t.demand < 0.5
	outdated := !light && h.began < v.heavySince
	if h.began < v.since || outdated && h.watched == 0 {
		*h, outdated = history{began: call.began + 1, calls: h.calls[:0]}, false
	}
	v.turns++
	switch {
	case len(v.samples) == maxSamples:
		return nil
	case light && len(h.calls) < 2*enoughPeers && v.pool.watched < historySize && (limited || v.turns%4 == 0):
		h, call.mute = &v.pool, !limited // Until the pool is needed, it learns from one call in four.
	case !limited && h.began > v.proven && h.watched < historySize:
		// A newcomer has no older work to differ from, and a flood's own calls show it soonest.
	case h.watched >= maxTenantSamples, outdated, !light && v.witnesses >= 1:
		return nil
	}
	s := new(call)
	s.method, s.index, s.light = uint32(maphash.String(methodSeed, method)), len(v.samples), light
	h.begin(s, mostInUse, learn)
	v.samples = append(v.samples, s)
	return s
}

func (v *evidence) drop(s *sample, now time.Duration, learn bool) {
	last := v.samples[len(v.samples)-1]
	v.samples[s.index], last.index, v.samples = last, s.index, v.samples[:len(v.samples)-1]
	s.history.end(s, now, learn)
}

// count adds what s has said since it was last counted.
func (v *evidence) count(s *sample, now time.Duration, by standard, ended bool) {
	if s.began >= v.from && !s.mute {
		score, variance := s.score(float32((now-s.began).Seconds()/by.tolerance), ended)
		v.step, v.calls, s.counted = v.step+score-s.counted-by.drift*variance, v.calls+variance, score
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
			v.drop(s, now, false)
		}
	}
	v.witnesses = average(v.witnesses, witnesses)
	v.slow, v.calm, v.step = min(max(v.slow, v.slow*credit)+v.step, 4*slowBound), max(v.calm-v.step, 0), 0
}
