package policy

import "time"

// clockCheckInterval bounds how long calls go on meeting an override that a step of the wall clock has ended.
//
// An override ends by the wall clock, but a timer runs by the monotonic one. So the timer is
// set again whenever overrides are listed or changed, and this long after a call meets one.
// A Set that nobody uses does nothing until its next override ends.
const clockCheckInterval = 10 * time.Second

// expireLocked removes the overrides that have ended, and sets the timer for the next.
func (s *Set) expireLocked() {
	now := s.now()
	for len(s.byEnd) > 0 && !s.byEnd[0].Until.After(now) {
		s.removeLocked(s.byEnd[0], "ended")
	}
	if s.expiry != nil {
		s.expiry.Stop()
	}
	if len(s.byEnd) == 0 {
		return
	}
	s.expiry = time.AfterFunc(s.byEnd[0].Until.Sub(now), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.expireLocked()
	})
}

// An activeOverride is one that is in force. Only its index changes.
type activeOverride struct {
	Override
	// index is its position in the endHeap.
	index int
}

// An endHeap is a heap.Interface whose first override is the next to end.
type endHeap []*activeOverride

func (h *endHeap) Len() int { return len(*h) }

func (h *endHeap) Less(i, j int) bool { return (*h)[i].Until.Before((*h)[j].Until) }

func (h *endHeap) Swap(i, j int) {
	all := *h
	all[i], all[j] = all[j], all[i]
	all[i].index = i
	all[j].index = j
}

func (h *endHeap) Push(x any) {
	active := x.(*activeOverride)
	active.index = len(*h)
	*h = append(*h, active)
}

func (h *endHeap) Pop() any {
	all, last := *h, len(*h)-1
	active := all[last]
	all[last] = nil
	*h = all[:last]
	return active
}
