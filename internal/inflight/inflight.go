// Package inflight holds each tenant to caps on its calls in flight.
package inflight

import (
	"strings"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// maxIdle is how many counters may stay in the map with nothing in flight.
	maxIdle = 4096
	// removed is the count of a Counter that has left the map, or is about to.
	removed = -1
)

// Counters holds a Counter for each tenant and rule, and each part of a rule that is split. It is safe for concurrent use.
type Counters struct {
	byKey *xsync.Map[key, *Counter]
	size  atomic.Int64
}

type key struct{ tenant, rule, part string }

// A Counter counts one tenant's calls in flight under one rule.
//
// A place is taken by a compare-and-swap from a count below the cap, so the cap
// is never exceeded. A Counter is removed only by a compare-and-swap from zero,
// and takes no place after that, so a tenant's calls are all in one Counter.
type Counter struct {
	count atomic.Int64
	key   key
	owner *Counters
}

// New returns Counters with nothing in flight.
func New() *Counters { return &Counters{byKey: xsync.NewMap[key, *Counter]()} }

// Count returns how many calls a tenant has in flight under a rule.
func (cs *Counters) Count(tenant, rule, part string) int64 {
	if c, ok := cs.byKey.Load(key{text.Bound(tenant), rule, text.Bound(part)}); ok {
		return max(c.count.Load(), 0)
	}
	return 0
}

// Acquire takes a place, which the caller must release. It returns nil if the
// tenant has limit calls in flight already.
func (cs *Counters) Acquire(tenant, rule, part string, limit int64) *Counter {
	k := key{text.Bound(tenant), rule, text.Bound(part)}
	for c := cs.find(k); ; {
		switch count := c.count.Load(); {
		case count == removed:
			cs.forget(c)
			c = cs.find(k)
		case count >= limit:
			return nil
		case c.count.CompareAndSwap(count, count+1):
			return c
		}
	}
}

// Release gives one place back.
func (c *Counter) Release() {
	cs := c.owner
	if c.count.Add(-1) == 0 && cs.size.Load() > maxIdle && c.count.CompareAndSwap(0, removed) {
		cs.size.Add(-1)
		cs.forget(c)
	}
}

func (cs *Counters) find(k key) *Counter {
	if c, ok := cs.byKey.Load(k); ok {
		return c
	}
	c := &Counter{key: key{strings.Clone(k.tenant), k.rule, strings.Clone(k.part)}, owner: cs}
	c, loaded := cs.byKey.LoadOrStore(c.key, c)
	if !loaded {
		cs.size.Add(1)
	}
	return c
}

func (cs *Counters) forget(c *Counter) {
	cs.byKey.Compute(c.key, func(current *Counter, _ bool) (*Counter, xsync.ComputeOp) {
		if current != c {
			return current, xsync.CancelOp
		}
		return nil, xsync.DeleteOp
	})
}
