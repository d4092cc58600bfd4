package metrics

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"

	"go.opentelemetry.io/otel/metric"
)

// This file chooses which rows are reported.
//
// Each collection ranks the rows by their recent refusals. The first get names,
// up to three quarters of the cap, and named rows further down are closed. The
// last quarter lets a newcomer be named at once, while closed rows leave in two
// steps that keep every reader's totals exact:
//
//  1. A closed row is reported, unchanging, until every reader has seen its
//     final counts.
//  2. Its tenant is not named again until every reader has collected without
//     it. A delta reader that missed the gap would subtract the old count from
//     the new one, which starts from zero.

const (
	// idleAfter is when a tenant that has not called makes way for one that has.
	// It is also how long a refusal keeps a tenant ahead of those that have none.
	idleAfter = 15 * time.Minute
	// A reader that has missed this many collections and been silent for
	// idleAfter is taken to have shut down.
	maxMissed = 16
	// rowsPerSeries bounds the rows, most of which wait to be ranked, by the cap.
	rowsPerSeries = 4
)

// A reader is one of a MeterProvider's readers, as of its latest collection.
type reader struct {
	collection int64
	at         time.Time
}

// A readerID is the address of something that belongs to one reader alone, or zero if none was found.
type readerID uintptr

const (
	sdkPackage = "go.opentelemetry.io/otel/sdk/metric"
	// maxWrappers ends the search of an Observer that refers to itself.
	maxWrappers = 8
)

// identify returns the reader that an Observer collects for, which the API does not say.
// The SDK's Observer cannot be compared, but holds a pointer to its reader's pipeline.
// Nothing else is trusted, since a wrapper may be new or changed at each collection, and
// readers that seem to come and go keep closed rows from leaving. Readers that cannot be
// told apart count as one, so only one of them is sure to see a series' final count.
func identify(o reflect.Value, wrappers int) (id readerID) {
	if o.Kind() == reflect.Interface {
		o = o.Elem()
	}
	if !o.IsValid() || !o.Type().Implements(reflect.TypeFor[metric.Observer]()) || wrappers > maxWrappers {
		return 0
	}
	o = reflect.Indirect(o)
	if o.Kind() != reflect.Struct {
		return 0
	}
	for _, field := range o.Fields() {
		if field.Kind() == reflect.Pointer && o.Type().PkgPath() == sdkPackage {
			return readerID(field.Pointer())
		}
		id = cmp.Or(id, identify(field, wrappers+1))
	}
	return id
}

type rowID struct {
	owner  *Decisions
	tenant string
}

// A point is the value of one series.
type point struct {
	count int64
	name  metric.ObserveOption
}

// hasRoomForQuiet reports whether a tenant in good standing may have a row. Such
// tenants get none once the rows come to half of the cap.
func (reg *registry) hasRoomForQuiet() bool {
	if reg.size.Load() < reg.maxSeries.Load()/2 {
		return true
	}
	if !reg.crowded.Load() {
		reg.crowded.Store(true)
	}
	return false
}

// addLocked adds a row. If there are too many, the less refused half of those
// with no name make way, so that the most refused survive any flood of tenants.
func (reg *registry) addLocked(r *row) {
	if int64(len(reg.rows)) >= rowsPerSeries*reg.maxSeries.Load() {
		reg.rankLocked(time.Now())
		unnamed := slices.DeleteFunc(slices.Clone(reg.rows), (*row).namedLocked)
		for _, r := range unnamed[len(unnamed)/2:] {
			reg.closeLocked(r)
		}
		reg.rows = slices.DeleteFunc(reg.rows, func(r *row) bool { return r.closed })
	}
	reg.rows = append(reg.rows, r)
	reg.size.Store(int64(len(reg.rows)))
}

// collect returns the points to report to the reader with this id.
func (reg *registry) collect(id readerID) (points []point) {
	reg.mu.Lock()
	defer reg.mu.Unlock()
	now := time.Now()
	reg.collection++
	reg.dropSeenLocked(reg.noteReaderLocked(id, now))

	reg.rankLocked(now)
	var fixed []*row
	for _, d := range reg.byName {
		fixed = append(fixed, d.fixedRows()...)
	}
	room := reg.maxSeries.Load() - 1 - int64(len(reg.byName))*seriesPerName // The SDK keeps one series for itself.
	room -= room / 4
	room -= reg.grantFixedLocked(fixed, room/2, now)
	crowded := reg.crowded.Swap(false)
	for _, r := range reg.rows {
		switch wanted := r.wantedLocked(); {
		case wanted == 0:
			// The row's first call has yet to count.
		case wanted > room, crowded && now.Sub(r.lastCall) >= idleAfter:
			reg.closeLocked(r)
		default:
			room -= wanted
			reg.grantLocked(r, wanted)
		}
		r.score /= 2
	}
	reg.rows = slices.DeleteFunc(reg.rows, func(r *row) bool { return r.closed })
	reg.size.Store(int64(len(reg.rows)))

	for _, r := range slices.Concat(fixed, reg.rows, reg.leaving) {
		points = r.appendPointsLocked(points)
	}
	return points
}

