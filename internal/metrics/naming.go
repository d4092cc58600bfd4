package metrics

import (
	"cmp"
	"math"
	"slices"
	"time"

	"go.opentelemetry.io/otel/metric"
)

// This file chooses which series of ratelimit.decisions are reported. To name a
// series is to give it attributes, and to report it from then on.
//
// A named series never ends. If a View drops tenant.id, the SDK adds the tenants'
// series together, and that sum would fall by the count of one that ended. Moving
// the count to another series would mend the sum, but a reader with no such View
// would then see it twice. A callback can see neither Views nor readers, so the
// only counts that are right for all of them are ones that stay and never fall.
//
// So a name is never taken back, and the cap on series must last for the life of the process.
// Two thresholds, called bars, ration it:
//
//   - The row bar is how many refusals a tenant needs, between two collections, to get
//     a row. It rises as rows are made, so a flood of tenants soon stops making them.
//   - The name bar is the score that a row needs for a name. It is zero until half of the
//     cap is used, and then rises, so the last names go to the most refused tenants.
//     In that second half, a row also needs twice the crowd's score (see crowdScoreLocked).
//     Otherwise one incident in which every tenant is refused would use up the names.
//
// Gauges can end, so they follow the rows with the highest scores, named or not.

const (
	// halfLife is how long a refusal takes to lose half of its weight in a score.
	halfLife = 5 * time.Minute
	// minScore is the score at which a candidate is forgotten.
	minScore = 0.5
)

// A point is the value of one series.
type point struct {
	count int64
	name  metric.ObserveOption
}

// setRowBarLocked sets how many refusals a tenant needs to get a row.
//
// It needs none while the name bar is zero and the rows are fewer than half of the cap. After that it needs one.
// If there are more candidates than the cap, the bar doubles for each extra eighth of the cap.
// No tenant can reach it for long, so the number of candidates is bounded.
func (reg *registry) setRowBarLocked() {
	maxSeries := reg.maxSeries.Load()
	if int64(len(reg.rows)) < maxSeries/2 && reg.nameBarLocked() == 0 {
		reg.rowBar.Store(0)
		return
	}
	doublings := max(reg.candidates-maxSeries, 0) * 8 / maxSeries
	reg.rowBar.Store(1 << min(doublings, 32))
}

// roomLocked returns how many series there are for rules and tenants, and how many of them have no name yet.
func (reg *registry) roomLocked() (room, left int64) {
	usable := reg.maxSeries.Load() - 1 // The SDK keeps one series for itself.
	usable -= usable / 32              // These are for the fixed rows of limiters that join later.
	return usable - int64(len(reg.byName))*seriesPerName, usable - reg.named
}

// nameBarLocked returns the name bar. It is 1 with half of the room left, 8 with
// a quarter, 1,000 with a twentieth, and so on.
func (reg *registry) nameBarLocked() float64 {
	room, left := reg.roomLocked()
	switch {
	case left <= 0:
		return math.Inf(1)
	case left > room/2:
		return 0
	default:
		return math.Pow(float64(room/2)/float64(left), 3)
	}
}

// crowdScoreLocked returns the crowd's score. If the rationed names that remain went to the highest
// rows, this is the score of the first row to miss out. It is zero if none would.
// The rows must be sorted by score.
func (reg *registry) crowdScoreLocked() float64 {
	room, left := reg.roomLocked()
	rationed := max(min(left, room/2), 0)
	if int64(len(reg.rows)) <= rationed {
		return 0
	}
	return reg.rows[rationed].score
}

