package engine

import (
	"slices"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
)

// A flight follows a call to its end, for its tenant's calls in flight and time in handlers.
// The zero value follows nothing. One goroutine uses it at a time.
type flight struct {
	// entered is the activity that counts the call as in flight. It is nil unless someone is watching.
	entered *activity.Tenant
	method  *activity.Timer
	metrics *metrics.Timer
	timed   bool
}

// hasEnd reports whether the engine will hear of the end of the call, if it is admitted.
// Without a Permit, a call that holds nothing has a release function that does nothing, and so needs no allocation.
func (a *Admission) hasEnd(cs *claims) bool { return a.canCharge || cs.holdsAnything() }

// enter counts the call as in flight in its tenant's activity, once.
func (f *flight) enter(tracked *activity.Tenant) {
	if f.entered == nil && tracked != nil {
		f.entered = tracked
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
func (e *Engine) startHandler(a *Admission) {
	now := a.now
	if mayHaveWaited := !e.inMemory || a.Decision.Queued > 0; mayHaveWaited {
		now = e.Now()
	}
	f, to := &a.flight, &a.counts
	f.timed = a.isTimed()
	f.metrics = to.usage.Enter(f.timed, e.metricsTime(now))
	f.enter(to.tracked)
	if f.timed && to.tracked != nil {
		f.method = to.log.Start(to.tracked, a.Call.Method, now)
	}
}

// stopTiming is for a call that goes on without keeping the server busy.
func (f *flight) stopTiming(e *Engine) {
	if !f.timed {
		return
	}
	now := e.Now()
	f.metrics.Stop(e.metricsTime(now))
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
	if f.metrics != nil {
		f.metrics.Leave(f.timed, e.metricsTime(now))
	}
	if f.method != nil {
		f.method.Stop(now)
	}
	if f.entered != nil {
		f.entered.Leave()
	}
	*f = flight{}
}

// metricsTime turns a reading of the engine's clock into one of the metrics', which several engines share.
func (e *Engine) metricsTime(now int64) int64 {
	if e.records.HasCustomClock() {
		return e.config.Metrics.Now()
	}
	return now + e.metricsOffset
}
