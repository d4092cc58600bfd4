package activity

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/decision"
)

const (
	// Six whole buckets and the current one cover the last 60 to 70 seconds.
	buckets      = 7
	bucketLength = int64(10 * time.Second)
)

// Recent is the decisions of about the last minute.
type Recent struct {
	Calls, Refused, ShadowDenied, FailedOpen int64
	// These are the parts of Refused and ShadowDenied that found the server full.
	RefusedForCapacity, ShadowDeniedForCapacity int64
}

// Add adds other's counts to r's.
func (r *Recent) Add(other Recent) {
	r.Calls += other.Calls
	r.Refused += other.Refused
	r.ShadowDenied += other.ShadowDenied
	r.FailedOpen += other.FailedOpen
	r.RefusedForCapacity += other.RefusedForCapacity
	r.ShadowDeniedForCapacity += other.ShadowDeniedForCapacity
}

// A bucket is the decisions of ten seconds. Each is counted in just one field.
type bucket struct {
	allowed, failedOpen          atomic.Uint32
	overBudget, full             atomic.Uint32
	shadowOverBudget, shadowFull atomic.Uint32
}

func (b *bucket) count(d *decision.Decision) {
	// The Reason is used, since a policy may have a rule named capacity.
	full := d.Reason == decision.Capacity
	switch {
	case d.Outcome == decision.Allowed:
		b.allowed.Add(1)
	case d.Outcome == decision.Denied && full:
		b.full.Add(1)
	case d.Outcome == decision.Denied:
		b.overBudget.Add(1)
	case d.Outcome == decision.ShadowDenied && full:
		b.shadowFull.Add(1)
	case d.Outcome == decision.ShadowDenied:
		b.shadowOverBudget.Add(1)
	case d.Outcome == decision.FailedOpen:
		b.failedOpen.Add(1)
	}
}

func (b *bucket) clear() {
	for _, count := range [...]*atomic.Uint32{&b.allowed, &b.failedOpen, &b.overBudget, &b.full, &b.shadowOverBudget, &b.shadowFull} {
		if count.Load() != 0 { // Most are zero, and a load is much cheaper than a store.
			count.Store(0)
		}
	}
}

func (b *bucket) read() (r Recent) {
	r.RefusedForCapacity = int64(b.full.Load())
	r.Refused = r.RefusedForCapacity + int64(b.overBudget.Load())
	r.ShadowDeniedForCapacity = int64(b.shadowFull.Load())
	r.ShadowDenied = r.ShadowDeniedForCapacity + int64(b.shadowOverBudget.Load())
	r.FailedOpen = int64(b.failedOpen.Load())
	r.Calls = int64(b.allowed.Load()) + r.Refused + r.ShadowDenied + r.FailedOpen
	return r
}

// A ring holds the latest buckets. Bucket number n starts at n*bucketLength, and is kept at n%buckets.
//
// Nothing turns the ring but calls. The first call of a new bucket clears the buckets that
// have expired, and only then publishes the new number. So a count is never cleared
// early, and the other calls take no lock. Readers skip what has expired since.
type ring struct {
	newest  atomic.Int64 // This is a bucket's number.
	buckets [buckets]bucket
	turning sync.Mutex
}

// count records a decision. One whose time is behind another's goes in the newest bucket.
func (r *ring) count(now int64, d *decision.Decision) {
	if number := now / bucketLength; number > r.newest.Load() {
		r.turnTo(number)
	}
	r.buckets[r.newest.Load()%buckets].count(d)
}

func (r *ring) turnTo(number int64) {
	r.turning.Lock()
	defer r.turning.Unlock()
	newest := r.newest.Load()
	for n := max(newest+1, number-buckets+1); n <= number; n++ {
		r.buckets[n%buckets].clear()
	}
	r.newest.Store(max(newest, number))
}

func (r *ring) recent(now int64) (sum Recent) {
	newest := r.newest.Load()
	oldest := max(now/bucketLength, newest) - buckets + 1
	for n := max(oldest, 0); n <= newest; n++ {
		sum.Add(r.buckets[n%buckets].read())
	}
	return sum
}

// emptyAt returns when the newest bucket expires.
func (r *ring) emptyAt() int64 { return (r.newest.Load() + buckets) * bucketLength }
