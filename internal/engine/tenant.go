package engine

import (
	"iter"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/index"
	"github.com/tenantlimit/tenantlimit/internal/memory"
	"github.com/tenantlimit/tenantlimit/internal/metrics"
	"github.com/tenantlimit/tenantlimit/store"
)

// idleCheck is how soon a tenant's state is looked at again, if nothing in it has a time of its own.
const idleCheck = int64(time.Minute)

// A tenant is an engine's own state for one tenant, attached to its record. A tenant with
// only plain budgets and no series of its own has none. It is safe for concurrent use.
//
// Calls read the indexes without a lock. Whatever is added goes in under the mutex, and the sweeper
// closes a tenant under the mutex only when it is empty. So nothing is added to a closed tenant, and a call
// that finds one attaches another.
type tenant struct {
	memory.Link
	engine   *Engine
	metrics  metrics.Slot
	activity atomic.Pointer[activity.Tenant]
	caps     index.Index[inFlight]
	keys     index.Index[key]

	mu      sync.Mutex
	keySets index.Index[keySet]
	// sweepAt is the latest that the next sweep is due.
	sweepAt int64
	// pruneCapsAt is the number of caps at which the idle ones are dropped.
	pruneCapsAt int32
	closed      bool
}

// tenantOf returns the engine's state in a record, or nil if it has none.
func (e *Engine) tenantOf(record *memory.Ref) *tenant {
	t, _ := record.Attached(&e.owner).(*tenant)
	return t
}

// attach returns the engine's state in a record, which it makes if need be. The sweeper looks at it by sweepAt.
// It returns nil if there is no room.
func (e *Engine) attach(record *memory.Ref, sweepAt int64) *tenant {
	t, _ := e.records.Attach(record, &e.owner, &tenant{engine: e, sweepAt: sweepAt}, sweepAt).(*tenant)
	return t
}

// lockTenant returns the engine's state in a record, open and locked.
func (e *Engine) lockTenant(record *memory.Ref, now int64) *tenant {
	for t := e.tenantOf(record); ; t = e.attach(record, now+idleCheck) {
		if t == nil {
			t = e.attach(record, now+idleCheck)
		}
		if t == nil {
			// There is no room. State that nothing else can find lets the call through.
			_ = e.Store.Report(store.ErrFull)
			t = &tenant{engine: e}
		}
		t.mu.Lock()
		if !t.closed {
			return t
		}
		t.mu.Unlock()
	}
}

// unlockTenant unlocks t, to which something has been added that the sweeper must look at by sweepAt.
func (e *Engine) unlockTenant(t *tenant, record *memory.Ref, sweepAt int64) {
	isSooner := sweepAt < t.sweepAt
	t.sweepAt = min(t.sweepAt, sweepAt)
	t.mu.Unlock()
	if isSooner {
		e.attach(record, sweepAt)
	}
}

// tenants yields the state of every tenant that has any.
func (e *Engine) tenants() iter.Seq[*tenant] {
	return func(yield func(*tenant) bool) {
		for attached := range e.records.Attachments(&e.owner) {
			if !yield(attached.(*tenant)) {
				return
			}
		}
	}
}

// Sweep implements [memory.Attachment].
func (t *tenant) Sweep(now int64) (gone bool, again int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	const never = math.MaxInt64
	again = min(t.sweepKeysLocked(now), t.sweepActivityLocked(now))
	t.pruneCapsLocked()
	if t.caps.LenLocked() > 0 {
		again = min(again, now+idleCheck)
	}
	t.sweepAt = again
	t.closed = again == never
	return t.closed, again
}

// sweepActivityLocked drops activity that has nothing left to show. It returns when to look again, or math.MaxInt64.
func (t *tenant) sweepActivityLocked(now int64) (again int64) {
	tracked, log := t.activity.Load(), t.engine.listeners.activity.Load()
	if tracked == nil {
		return math.MaxInt64
	}
	if log != nil {
		if gone, again := log.Sweep(tracked, now); !gone {
			return again
		}
	}
	t.activity.Store(nil)
	return math.MaxInt64
}