// collect names the series that have earned it, and returns the points to report.
func (reg *registry) collect(now time.Time) (points []point) {
	reg.mu.Lock()
	defer reg.mu.Unlock()

	var fixed []*row
	for _, d := range reg.byName {
		fixed = append(fixed, d.fixedRows()...)
	}
	for _, r := range fixed {
		reg.nameFixedLocked(r)
	}
	reg.rankLocked(now)
	crowd := reg.crowdScoreLocked()
	for _, r := range reg.rows {
		bar := reg.nameBarLocked()
		standsOut := r.score >= bar && r.score > 2*crowd
		if bar == 0 || standsOut {
			reg.nameTenantLocked(r)
		}
	}
	reg.closeCandidatesLocked()
	reg.setRowBarLocked()
	reg.round.Add(1)

	// Move all unnamed counts before reading any series, so that the fallback series include them.
	all := slices.Concat(fixed, reg.rows)
	for _, r := range all {
		r.moveUnnamedLocked()
	}
	for _, r := range all {
		for _, s := range r.series() {
			if count := s.count.Load(); s.name != nil && count > 0 {
				points = append(points, point{count, s.name})
			}
		}
	}
	return points
}

// rankLocked brings the rows' scores up to date, and puts the highest first.
func (reg *registry) rankLocked(now time.Time) {
	fade := 1.0
	if now.After(reg.rankedAt) {
		if !reg.rankedAt.IsZero() {
			fade = math.Exp2(-now.Sub(reg.rankedAt).Seconds() / halfLife.Seconds())
		}
		reg.rankedAt = now
	}
	for _, r := range reg.rows {
		r.score *= fade
		for _, s := range *r.others.Load() {
			if isRefusal(s.outcome) {
				count := s.count.Load()
				r.score += float64(count - s.scored)
				s.scored = count
			}
		}
	}
	slices.SortStableFunc(reg.rows, func(a, b *row) int { return cmp.Compare(b.score, a.score) })
}

// nameFixedLocked names a fixed row's series for each rule. These may take a
// third of the room, so that a program with many quotas can still name tenants.
func (reg *registry) nameFixedLocked(r *row) {
	for _, s := range r.series() {
		room, left := reg.roomLocked()
		if s.name == nil && left > 0 && reg.namedFixed < room/3 {
			reg.nameLocked(r, s)
			reg.namedFixed++
		}
	}
}

// nameTenantLocked names those of a row's series that have counts.
func (reg *registry) nameTenantLocked(r *row) {
	for _, s := range r.series() {
		// Alerts divide a tenant's refusals by all of its calls. So once any of its series is named,
		// that of its allowed calls is named too, even if its count is zero.
		wanted := s.count.Load() > 0 || s == &r.allowed && !r.isCandidateLocked()
		if _, left := reg.roomLocked(); wanted && s.name == nil && left > 0 {
			reg.nameLocked(r, s)
		}
	}
}

func (reg *registry) nameLocked(r *row, s *series) {
	attributes := append(r.who(), OutcomeKey.String(s.outcome.String()))
	s.name = metric.WithAttributes(slices.Concat(attributes, s.cause.attributes(), r.owner.attributes)...)
	reg.named++
}

// closeCandidatesLocked keeps the candidates with the highest scores, up to half of
// the cap, and closes the rest. The rows must be sorted by score.
func (reg *registry) closeCandidatesLocked() {
	reg.candidates = 0
	for _, r := range reg.rows {
		switch {
		case !r.isCandidateLocked():
		case r.score >= minScore && reg.candidates < reg.maxSeries.Load()/2:
			reg.candidates++
		default:
			r.closeLocked()
		}
	}
	reg.rows = slices.DeleteFunc(reg.rows, func(r *row) bool { return r.closed })
}

func (r *row) isCandidateLocked() bool {
	isNamed := func(s *series) bool { return s.name != nil }
	return !isNamed(&r.allowed) && !slices.ContainsFunc(*r.others.Load(), isNamed)
}

// moveUnnamedLocked moves the counts that would not be reported to their fallbacks.
func (r *row) moveUnnamedLocked() {
	for _, s := range r.series() {
		if s.name == nil {
			r.fallback(s.outcome).count.Add(s.count.Swap(0))
			s.scored = 0
		}
	}
}

// closeLocked stops a candidate from counting, and moves its counts to their fallbacks.
func (r *row) closeLocked() {
	r.closed = true
	r.usage.close()
	r.owner.registry.draining = append(r.owner.registry.draining, &r.usage)
	r.owner.byTenant.Delete(r.tenant)
	for _, s := range r.series() {
		r.fallback(s.outcome).count.Add(s.count.Swap(closedCount))
	}
}
