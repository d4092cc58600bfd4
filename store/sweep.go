package store

import (
	"context"
	"math"
	"runtime"
	"time"

	"github.com/tenantlimit/tenantlimit/store/internal/window"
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
func staleAt(stamp, length int64) int64 { return stamp + length + length/2 }

// sweepBy asks for a sweep no later than due.
func (m *Memory) sweepBy(due int64) {
	for {
		old := m.sweepDue.Load()
		if due >= old {
			return
		}
		if m.sweepDue.CompareAndSwap(old, due) {
			return
		}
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
			due = min(due, staleAt(v.NewestStamp(), p.Window()))
		}
	}
	m.sweepBy(due)
}
