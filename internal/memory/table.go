// Package memory is the memory store itself. A limiter charges it directly, and store.Memory wraps it for everyone else.
//
// A [Table] keeps one [Record] for each group, such as a tenant, and finds it by one look-up. The record holds the
// group's counters, and whatever a limiter has attached to it. A call that has only rolling windows, all of which
// exist, takes no lock. Any other takes its record's mutex.
package memory

import (
	"context"
	"errors"
	"hash/maphash"
	"iter"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/calendar"
	"github.com/tenantlimit/tenantlimit/internal/index"
	"github.com/tenantlimit/tenantlimit/internal/record"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

var (
	// ErrFull is store.ErrFull.
	ErrFull = errors.New("store: too many keys")

	// errCollision needs two groups to share a randomly seeded 64-bit hash. The
	// second fails open, so that the two never share a budget.
	errCollision = errors.New("store: hash collision")
)

// shardBits makes enough shards that each is quick to resize.
const shardBits = 6

// A Table is safe for concurrent use.
type Table struct {
	clock
	shards  [1 << shardBits]shard
	longIDs longIDs

	// Served is the record of usage, from which bills are made.
	Served  *record.Record
	journal *Journal // It is nil unless the table is saved.

	usualSpans [calendar.Year + 1]atomic.Pointer[usualSpan]

	maxKeys int64
	// keys counts the counters, and untrustedKeys those of them that are untrusted.
	keys, untrustedKeys atomic.Int64
	// bareRecords counts the records that have attachments and no counter.
	bareRecords atomic.Int64
	generations atomic.Uint32

	sweeper  sweeper
	stop     context.CancelFunc
	sweeping sync.WaitGroup
}

// A shard's mutex is held to add or remove a record. Whoever holds it waits for no other.
type shard struct {
	records index.Index[Record]
	mu      sync.Mutex
}

// New returns a table for up to maxKeys counters. If now is nil, it uses the system's clock.
func New(maxKeys int, now func() time.Time) *Table {
	t := &Table{maxKeys: int64(maxKeys)}
	t.startClock(now)
	// Each span has room for the rows of a full store. Those with no part are the bills, and get
	// twice that: a tenant has a row even if it has no limit, and another if its unit changes.
	t.Served = record.New(record.Config{
		MaxRows:     2 * min(maxKeys, math.MaxInt/2),
		MaxPartRows: maxKeys,
		Hourly:      uint8(calendar.Hour),
		ThisMonth:   func() record.Month { return record.MonthOf(t.Date().UTC()) },
	})
	t.sweeper.wake = make(chan struct{}, 1)
	t.sweeper.clear()
	ctx, stop := context.WithCancel(context.Background())
	t.stop = stop
	t.sweeping.Go(func() { t.sweepUntil(ctx) })
	return t
}

// Close stops the sweeper and waits for it. The table goes on deciding. Close may be called more than once.
func (t *Table) Close() {
	t.stop()
	t.sweeping.Wait()
}

// Keys returns how many counters the table has, and how many it may have.
func (t *Table) Keys() (keys, maxKeys int) { return int(t.keys.Load()), int(t.maxKeys) }

// A Handle is embedded in a store, so that [Of] can find its table.
type Handle struct {
	store any
	table *Table
}

// NewHandle returns the handle for a store, which is a pointer.
func NewHandle(store any, t *Table) Handle { return Handle{store: store, table: t} }

func (h *Handle) memoryHandle() *Handle { return h }

// Of returns the table of a *store.Memory or a *filestore.Store, and nil for anything else.
// A type that embeds one of them has no table, since its own methods must not be bypassed.
func Of(s any) *Table {
	holder, ok := s.(interface{ memoryHandle() *Handle })
	if !ok || holder.memoryHandle().store != s {
		return nil
	}
	return holder.memoryHandle().table
}

// JournalOf returns the journal of a *filestore.Store, or of a type that embeds one. It returns nil for anything else.
func JournalOf(s any) *Journal {
	holder, ok := s.(interface{ memoryHandle() *Handle })
	if !ok {
		return nil
	}
	return holder.memoryHandle().table.journal
}

// A Ref names a group, and remembers its record. It may be kept for any time, by one goroutine at a time.
type Ref struct {
	id     string // It is bounded by text.Bound.
	hash   uint64
	record *Record // It may be nil, or have been removed since.
}

// Hash returns a seeded hash of the group's id, which is the same in every table of the process.
func (r *Ref) Hash() uint64 { return r.hash }

// Open looks a group up, and makes nothing.
func (t *Table) Open(id string) Ref {
	if len(id) >= text.MaxBound {
		id = t.longIDs.bound(id)
	}
	return t.openBounded(id)
}

func (t *Table) openBounded(id string) Ref {
	// An index sets the mark in the hashes that it keeps. So a Ref has one hash, whether it was opened or listed.
	hash := maphash.Comparable(nameSeed, id) | hashMark
	return Ref{id: id, hash: hash, record: t.find(id, hash)}
}

// shardOf uses bits from the middle of the hash. An index chooses a slot by the lowest, and may set the highest.
func (t *Table) shardOf(hash uint64) *shard { return &t.shards[hash>>32%(1<<shardBits)] }

// find returns a group's record, or nil.
func (t *Table) find(id string, hash uint64) *Record {
	r := t.shardOf(hash).records.Load(hash)
	if r == nil {
		return nil
	}
	// Among many tenants, the id and the page are each a cache miss. This way the two overlap.
	if p := r.first.page.Load(); p != nil {
		p.Prefetch()
	}
	if r.id != id {
		return nil
	}
	return r
}

// findOrAdd returns a group's record, which it makes if need be, or nil if another group has the same hash.
func (t *Table) findOrAdd(id string, hash uint64) *Record {
	s := t.shardOf(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.records.Load(hash)
	if r == nil {
		r = &Record{id: strings.Clone(id)}
		s.records.StoreLocked(hash, r)
	}
	if r.id != id {
		return nil
	}
	return r
}

// remove is for the holder of the mutex of the record that has this hash.
func (t *Table) remove(hash uint64) {
	s := t.shardOf(hash)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records.DeleteLocked(hash)
}

// records yields a Ref to every record, and holds no lock.
func (t *Table) records() iter.Seq[Ref] {
	return func(yield func(Ref) bool) {
		for i := range t.shards {
			for hash, r := range t.shards[i].records.All() {
				if !yield(Ref{id: r.id, hash: hash, record: r}) {
					return
				}
			}
		}
	}
}

// reserveKey claims room for a counter. Untrusted ones may fill half the table.
func (t *Table) reserveKey(untrusted bool) bool {
	if untrusted && !incrementBelow(&t.untrustedKeys, t.maxKeys/2) {
		return false
	}
	if !incrementBelow(&t.keys, t.maxKeys) {
		if untrusted {
			t.untrustedKeys.Add(-1)
		}
		return false
	}
	return true
}

// addKeys counts n more counters, whatever the cap.
func (t *Table) addKeys(untrusted bool, n int64) {
	t.keys.Add(n)
	if untrusted {
		t.untrustedKeys.Add(n)
	}
}

func incrementBelow(n *atomic.Int64, limit int64) bool {
	for {
		old := n.Load()
		if old >= limit {
			return false
		}
		if n.CompareAndSwap(old, old+1) {
			return true
		}
	}
}

// isNearlyFull reports whether the table, or its share for untrusted counters, is nine tenths full.
func (t *Table) isNearlyFull() bool {
	most := t.maxKeys - t.maxKeys/10
	return t.keys.Load() >= most || 2*t.untrustedKeys.Load() >= most
}
