package wire

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/compiled"
	"github.com/tenantlimit/tenantlimit/internal/decision"
)

// waitStep is what a shared refusal's waits are rounded up to. It divides a second, so
// the rounded wait has the same Retry-After as the exact one.
const waitStep = 10 * time.Millisecond

const cacheSlots = 256

var messagesBurst = compiled.BurstName(compiled.Messages)

var cacheSeed = maphash.MakeSeed()

// A Cache lets like refusals share one status and its JSON. Each refusal has one slot, and replaces
// whatever else is there. A Cache is safe for concurrent use, and its zero value is ready.
type Cache struct {
	slots [cacheSlots]atomic.Pointer[Refusal]
}

// Err is the package's [Err], but a *Refusal is shared and Announced, and its waits are up to 10 ms longer than d's.
func (c *Cache) Err(d *decision.Decision) error {
	if d.Allowed || d.Outcome != decision.Denied {
		return Err(d)
	}
	return c.Refusal(d)
}

// Refusal is [Cache.Err] for a decision that denies its call. Its status says that no handler ran, unless
// it may be of a stream that was ended mid-way. So a handler's refusal must come from the package's [Err].
func (c *Cache) Refusal(d *decision.Decision) *Refusal {
	f := factsOf(d)
	f.unhandled = !canEndStream(d)
	f.resetAfter = roundUp(f.resetAfter)
	if !f.waitOver { // Otherwise the status would ask for a wait, and Retry-After for none.
		f.retryAfter = roundUp(f.retryAfter)
	}

	slot := &c.slots[f.hash()%cacheSlots]
	r := slot.Load()
	if r == nil || r.facts != f {
		r = &Refusal{Announced: true, facts: f}
		slot.Store(r)
	}
	return r
}

// canEndStream reports whether d is of a kind that an open stream can meet.
func canEndStream(d *decision.Decision) bool {
	return d.Reason == decision.Blocked || d.Rule == compiled.Messages || d.Rule == messagesBurst
}

func (f *facts) hash() uint64 {
	numbers := [...]int64{f.limit, f.remaining, int64(f.retryAfter), int64(f.resetAfter)}
	return maphash.Comparable(cacheSeed, numbers) ^ maphash.String(cacheSeed, f.rule)
}

func roundUp(wait time.Duration) time.Duration {
	rounded := time.Duration(ceil(wait, waitStep)) * waitStep
	return max(rounded, wait) // The longest waits overflow.
}
