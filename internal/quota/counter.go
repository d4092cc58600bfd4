// Package quota holds the state of one counter that follows the calendar, or that caps calls in flight.
//
// A [Counter] keeps a few spans. A [Span] is one period's usage, grants and leases. A cap on calls in
// flight is a Counter with one [Endless] span. Nothing here locks or reads a clock: the owner does both.
// All times are microseconds.
package quota

import (
	"math"
	"slices"
)

// maxSpans leaves room for the span under way, the one before, and one that a wrong clock opened.
const maxSpans = 3

// A Counter is some spans. T is whatever the owner keeps with each. The zero value has none.
//
// A pointer to one of its spans is good until the next [Counter.Open].
type Counter[T any] struct {
	// Spans are in the order in which they were opened.
	Spans []Span[T]
	// KeepUntil is the uptime before which one of the spans may be needed, whatever the date seems to be.
	// Uptime is the owner's count of time that has surely passed: it may run slow, and never jumps.
	KeepUntil int64
}

// Endless returns a span that contains every time.
func Endless[T any]() Span[T] { return Span[T]{Start: math.MinInt64, End: math.MaxInt64} }

// At returns the span that contains now, or nil. Spans overlap only if a wrong clock met a
// new calendar, and then the one that was opened first counts, so that nobody gets a fresh quota.
func (c *Counter[T]) At(now int64) *Span[T] {
	for i := range c.Spans {
		if s := &c.Spans[i]; s.Start <= now && now < s.End {
			return s
		}
	}
	return nil
}

// Before returns the last span to have ended by t, or nil.
func (c *Counter[T]) Before(t int64) (last *Span[T]) {
	for i := range c.Spans {
		if s := &c.Spans[i]; s.End <= t && (last == nil || s.End > last.End) {
			last = s
		}
	}
	return last
}

// Starting returns the span with this start, or nil.
func (c *Counter[T]) Starting(start int64) *Span[T] {
	for i := range c.Spans {
		if s := &c.Spans[i]; s.Start == start {
			return s
		}
	}
	return nil
}

// Touch makes s, which is one of c's spans, the most recently used.
func (c *Counter[T]) Touch(s *Span[T]) {
	for i := range c.Spans {
		if other := &c.Spans[i]; other.Staleness < s.Staleness {
			other.Staleness++
		}
	}
	s.Staleness = 0
}

// Open adds a span. If need be, the least recently used one makes way.
func (c *Counter[T]) Open(span Span[T], uptime int64) *Span[T] {
	c.Spans = slices.DeleteFunc(c.Spans, func(s Span[T]) bool { return s.Staleness >= maxSpans-1 })
	span.Staleness = maxSpans
	c.Spans = append(c.Spans, span)
	s := &c.Spans[len(c.Spans)-1]
	c.Touch(s)
	if !s.endless() {
		c.KeepUntil = max(c.KeepUntil, uptime+s.lifetime())
	}
	return s
}

// NeededFor returns how much longer c must be kept at least, or zero if it can go. The date and the
// uptime must agree that its spans are over, so a clock that is wrong by any amount removes nothing.
func (c *Counter[T]) NeededFor(now Now, uptime int64) int64 {
	needed := max(c.KeepUntil-uptime, 0)
	for i := range c.Spans {
		s := &c.Spans[i]
		switch {
		case s.Held(now) > 0:
			needed = max(needed, LeaseTime)
		case !s.endless() && s.Start <= now.Date:
			needed = max(needed, s.Start+s.lifetime()-now.Date)
		}
	}
	return needed
}
