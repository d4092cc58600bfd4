package memory

import (
	"context"
	"math"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/window"
)

const (
	// sweepGap is the least time between sweeps, unless the table is full.
	sweepGap = 250 * time.Millisecond
	// sweepStride is how many counters and records a sweep visits before it lets calls run.
	sweepStride = 256
	never       = math.MaxInt64
)

// A pressure says how badly the table needs room.
type pressure = int32

const (
	roomy pressure = iota
	nearlyFull
	full
)

// A sweep waits so many times its own duration for the next, which holds the
// sweeper to a small share of one core unless room is running out.
var sweepRest = [...]time.Duration{roomy: 20, nearlyFull: 4, full: 1}

// A sweeper is the schedule for removing what has expired. Its goroutine sleeps until something is due.
type sweeper struct {
	// firstExpiry is the earliest that anything can be removed. With room to spare, the
	// sweeper waits until firstStale, half a window more, so as to collect many.
	firstExpiry, firstStale atomic.Int64
	pressure                atomic.Int32 // It is the highest since the last sweep.
	// wake is signalled when any of the above has changed.
	wake chan struct{}
}

func (s *sweeper) clear() {
	s.firstExpiry.Store(never)
	s.firstStale.Store(never)
	s.pressure.Store(roomy)
}

// expect tells the sweeper of a window whose newest slot has this stamp, or with a length of zero, of anything that is due then.
func (s *sweeper) expect(stamp, length int64) {
	expiresSooner := lower(&s.firstExpiry, stamp+length)
	staleSooner := lower(&s.firstStale, stamp+length+length/2)
	if expiresSooner || staleSooner {
		signal(s.wake)
	}
}

// press tells the sweeper that room is running out.
func (s *sweeper) press(p pressure) {
	if s.pressure.Load() < p {
		s.pressure.Store(p)
		signal(s.wake)
	}
}

// lower sets n to at most value, and reports whether that changed it.
func lower(n *atomic.Int64, value int64) bool {
	for old := n.Load(); old > value; old = n.Load() {
		if n.CompareAndSwap(old, value) {
			return true
		}
	}
	return false
}

// signal leaves a signal in a channel that has room for one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (t *Table) sweepUntil(ctx context.Context) {
	timer := time.NewTimer(never)
	defer timer.Stop()
	ended, took := time.Now(), time.Duration(0)
	for ctx.Err() == nil {
		timer.Stop()
		wait, pending := t.untilSweep(time.Since(ended), took)
		if pending && wait <= 0 {
			start := time.Now()
			t.sweep()
			ended, took = time.Now(), time.Since(start)
			continue
		}
		if pending {
			timer.Reset(wait)
		}
		select {
		case <-ctx.Done():
		case <-t.sweeper.wake:
		case <-timer.C:
		}
	}
}

// untilSweep returns how long to wait for the next sweep, given the time since the last and how long that took.
func (t *Table) untilSweep(rested, took time.Duration) (wait time.Duration, pending bool) {
	pressure := t.sweeper.pressure.Load()
	due := t.sweeper.firstExpiry.Load()
	if pressure == roomy {
		due = t.sweeper.firstStale.Load()
	}
	if due == never {
		return 0, false
	}
	rest := sweepRest[pressure] * took
	if pressure != full {
		rest = max(rest, sweepGap)
	}
	if rested < rest {
		return rest - rested, true
	}
	wait = time.Duration(due - t.Now())
	if t.custom != nil {
		wait = min(wait, sweepGap) // No timer follows a test's clock, which may jump.
	}
	return wait, true
}

// sweep removes the counters and attachments that have expired, and the records that this leaves empty.
func (t *Table) sweep() {
	t.sweeper.clear()
	t.longIDs.clear()
	now, uptime, visited := t.Now(), t.uptime(), 0
	for ref := range t.records() {
		r := ref.record
		c := call{table: t, ref: ref, now: now}
		pause := func() {
			if visited++; visited%sweepStride == 0 {
				c.end()
				runtime.Gosched()
			}
		}
		for hash, k := range r.counters() {
			if k.label.Value().kind == Rolling {
				c.sweepWindow(k)
			} else {
				c.sweepQuota(hash, uptime)
			}
			pause()
		}
		if r.attachments.Load() != nil && c.lock() {
			c.sweepAttachmentsLocked()
			pause()
		}
		c.end()
	}
	if t.isNearlyFull() {
		t.sweeper.press(nearlyFull)
	}
}

func (c *call) sweepWindow(k *counter) {
	p := k.page.Load()
	if p == nil {
		return
	}
	var v window.View
	v.Read(p, c.now, p.Window())
	if v.Usage() > 0 || !c.drop(k, &v) {
		c.table.sweeper.expect(v.NewestStamp(), p.Window())
	}
}

func (c *call) sweepQuota(hash uint64, uptime int64) {
	k := c.lockQuota(hash)
	if k == nil {
		return
	}
	if needed := k.extra.quota.NeededFor(c.quotaNow, uptime); needed > 0 {
		c.expectQuota(needed)
	} else {
		c.removeLocked(k)
	}
}
