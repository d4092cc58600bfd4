package memory

import (
	"iter"
	"sync"
	"sync/atomic"
	"unique"

	"github.com/tenantlimit/tenantlimit/internal/calendar"
	"github.com/tenantlimit/tenantlimit/internal/index"
	"github.com/tenantlimit/tenantlimit/internal/quota"
	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/internal/window"
)

// A Record is all that is kept for one group.
//
// Its counters and attachments are found without a lock. Its mutex is held to add or remove one, and to
// read or change a quota. Whoever leaves it empty removes it from the table before unlocking it, and nothing
// is added to a record that has been removed. So whatever is found in a record is the group's own. Only a
// caller that finds nothing has to ask whether the group has a newer record.
type Record struct {
	id          string
	attachments atomic.Pointer[attachment]
	// first holds the first counter that the record gets, and no other after it.
	// Most groups have just one, which then costs no index and no further cache miss.
	first  counter
	others index.Index[counter]
	mu     sync.Mutex
}

// A counter is a window or a quota. One that is removed never comes back, so a receipt cannot refund a later one of its name.
type counter struct {
	hash atomic.Uint64               // It is zero unless the counter is in its record.
	page atomic.Pointer[window.Page] // It is nil in a quota, and once a window is removed.

	// A window's receipt is good only if it has this generation, and a stamp of since or
	// later. An earlier charge's slot may be gone or prorated, though the window covers it.
	generation uint32
	saved      atomic.Bool // The journal has yet to hear of the next change.
	since      atomic.Int64

	label unique.Handle[label]
	extra *extra // It is nil in a window that has no part.
}

// A label is what the counters of one budget have in common, in all groups.
type label struct {
	name      string // It is bounded by text.Bound.
	tenant    string // It is the Spec's, bounded likewise.
	kind      Kind
	period    calendar.Period
	untrusted bool
}

// extra is what the commonest counter does without.
type extra struct {
	quota quotaCounter
	part  string // It is bounded by text.Bound.
}

func (k *counter) part() string {
	if k.extra == nil {
		return ""
	}
	return k.extra.part
}

// counters yields each counter with its hash. It needs no lock, and the loop may remove counters.
func (r *Record) counters() iter.Seq2[uint64, *counter] {
	return func(yield func(uint64, *counter) bool) {
		if hash := r.first.hash.Load(); hash != 0 && !yield(hash, &r.first) {
			return
		}
		r.others.All()(yield)
	}
}

func (r *Record) hasCountersLocked() bool {
	return r.first.hash.Load() != 0 || r.others.LenLocked() > 0
}

func (r *Record) isEmptyLocked() bool { return !r.hasCountersLocked() && r.attachments.Load() == nil }

// isBareLocked reports whether r has only attachments.
func (r *Record) isBareLocked() bool { return !r.hasCountersLocked() && r.attachments.Load() != nil }

// A call is one operation on one group. It takes the record's mutex when it first needs it, and keeps it until it ends.
type call struct {
	table  *Table
	ref    Ref
	now    int64
	locked bool

	quotaNow quota.Now // It is set by lockQuota.
}

// begin sets the fields one by one. A literal would be built elsewhere and copied, which costs a fifth of a whole Take.
func (c *call) begin(t *Table, r *Ref, now int64) {
	c.table = t
	c.ref = *r
	c.now = now
}

// lock locks the group's record, which it makes if need be. It fails only if another group has the same hash.
func (c *call) lock() bool {
	for ref := &c.ref; !c.locked; {
		if ref.record == nil {
			ref.record = c.table.findOrAdd(ref.id, ref.hash)
		}
		r := ref.record
		if r == nil {
			return false
		}
		r.mu.Lock()
		c.locked = !r.isEmptyLocked() || c.table.find(ref.id, ref.hash) == r
		if !c.locked {
			r.mu.Unlock()
			ref.record = nil
		}
	}
	return true
}

// end must follow every call.
func (c *call) end() {
	if c.locked {
		c.unlock()
	}
}

