package activity

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenantlimit/tenantlimit/internal/index"
)

const (
	// Peaks are kept for maxIdle idle tenants, and for maxIdlePeaks budgets among them.
	maxIdle, maxIdlePeaks = 100_000, 400_000
	// maxPeaks leaves as many again for the active tenants.
	maxPeaks = 2 * maxIdlePeaks
)

// A history is what is kept of a tenant however long it is idle.
type history struct {
	id       string
	plan     atomic.Pointer[string] // This is the plan that the latest call named.
	inFlight atomic.Int64           // This is the peak.

	// The mutex of histories guards these. size and heapIndex are set only while there are no users.
	users     int
	size      size
	heapIndex int

	mu      sync.Mutex // It is held to add to peaks, and it guards evicted.
	peaks   index.Index[peak]
	evicted bool
}

// A size says how much an idle history matters, and how much room it takes.
type size struct {
	// These are the highest peaks in calls, and in any other unit. The two cannot be compared.
	calls, units int64
	peaks        int
}

func (h *history) measure() size {
	s := size{calls: h.inFlight.Load()}
	for _, p := range h.peaks.All() {
		s.peaks++
		if p.unit == "" {
			s.calls = max(s.calls, p.used.Load())
		} else {
			s.units = max(s.units, p.used.Load())
		}
	}
	return s
}

// histories has one for each active tenant, and for a bounded number of idle ones. It evicts the idle tenant
// with the lowest peak. Evicting the one that has been idle longest would let one-off ids push out a nightly job.
type histories struct {
	peakCount atomic.Int64
	// incomplete says that some peak has been evicted, or was never kept.
	incomplete atomic.Bool

	mu        sync.Mutex
	byID      map[string]*history
	idle      idleHeap
	idlePeaks int
}

// acquire finds or makes a tenant's history, which is not evicted until it is released.
func (hs *histories) acquire(id string) *history {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h := hs.byID[id]
	if h == nil {
		h = &history{id: id}
		hs.byID[id] = h
	} else if h.users == 0 {
		hs.leaveIdleLocked(h)
	}
	h.users++
	return h
}

// release undoes acquire, and then evicts if there are too many idle histories.
func (hs *histories) release(h *history) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h.users--
	if h.users > 0 {
		return
	}
	h.size = h.measure()
	hs.idlePeaks += h.size.peaks
	heap.Push(&hs.idle, h)
	for len(hs.idle) > maxIdle || hs.idlePeaks > maxIdlePeaks {
		hs.evictLocked(hs.idle[0])
	}
}

func (hs *histories) leaveIdleLocked(h *history) {
	heap.Remove(&hs.idle, h.heapIndex)
	hs.idlePeaks -= h.size.peaks
}

func (hs *histories) evictLocked(h *history) {
	hs.leaveIdleLocked(h)
	delete(hs.byID, h.id)
	hs.markIncomplete()

	h.mu.Lock()
	defer h.mu.Unlock()
	h.evicted = true
	hs.peakCount.Add(-int64(h.peaks.LenLocked()))
}

// reservePeak counts one more peak, if there is room for it.
func (hs *histories) reservePeak() bool {
	if hs.peakCount.Add(1) > maxPeaks {
		hs.peakCount.Add(-1)
		hs.markIncomplete()
		return false
	}
	return true
}

func (hs *histories) markIncomplete() { set(&hs.incomplete, true) }

// find returns a tenant's history, or nil.
func (hs *histories) find(id string) *history {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return hs.byID[id]
}

func (hs *histories) all() []*history {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return slices.AppendSeq(make([]*history, 0, len(hs.byID)), maps.Values(hs.byID))
}

// An idleHeap is a [heap.Interface] that has the lowest peak first.
type idleHeap []*history

func (q idleHeap) Len() int { return len(q) }

func (q idleHeap) Less(i, j int) bool {
	a, b := &q[i].size, &q[j].size
	return cmp.Or(cmp.Compare(a.calls, b.calls), cmp.Compare(a.units, b.units)) < 0
}

func (q idleHeap) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].heapIndex = i
	q[j].heapIndex = j
}

func (q *idleHeap) Push(x any) {
	h := x.(*history)
	h.heapIndex = len(*q)
	*q = append(*q, h)
}

func (q *idleHeap) Pop() any {
	last := len(*q) - 1
	h := (*q)[last]
	*q = slices.Delete(*q, last, last+1)
	return h
}
