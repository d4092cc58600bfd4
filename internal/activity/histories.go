package activity

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tenantlimit/tenantlimit/internal/index"
)

const (
	// Past keptHistories tenants, or keptPeaks budgets among them, idle tenants are evicted.
	keptHistories, keptPeaks = 100_000, 400_000
	// These hard limits leave room for new tenants until they, or others, fall idle.
	maxHistories, maxPeaks = 110_000, 440_000
	// evictionSample is how many histories are compared to choose one to evict.
	evictionSample = 16
)

// A history is what is kept of a tenant however long it is idle.
type history struct {
	id       string
	plan     atomic.Pointer[string]
	inFlight atomic.Int64 // This is the peak.

	// users counts the Tenants that write to it. The mutex of histories guards this.
	users int

	mu      sync.Mutex // It is held to add to peaks, and it guards evicted.
	peaks   index.Index[peak]
	evicted bool
}

// highestPeak is the most that the tenant has used of any budget.
func (h *history) highestPeak() (used int64) {
	for _, p := range h.peaks.All() {
		used = max(used, p.used.Load())
	}
	return used
}

// histories is a bounded set. When it is full, it evicts the idle tenants with the lowest peaks, since a limit
// that suits the others suits those too. Evicting the longest idle would let one-off ids push out a nightly job.
type histories struct {
	peakCount atomic.Int64
	// incomplete says that some peak has been evicted, or was never kept.
	incomplete atomic.Bool

	mu   sync.Mutex
	byID map[string]*history
	list []*history // It has the same histories, to draw samples from.
}

// acquire finds or makes a tenant's history, which is not evicted until it is released. It returns nil if there is no room.
func (hs *histories) acquire(id string) *history {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h := hs.byID[id]
	if h == nil {
		if len(hs.list) >= maxHistories {
			hs.markIncomplete()
			return nil
		}
		h = &history{id: id}
		hs.byID[id] = h
		hs.list = append(hs.list, h)
	}
	h.users++
	return h
}

// release takes what acquire returned, which may be nil, and then makes room.
func (hs *histories) release(h *history) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if h != nil {
		h.users--
	}
	for len(hs.list) > 0 && (len(hs.list) > keptHistories || hs.peakCount.Load() > keptPeaks) {
		i := hs.lowestOfSampleLocked()
		if hs.list[i].users > 0 {
			return // It is better to wait for this one to fall idle than to evict a larger one.
		}
		hs.evictLocked(i)
	}
}

// lowestOfSampleLocked returns the index of the history with the lowest peak among a few. An idle one wins a tie.
func (hs *histories) lowestOfSampleLocked() int {
	lowest := rand.N(len(hs.list))
	lowestPeak := hs.list[lowest].highestPeak()
	for range evictionSample - 1 {
		i := rand.N(len(hs.list))
		peak := hs.list[i].highestPeak()
		if peak < lowestPeak || peak == lowestPeak && hs.list[i].users == 0 {
			lowest, lowestPeak = i, peak
		}
	}
	return lowest
}

func (hs *histories) evictLocked(i int) {
	h, last := hs.list[i], len(hs.list)-1
	hs.list[i] = hs.list[last]
	hs.list = slices.Delete(hs.list, last, last+1)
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

// all returns a copy of the list.
func (hs *histories) all() []*history {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return slices.Clone(hs.list)
}