// endFor is end that also brings the caller's Ref up to date.
func (c *call) endFor(r *Ref) {
	if r.record != c.ref.record { // Writing a pointer is dear while the garbage collector is marking.
		r.record = c.ref.record
	}
	c.end()
}

func (c *call) unlock() {
	r := c.ref.record
	if r.isEmptyLocked() {
		c.table.remove(c.ref.hash)
	}
	c.locked = false
	r.mu.Unlock()
}

// refresh looks the group up again, and reports whether it has a record other than the one that the call knew.
func (c *call) refresh() bool {
	known := c.ref.record
	c.ref.record = c.table.find(c.ref.id, c.ref.hash)
	return c.ref.record != known && c.ref.record != nil
}

// find returns one of the group's counters, or nil.
func (c *call) find(hash uint64) *counter {
	for {
		if r := c.ref.record; r != nil {
			if r.first.hash.Load() == hash {
				return &r.first
			}
			if k := r.others.Load(hash); k != nil {
				return k
			}
		}
		if !c.refresh() {
			return nil
		}
	}
}

// reserve locks the record, and claims room for a new counter.
func (c *call) reserve(untrusted bool) error {
	t := c.table
	switch {
	case !c.lock():
		return errCollision
	case !t.reserveKey(untrusted):
		t.sweeper.press(full)
		return ErrFull
	case t.isNearlyFull():
		t.sweeper.press(nearlyFull)
	}
	return nil
}

// newCounterLocked returns a counter for the caller to fill in, and then give to addLocked.
func (c *call) newCounterLocked(l label, boundedPart string) *counter {
	k := &c.ref.record.first
	if used := k.label != (unique.Handle[label]{}); used {
		k = new(counter)
	}
	k.label = unique.Make(l)
	k.generation = c.table.generations.Add(1)
	if boundedPart != "" || l.kind != Rolling {
		k.extra = &extra{part: boundedPart}
	}
	return k
}

// newCounterForLocked is newCounterLocked for a claim's counter.
func (c *call) newCounterForLocked(claim *Claim) *counter {
	return c.newCounterLocked(claim.label(), text.Bound(string(claim.Part)))
}

// addLocked puts a counter in the record. The caller has counted it among the table's keys.
func (c *call) addLocked(hash uint64, k *counter) {
	r := c.ref.record
	if r.isBareLocked() {
		c.table.bareRecords.Add(-1)
	}
	k.hash.Store(hash)
	if k != &r.first {
		r.others.StoreLocked(hash, k)
	}
}

// removeLocked takes a counter out of the record. A window's page must be frozen.
func (c *call) removeLocked(k *counter) {
	r := c.ref.record
	k.page.Store(nil)
	if hash := k.hash.Swap(0); k != &r.first {
		r.others.DeleteLocked(hash)
	}
	c.table.addKeys(k.label.Value().untrusted, -1)
	if r.isBareLocked() {
		c.table.bareRecords.Add(1)
	}
}

// Counters yields the hash of each counter that has a part, and s's name, kind and period. With it goes the time,
// as [Table.Now] gives it, at which the counter will be empty. Those that are empty already are left out.
func (t *Table) Counters(r *Ref, s *Spec) iter.Seq2[uint64, int64] {
	return func(yield func(uint64, int64) bool) {
		c := call{table: t, ref: *r, now: t.Now()}
		c.refresh()
		r.record = c.ref.record
		if r.record == nil {
			return
		}
		name := text.Bound(s.StoredName())
		for hash, k := range r.record.counters() {
			l := k.label.Value()
			if k.part() == "" || l.name != name || l.kind != s.Kind || l.period != s.Period {
				continue
			}
			if at := c.emptyAt(k); at > c.now && !yield(hash, at) {
				return
			}
		}
	}
}

// emptyAt returns when a counter will be empty, which may be in the past. It leaves the record unlocked.
func (c *call) emptyAt(k *counter) int64 {
	if k.label.Value().kind != Rolling {
		defer c.end()
		return c.quotaEmptyAt(k)
	}
	p := k.page.Load()
	if p == nil {
		return 0
	}
	var v window.View
	v.Read(p, c.now, p.Window())
	return v.NewestStamp() + p.Window()
}
