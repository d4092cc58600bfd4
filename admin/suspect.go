package admin

import (
	"cmp"
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
)

// Total time does not tell a culprit from its victims. When slow calls take all of something
// that handlers share, such as a pool of connections, every call waits in its handler. A victim
// with many calls can then have the most time.
//
// But the calls in one queue wait about equally long. What a call takes beyond other tenants'
// calls is therefore its own work, and the suspect is the tenant with the most of that excess.
// Methods are compared one by one, so that a tenant's quick calls do not hide its slow ones.
const (
	// If other tenants' calls are quicker than this, nobody is kept waiting.
	minWait adminapi.Millis = 50
	// A method needs this many calls to stand for other tenants. A few long ones may be the suspect's.
	minCalls = 10
	// A suspect's calls take this many times as long as the others'.
	minSlowdown = 1.15
	// A tenant that also makes more calls than all the others may just be the largest, so it must be slower still.
	minSlowdownOfLargest = 3
	// A suspect's excess is at least this.
	minExcess adminapi.Millis = 2000
	// It is also at least the time of this many calls that never stop. One call at a time, which no
	// cap would help, stays below that even when the last minute covers 70 seconds.
	minOverlap = 1.2
	// No higher cap is suggested, since the size of what is shared is unknown.
	maxSuggestedCap = 4
)

// A load is one tenant's calls to one method.
type load struct {
	adminapi.MethodTime
	tenant   string
	inFlight int64 // This is for all of the tenant's methods, and its open streams.
}

// findSuspect returns nil if no tenant stands out. The loads cover the given span of time.
func findSuspect(loads []load, span adminapi.Millis) *adminapi.Suspect {
	slices.SortStableFunc(loads, func(a, b load) int { return cmp.Compare(a.PerCall(), b.PerCall()) })
	var suspect *adminapi.Suspect
	most := minExcess
	for _, l := range loads {
		if l.Time <= most {
			continue
		}
		wait, otherCalls := othersOf(loads, l.tenant)
		slowdown := adminapi.Millis(minSlowdown)
		if l.Calls > otherCalls {
			slowdown = minSlowdownOfLargest
		}
		if wait < minWait || l.PerCall() < slowdown*wait {
			continue
		}
		excess := l.Time - wait*adminapi.Millis(l.Calls)
		// An incident that began seconds ago has little excess so far, so the calls in flight count
		// too. They count by half, since they are only a sample.
		ownShare := float64(excess / l.Time)
		overlap := max(float64(excess/span), ownShare*float64(min(l.inFlight, l.Calls))/2)
		if excess <= most || overlap < minOverlap {
			continue
		}
		most = excess
		suspect = &adminapi.Suspect{
			Who:           adminapi.WhoIs(l.tenant),
			Slowest:       l.MethodTime,
			OthersPerCall: wait,
			Concurrency:   min(max(int64(overlap/2), 1), maxSuggestedCap),
		}
	}
	return suspect
}

// othersOf returns the median time of other tenants' calls, and how many they made. The median is
// weighted by time, so that quick calls which wait for nothing do not hide those that do.
// The loads are sorted by time per call.
func othersOf(loads []load, tenant string) (median adminapi.Millis, calls int64) {
	counts := func(l load) bool { return l.tenant != tenant && l.Calls >= minCalls }
	var total, sum adminapi.Millis
	for _, l := range loads {
		if counts(l) {
			total += l.Time
		}
		if l.tenant != tenant {
			calls += l.Calls
		}
	}
	for _, l := range loads {
		if !counts(l) {
			continue
		}
		sum += l.Time
		if sum >= total/2 {
			return l.PerCall(), calls
		}
	}
	return 0, calls
}
