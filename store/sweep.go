package store

import (
	"context"
	"math"
	"runtime"
	"time"
)

const (
	sweepTick = 250 * time.Millisecond
	// sweepRest is how many times its own duration a sweep waits for the next,
	// which holds the sweeper to a small share of one core.
	sweepRest = 20
	// sweepStride is how many keys a sweep visits before it lets calls run.
	sweepStride = 256
)

// staleAt is when a key should be swept by. It is empty after one window; the
// extra half lets one sweep collect many keys.
func staleAt(stamp, window int64) int64 { return stamp + window + window/2 }

// sweepBy asks for a sweep no later than due.
func (m *Memory) sweepBy(due int64) {
	for old := m.sweepDue.Load(); due < old && !m.sweepDue.CompareAndSwap(old, due); {
		old = m.sweepDue.Load()
	}
}

func (m *Memory) sweepUntil(ctx context.Context) {
	timer := time.NewTimer(sweepTick)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		start := time.Now()
		if m.now() >= m.sweepDue.Load() {
			m.sweep()
		}
		timer.Reset(max(sweepTick, sweepRest*time.Since(start)))
	}
}

// sweep removes the keys whose usage has all expired.
func (m *Memory) sweep() {
	m.sweepDue.Store(math.MaxInt64)
	now, due, visited := m.now(), int64(math.MaxInt64), 0
	for _, k := range m.keys.byHash.AllRelaxed() {
		if visited++; visited%sweepStride == 0 {
			runtime.Gosched()
		}
		p := k.page.Load()
		if p == nil {
			continue
		}
		var v view
		v.read(p, now, p.window)
		if v.usage() > 0 || !v.freeze() || !m.keys.kill(k, p) {
			due = min(due, staleAt(v.newest.stamp, p.window))
		}
	}
	m.sweepBy(due)
}
