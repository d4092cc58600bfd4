package redisstore

import (
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// maxMemos bounds memory. Past it, calls of new shapes all ask Redis.
	maxMemos  = 100_000
	tidyEvery = 100 * time.Millisecond
)

// memos is what this node can answer without asking Redis.
type memos struct {
	byShape *xsync.Map[uint64, *memo]
	// generations count the resets of groups, some of which share one. A refusal
	// or lease from an earlier generation is void.
	generations [1024]atomic.Uint32
	// shares is how much of each group's allowance its leases hold.
	shares *xsync.Map[uint64, int64]
}

// A memo is the latest refusal and lease for one shape of call.
type memo struct {
	shape   *shape
	refusal atomic.Pointer[answer]
	lease   atomic.Pointer[lease]
	// busy is held to change the lease, and for good once the memo is dropped.
	busy  atomic.Bool
	share int64 // of its group's allowance; guarded by busy
}

// An answer is a reply that stays good for a while. That is measured from when
// the request was sent, since Redis may have answered at once.
type answer struct {
	reply
	generation       uint32
	repliedAt, until time.Duration
}

func (a *answer) holds(now time.Duration, generation uint32) bool {
	return now < a.until && a.generation == generation
}

func (ms *memos) generation(id callID) *atomic.Uint32 {
	return &ms.generations[id.group%uint64(len(ms.generations))]
}

func (ms *memos) find(id callID, group string, counters []store.Counter) *memo {
	if m, ok := ms.byShape.Load(id.shape); ok && m.shape.is(group, counters) {
		return m
	}
	return nil
}

// keep returns the memo for s, or nil if there is no room for one.
func (ms *memos) keep(s *shape) *memo {
	m, _ := ms.byShape.LoadOrCompute(s.id.shape, func() (*memo, bool) {
		return &memo{shape: s}, ms.byShape.Size() >= maxMemos
	})
	if m == nil || !m.shape.equal(s) {
		return nil
	}
	return m
}

func (m *memo) answer(now time.Duration, generation uint32, counters []store.Counter, results []store.Result) bool {
	if l := m.lease.Load(); l != nil && l.holds(now, generation) {
		if n, ok := l.spend(); ok {
			l.results(n, max(now-l.repliedAt, 0), counters, results)
			return true
		}
	}
	if r := m.refusal.Load(); r != nil && r.holds(now, generation) {
		r.results(r.admitted+int(r.extra), max(now-r.repliedAt, 0), counters, results)
		return true
	}
	return false
}

// prepare readies a take that is about to be sent.
func (s *Store) prepare(j *job, now time.Duration) {
	j.generation = s.memos.generation(j.shape.id).Load()
	if s.leases && s.closed.Err() == nil {
		s.askForLease(j, now)
	}
}

// remember keeps what a reply says about later calls. r is empty after a fault.
func (s *Store) remember(j *job, r reply, sentAt, repliedAt time.Duration) {
	a := answer{reply: r, generation: j.generation, repliedAt: repliedAt}
	if j.renews != nil {
		j.renews.takeUp(a, j.calls, sentAt)
	}
	if r.admitted == j.calls || s.closed.Err() != nil {
		return
	}
	for i, c := range r.counts {
		if counter := &j.shape.counters[i]; !counter.Shadow {
			a.until = max(a.until, sentAt+min(c.retryAfter, holdFor(counter.Window)))
		}
	}
	if a.until > repliedAt {
		if m := s.memos.keep(j.shape); m != nil {
			m.refusal.Store(new(a))
		}
	}
}

func (s *Store) tidyUntilClosed() {
	ticker := time.NewTicker(tidyEvery)
	defer ticker.Stop()
	for {
		select {
		case <-s.closed.Done():
			return
		case <-ticker.C:
			s.tidy(s.now())
		}
	}
}

// tidy drops the memos that have lapsed, and gives back what their leases have
// left. A busy shape renews its own lease first, in the same request.
func (s *Store) tidy(now time.Duration) {
	for hash, m := range s.memos.byShape.AllRelaxed() {
		if !m.lapsed(now) || m.busy.Swap(true) {
			continue
		}
		s.memos.byShape.Delete(hash)
		s.memos.reshare(m, 0)
		if r, ok := m.giveBack(); ok {
			if l := s.laneForKey(m.shape.keys[0]); l.fault() == nil {
				l.submit(r)
			}
		}
	}
}

func (m *memo) lapsed(now time.Duration) bool {
	r, l := m.refusal.Load(), m.lease.Load()
	return (r == nil || now >= r.until) && (l == nil || now >= l.until+m.shape.hold/2)
}
