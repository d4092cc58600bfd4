package engine

import (
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

// An Observer is told of decisions.
type Observer func(Call, decision.Decision)

// listeners are those who hear of decisions besides the metrics. Calls read them without a lock.
type listeners struct {
	mu            sync.Mutex
	calls, quotas atomic.Pointer[[]*Observer]
	// activity is nil unless someone is watching.
	activity atomic.Pointer[activity.Log]
	watchers int
}

// reportCall tells everyone of the decision on a call. It returns where the rest of the call is counted.
func (e *Engine) reportCall(ctx context.Context, record *memory.Ref, now int64, call *Call, profile *compiled.Profile, d *decision.Decision) (to counts) {
	to.usage = e.report(ctx, record, now, call, profile, d)
	if log := e.listeners.activity.Load(); log != nil {
		to.tracked = e.track(log, record, now, call.Tenant, d)
		log.Count(to.tracked, call.Plan, now, d)
	}
	if observers := e.listeners.calls.Load(); observers != nil {
		e.notify(*observers, call, d)
	}
	return to
}

// report tells the metrics, the shadow list, the call's span and the decision function. Only these hear of a stream's messages.
func (e *Engine) report(ctx context.Context, record *memory.Ref, now int64, call *Call, profile *compiled.Profile, d *decision.Decision) *metrics.Usage {
	decisions := e.config.Metrics
	t := e.tenantOf(record)
	if t == nil && decisions.WantsSlot(d.Outcome) {
		t = e.attach(record, now+idleCheck)
	}
	var slot *metrics.Slot
	if t != nil {
		slot = &t.metrics
	}
	usage := decisions.Count(slot, call.Tenant, profile.Plan, d)
	if d.Outcome == decision.ShadowDenied {
		e.listShadowDenial(call.Tenant, d)
	}

	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		e.Guard(func() { span.SetAttributes(e.Attributes(call.Tenant, d)...) })
	}
	if f := e.config.OnDecision; f != nil {
		e.Guard(func() { f(ctx, *call, *d) })
	}
	return usage
}

// listShadowDenial adds a call, a message or a charge to the shadow list, if anyone is watching.
func (e *Engine) listShadowDenial(tenant string, d *decision.Decision) {
	if log := e.listeners.activity.Load(); log != nil {
		log.Shadow().Count(tenant, d)
	}
}

// reportQuota tells everyone of a decision of Take.
func (e *Engine) reportQuota(now int64, d *decision.Decision) {
	e.config.Metrics.CountKey(d)
	if log := e.listeners.activity.Load(); log != nil {
		log.CountQuota(now, d)
	}
	if observers := e.listeners.quotas.Load(); observers != nil {
		e.notify(*observers, new(Call), d)
	}
}

// Attributes describes a decision, for a span or a log.
func (e *Engine) Attributes(tenant string, d *decision.Decision) []attribute.KeyValue {
	return append(metrics.Attributes(tenant, d), e.config.Metrics.Attributes...)
}

func (e *Engine) notify(observers []*Observer, call *Call, d *decision.Decision) {
	for _, f := range observers {
		e.Guard(func() { (*f)(*call, *d) })
	}
}

// Guard runs a user's callback, and counts a panic in place of passing it on.
func (e *Engine) Guard(callback func()) {
	if err := failopen.Catch(callback); err != nil {
		e.Events.Panics.Warn(e.config.Logger, "tenantlimit: a callback panicked", func() []slog.Attr { return failopen.Attrs(err) })
	}
}

// ObserveCalls has f told of each decision on a call, until stop is called.
func (e *Engine) ObserveCalls(f Observer) (stop func()) {
	return e.listeners.add(&e.listeners.calls, &f)
}

// ObserveQuotas has f told of each decision of Take, until stop is called.
func (e *Engine) ObserveQuotas(f Observer) (stop func()) {
	return e.listeners.add(&e.listeners.quotas, &f)
}

