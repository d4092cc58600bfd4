package store

import (
	"context"
	"math"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/store/internal/window"
)

const (
	sweepTick = 250 * time.Millisecond
	// A sweep waits so many times its own duration for the next, which holds the
	// sweeper to a small share of one core unless room is running out.
	sweepRest, nearlyFullRest, fullRest = 20, 4, 1
	// sweepStride is how many keys a sweep visits before it lets calls run.
	sweepStride = 256
)

// A sweeper is the schedule for removing keys whose usage has all expired.
type sweeper struct {
	// firstExpiry is the earliest that a key can be empty. With room to spare, the
	// sweeper waits until firstStale, half a window more, so as to collect many.
	firstExpiry, firstStale atomic.Int64
	full                    chan struct{}
}

// expect tells the sweeper of a key whose newest slot has this stamp.
func (s *sweeper) expect(stamp, length int64) {
	lower(&s.firstExpiry, stamp+length)
	lower(&s.firstStale, stamp+length+length/2)
}

// lower sets n to at most value.
func lower(n *atomic.Int64, value int64) {
	for old := n.Load(); old > value; old = n.Load() {
		n.CompareAndSwap(old, value)
	}
}

// hurry tells the sweeper that the store is full.
func (s *sweeper) hurry() {
	select {
	case s.full <- struct{}{}:
	default:
	}
}

func (m *Memory) sweepUntil(ctx context.Context) {
	ticker := time.NewTicker(sweepTick)
	defer ticker.Stop()
	var ended time.Time
	var took time.Duration
	for {
		rest, due := time.Duration(sweepRest), &m.sweeper.firstStale
		select {
		case <-ctx.Done():
			return
		case <-m.sweeper.full:
			rest, due = fullRest, &m.sweeper.firstExpiry
		case <-ticker.C:
			if m.keys.nearlyFull() {
				rest, due = nearlyFullRest, &m.sweeper.firstExpiry
			}
		}
		if m.now() >= due.Load() && time.Since(ended) >= rest*took {
			start := time.Now()
			m.sweep()
			ended, took = time.Now(), time.Since(start)
		}
	}
}

// sweep removes the keys whose usage has all expired.
func (m *Memory) sweep() {
	m.sweeper.firstExpiry.Store(math.MaxInt64)
	m.sweeper.firstStale.Store(math.MaxInt64)
	m.sweepQuotas()
	now, visited := m.now(), 0
	for _, k := range m.keys.byHash.AllRelaxed() {
		visited++
		if visited%sweepStride == 0 {
			runtime.Gosched()
		}
		p := k.page.Load()
		if p == nil {
			continue
		}
		var v window.View
		v.Read(p, now, p.Window())
		dropped := false
		if v.Usage() == 0 {
			dropped = m.drop(k, &v)
		}
		if !dropped {
			m.sweeper.expect(v.NewestStamp(), p.Window())
		}
	}
}
