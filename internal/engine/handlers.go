package engine

import (
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
)

// A flight follows a call to its end, for its tenant's calls in flight and time in handlers.
// The zero value follows nothing. One goroutine changes it at a time.
//
// timer and tracked do not change after admission, so that a charge or a message can raise the tenant's peaks through them.
type flight struct {
	timer   *metrics.Timer   // It is nil unless the call has gone to its handler.
	tracked *activity.Tenant // It is nil unless someone is watching.
	method  *activity.Timer

	// These say whether timer and tracked count the call as in flight, and whether its time is running.
	countedByTimer, countedByActivity, timed bool
}

// hasEnd reports whether the engine will hear of the end of the call, if it is admitted.
// Without a Permit, a call that holds nothing has a release function that does nothing, and so needs no allocation.
func (cs *claims) hasEnd() bool { return cs.canCharge || cs.holdsAnything() }

// enter counts the call as in flight in its tenant's activity, once.
func (f *flight) enter(tracked *activity.Tenant) {
	if tracked != nil && !f.countedByActivity {
		f.tracked, f.countedByActivity = tracked, true
		tracked.Enter()
	}
}

// isTimed reports whether the call keeps the server busy for as long as it lasts. The policy's capacity
// says which do not. Without one that is every stream, since a stream may be idle for hours.
func (a *Admission) isTimed() bool {
	method := a.route.Method
	if len(method.Pools) == 0 {
		return !a.Call.Stream
	}
	return slices.ContainsFunc(method.Pools, func(pool *compiled.Pool) bool { return method.TakesPlace(pool, a.Call.Stream) })
}

// startHandler notes that an admitted call goes to its handler.
func (e *Engine) startHandler(a *Admission, to counts) {
	now := a.now
	if mayHaveWaited := !e.inMemory || a.Decision.Queued > 0; mayHaveWaited {
		now = e.Now()
	}
	f := &a.flight
	f.timed = a.isTimed()
	f.timer, f.countedByTimer = to.usage.Enter(f.timed, e.metricsTime(now)), true
	f.enter(to.tracked)
	if f.timed && f.countedByActivity {
		f.method = f.tracked.Start(a.Call.Method, now)
	}
}

// counts returns where the call's peaks go. ok is false for one that is counted nowhere, because it was exempt.
func (f *flight) counts() (to counts, ok bool) {
	if f.timer == nil {
		return counts{}, false
	}
	return counts{usage: f.timer.Usage(), tracked: f.tracked}, true
}

// stopTiming is for a call that goes on without keeping the server busy.
func (f *flight) stopTiming(e *Engine) {
	if !f.timed {
		return
	}
	now := e.Now()
	f.timer.Stop(e.metricsTime(now))
	if f.method != nil {
		f.method.Stop(now)
	}
	f.timed, f.method = false, nil
}

// end notes that the call is over. Calling it again does nothing.
func (f *flight) end(e *Engine) {
	var now int64
	if f.timed {
		now = e.Now()
	}
	if f.countedByTimer {
		f.timer.Leave(f.timed, e.metricsTime(now))
	}
	if f.method != nil {
		f.method.Stop(now)
		f.method = nil
	}
	if f.countedByActivity {
		f.tracked.Leave()
	}
	f.countedByTimer, f.countedByActivity, f.timed = false, false, false
}

// metricsTime turns a reading of the engine's clock into one of the metrics', which several engines share.
func (e *Engine) metricsTime(now int64) int64 {
	if e.records.HasCustomClock() {
		return e.config.Metrics.Now()
	}
	return now + e.metricsOffset
}
