package storetest

import (
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

// A counterModel is the exact log of one counter, against which a store is checked.
type counterModel struct {
	store.Counter
	hits []*hit

	// window is the last window that the store was given.
	window time.Duration
	// A slot gathered under one budget may be too coarse for the next, so the
	// lower bound on accuracy waits until settledAt. Changes to or from Fixed
	// move expiry by design, and are left out.
	settledAt time.Duration
}

type hit struct {
	at    time.Duration
	units int64
	limit int64 // It is the highest limit under which the hit was put in a slot.

	// A hit that was gathered into a slot of debt may count from a later stamp.
	gathered bool
	stamp    time.Duration
	// A doubtful hit need not count: it has expired, or its slot may have been prorated.
	doubtful bool
}

// usage returns the units that must count, and those that may. The two are equal
// except after deep debt or prorating.
func (l *counterModel) usage() (least, most int64) {
	for _, h := range l.hits {
		most += h.units
		if !h.doubtful {
			least += h.units
		}
	}
	return least, most
}

// expire starts a call. It drops what has expired under the old window or the new.
func (l *counterModel) expire(now time.Duration) {
	cutoff := now - min(l.window, l.Window)
	l.hits = slices.DeleteFunc(l.hits, func(h *hit) bool { return h.stamp <= cutoff })
	for _, h := range l.hits {
		h.doubtful = h.doubtful || h.at <= cutoff
	}
	if l.Algorithm == store.Sliding && l.Window < l.window {
		l.doubtOldestSlot(cutoff)
	}
	l.window = l.Window
	if l.settledAt < 0 {
		l.settledAt = now + l.Window
	}
}

// doubtOldestSlot marks the hits that can be in a slot which straddles cutoff,
// since a store may prorate it. Such a slot reaches at most two hundredths of the
// old window past cutoff, and except in debt it took no hit once it held a
// hundredth of the limit.
func (l *counterModel) doubtOldestSlot(cutoff time.Duration) {
	var held int64
	for _, h := range l.hits {
		if h.doubtful || h.at > cutoff+l.window/50 {
			continue
		}
		h.doubtful = h.gathered || held*100 < h.limit
		held += h.units
	}
}

func (l *counterModel) charge(now time.Duration, units int64) *hit {
	if l.Algorithm == store.Fixed && len(l.hits) > 0 {
		now = l.hits[0].at
	}
	h := &hit{at: now, stamp: now, units: units, limit: l.Limit}
	l.hits = append(l.hits, h)
	return h
}

// overdraw records a debt. Past twice the limit, it may share a slot with the
// hits of the last hundredth of the window.
func (l *counterModel) overdraw(now time.Duration, units int64) {
	_, most := l.usage()
	l.charge(now, units)
	unsettled := l.Algorithm == store.Sliding && now < l.settledAt
	if l.Algorithm == store.Fixed || !unsettled && most+l.slack(now) < 2*l.Limit {
		return
	}
	for _, h := range l.hits {
		if h.at >= now-l.Window/100 {
			h.gathered, h.stamp = true, now
		}
	}
}

// refund takes c's cost off h, and reports true, if h is sure to count still.
func (l *counterModel) refund(now time.Duration, h *hit, c store.Counter) bool {
	if h.doubtful || h.at <= now-l.window || !slices.Contains(l.hits, h) {
		return false
	}
	h.units -= c.Cost
	l.hits = slices.DeleteFunc(l.hits, func(h *hit) bool { return h.units == 0 })
	// The store may merge slots by the limit that the refund came with.
	for _, other := range l.hits {
		other.limit = max(other.limit, c.Limit)
	}
	if c.Limit > l.Limit {
		l.settledAt = now + l.Window
	}
	return true
}

// slack returns how far the store may overcount.
func (l *counterModel) slack(now time.Duration) int64 {
	switch {
	case l.Algorithm != store.Sliding:
		return 0
	case now < l.settledAt:
		return l.Limit
	}
	return (l.Limit - 1) / 100
}

// check names the promise that r breaks, if any.
func (l *counterModel) check(now time.Duration, r store.Result, cost int64, charged bool) string {
	least, most := l.usage()
	most += l.slack(now)
	left := l.Limit
	if charged {
		left -= cost
	}
	switch {
	case r.Allowed && least+cost > l.Limit:
		return "never over"
	case !r.Allowed && most+cost <= l.Limit:
		return "never early"
	case r.Remaining > max(left-least, 0):
		return "remaining is too high"
	case r.Remaining < max(left-most, -l.slack(now)):
		return "remaining is too low: was a refusal charged?"
	case r.Allowed != (r.RetryAfter == 0), r.RetryAfter < 0, r.RetryAfter > r.ResetAfter, r.ResetAfter > l.Window:
		return "a wait is out of range"
	}
	return ""
}