func (ls *listeners) add(list *atomic.Pointer[[]*Observer], f *Observer) (stop func()) {
	edit := func(change func([]*Observer) []*Observer) {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		var copied []*Observer
		if old := list.Load(); old != nil {
			copied = slices.Clone(*old)
		}
		list.Store(new(change(copied)))
	}
	edit(func(all []*Observer) []*Observer { return append(all, f) })
	return func() {
		edit(func(all []*Observer) []*Observer {
			return slices.DeleteFunc(all, func(other *Observer) bool { return other == f })
		})
	}
}

// Watch has the engine keep each tenant's recent activity, until stop is called. All who watch share one log.
func (e *Engine) Watch() (log *activity.Log, stop func()) {
	ls := &e.listeners
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.watchers++
	if ls.watchers == 1 {
		ls.activity.Store(activity.New())
	}
	return ls.activity.Load(), sync.OnceFunc(func() {
		ls.mu.Lock()
		defer ls.mu.Unlock()
		ls.watchers--
		if ls.watchers > 0 {
			return
		}
		ls.activity.Store(nil)
		for t := range e.tenants() {
			t.activity.Store(nil)
		}
	})
}

// track returns where to count a tenant's activity, or nil if there is no room for it.
func (e *Engine) track(log *activity.Log, record *memory.Ref, now int64, id string, d *decision.Decision) *activity.Tenant {
	if t := e.tenantOf(record); t != nil {
		if tracked := t.activity.Load(); tracked != nil {
			return tracked
		}
	}
	tracked := log.Track(id, d.Allowed)
	if tracked == nil {
		return nil
	}
	t := e.lockTenant(record, now)
	defer e.unlockTenant(t, record, now+idleCheck)
	if earlier := t.activity.Load(); earlier != nil {
		log.Forget(tracked)
		return earlier
	}
	if isAttached := e.tenantOf(record) == t; !isAttached {
		// The table is full, so no sweep would ever come to forget it.
		log.Forget(tracked)
		log.NoteMissedTenant()
		return nil
	}
	t.activity.Store(tracked)
	return tracked
}

// Activity returns a tenant's activity, or nil if none is kept.
func (e *Engine) Activity(id string) *activity.Tenant {
	record := e.records.Open(id)
	if t := e.tenantOf(&record); t != nil {
		if tracked := t.activity.Load(); tracked != nil {
			return tracked
		}
	}
	if log := e.listeners.activity.Load(); log != nil {
		return log.Idle(id)
	}
	return nil
}

// Activities yields the activity of each tenant that has any. One that has been idle for a minute has only its peaks.
func (e *Engine) Activities() iter.Seq[*activity.Tenant] {
	active := func(yield func(*activity.Tenant) bool) {
		for t := range e.tenants() {
			if tracked := t.activity.Load(); tracked != nil && !yield(tracked) {
				return
			}
		}
	}
	if log := e.listeners.activity.Load(); log != nil {
		return log.WithIdle(active)
	}
	return active
}

func (e *Engine) reportUnknownPlan(plan string) {
	e.Events.UnknownPlans.Warn(e.config.Logger, "tenantlimit: a call named an unknown plan; the default applies", func() []slog.Attr {
		return []slog.Attr{slog.String("plan", text.Label(plan))}
	})
}

// checkKeyNames logs a call that lacks a rule's key and has one that no rule has, since that is likely a slip.
// Either alone is usual: some callers have no user, and code may set a key before the policy uses it.
func (e *Engine) checkKeyNames(call *Call, route *compiled.Route) {
	for _, rule := range route.KeyRules {
		if !call.Extras.lacksKey(rule.Key) {
			continue
		}
		if given, found := call.Extras.unknownKey(e.Policy()); found {
			e.reportUnknownKey(given, rule)
		}
		return
	}
}

func (e *Engine) reportUnknownKey(given string, rule *compiled.Rule) {
	const message = "tenantlimit: a call set an unknown key and not the one that its rule wants; such calls share one budget"
	e.Events.UnknownKeys.Warn(e.config.Logger, message, func() []slog.Attr {
		return []slog.Attr{slog.String("key", text.Label(given)), slog.String("rule", text.Label(rule.Name)), slog.String("wants", text.Label(rule.Key))}
	})
}