// grantFixedLocked names the fixed rows' series for each rule, until they have
// limit in all, and returns how many they have. Such a name is never taken back,
// so without the limit many quotas would leave no room for tenants.
func (reg *registry) grantFixedLocked(fixed []*row, limit int64, now time.Time) int64 {
	for _, r := range fixed {
		r.updateLocked(now)
		reg.namedFixed += reg.grantLocked(r, limit-reg.namedFixed)
	}
	return reg.namedFixed
}

// noteReaderLocked records a collection. It returns the latest collection that
// no reader was behind, before this one.
func (reg *registry) noteReaderLocked(id readerID, now time.Time) (seenByAll int64) {
	seenByAll = reg.readers[id].collection
	reg.readers[id] = reader{reg.collection, now}
	for id, r := range reg.readers {
		if now.Sub(r.at) >= idleAfter && reg.collection-r.collection > maxMissed {
			delete(reg.readers, id)
			continue
		}
		seenByAll = min(seenByAll, r.collection)
	}
	return seenByAll
}

// dropSeenLocked moves closed rows on by a step, if every reader is ready for that.
func (reg *registry) dropSeenLocked(seenByAll int64) {
	maps.DeleteFunc(reg.barred, func(_ rowID, droppedAt int64) bool { return droppedAt <= seenByAll })
	reg.leaving = slices.DeleteFunc(reg.leaving, func(r *row) bool {
		if r.closedAt > seenByAll {
			return false
		}
		for _, s := range r.series() {
			if s.name != nil {
				reg.named--
			}
		}
		reg.barred[rowID{r.owner, r.tenant}] = reg.collection
		return true
	})
}

// rankLocked brings the rows' scores up to date, and puts the most refused first.
func (reg *registry) rankLocked(now time.Time) {
	for _, r := range reg.rows {
		r.updateLocked(now)
		r.weight = r.score
		// A named row has an edge, so that equals do not take turns.
		if r.namedLocked() && now.Sub(r.lastRefusal) < idleAfter {
			r.weight = 1.25*r.score + 1
		}
	}
	slices.SortStableFunc(reg.rows, func(a, b *row) int { return cmp.Compare(b.weight, a.weight) })
}

// updateLocked takes in what has been counted since the last time.
func (r *row) updateLocked(now time.Time) {
	for _, s := range r.series() {
		count := s.count.Load()
		if count == s.collected {
			continue
		}
		if s.outcome.isDenial() {
			r.score, r.lastRefusal = r.score+float64(count-s.collected), now
		}
		s.collected, s.used, r.lastCall = count, true, now
	}
}

func (r *row) namedLocked() bool {
	return slices.ContainsFunc(r.series(), func(s *series) bool { return s.name != nil })
}

// wantedLocked returns how many series r needs.
func (r *row) wantedLocked() (n int64) {
	for _, s := range r.series() {
		if s.used || s.name != nil {
			n++
		}
	}
	return n
}

// grantLocked names up to n more of r's series, if the cap has room now, and
// returns how many it named. The counts of the rest go to their fallbacks.
func (reg *registry) grantLocked(r *row, n int64) (named int64) {
	_, barred := reg.barred[rowID{r.owner, r.tenant}]
	// A row's refusals come first.
	for _, s := range slices.Backward(r.series()) {
		switch {
		case s.name != nil:
		case s.used && !barred && named < n && reg.named < reg.maxSeries.Load()-1:
			reg.nameLocked(r, s)
			named++
		default:
			r.fallback(s.outcome).count.Add(s.count.Swap(0))
			s.collected = 0
		}
	}
	return named
}

func (reg *registry) nameLocked(r *row, s *series) {
	attributes := append(r.who(), OutcomeKey.String(s.outcome.String()))
	s.name = metric.WithAttributes(slices.Concat(attributes, s.cause.attributes(), r.owner.attributes)...)
	reg.named++
}

// closeLocked stops r from counting. The caller takes it out of reg.rows.
func (reg *registry) closeLocked(r *row) {
	r.closed, r.closedAt = true, reg.collection
	r.owner.byTenant.Delete(r.tenant)
	r.owner.uncache(r)
	for _, s := range r.series() {
		s.collected = s.count.Swap(closed)
		if s.name == nil {
			r.fallback(s.outcome).count.Add(s.collected)
		}
	}
	if r.namedLocked() {
		reg.leaving = append(reg.leaving, r)
		reg.barred[rowID{r.owner, r.tenant}] = never
	}
}

func (r *row) appendPointsLocked(points []point) []point {
	for _, s := range r.series() {
		count := s.collected
		if !r.closed {
			count = s.count.Load()
		}
		if s.name != nil && (s.used || count > 0) {
			points = append(points, point{count, s.name})
		}
	}
	return points
}
