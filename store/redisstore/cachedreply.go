package redisstore

import (
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// maxCachedReplies bounds memory. Past it, calls with new keys all ask Redis.
	maxCachedReplies = 100_000
	tidyEvery        = 100 * time.Millisecond
)

// cachedReplies holds what this node can answer without asking Redis.
type cachedReplies struct {
	byRequestKey *xsync.Map[uint64, *cachedReply]
	// generations count the resets of groups, some of which share one. A refusal
	// or lease from an earlier generation is void.
	generations [1024]atomic.Uint32
	// shares is how much of each group's allowance its leases hold.
	shares *xsync.Map[uint64, int64]
}

// A cachedReply is the latest refusal and lease for one requestKey.
type cachedReply struct {
	requestKey *requestKey
	refusal    atomic.Pointer[answer]
	lease      atomic.Pointer[lease]
	// busy is held to change the lease, and for good once the cachedReply is dropped.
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

func (ms *cachedReplies) generation(id callID) *atomic.Uint32 {
	return &ms.generations[id.group%uint64(len(ms.generations))]
}

func (ms *cachedReplies) find(id callID, group string, counters []store.Counter) *cachedReply {
	if m, ok := ms.byRequestKey.Load(id.request); ok && m.requestKey.is(group, counters) {
		return m
	}
	return nil
}

// keep returns the cachedReply for s, or nil if there is no room for one.
func (ms *cachedReplies) keep(s *requestKey) *cachedReply {
	m, _ := ms.byRequestKey.LoadOrCompute(s.id.request, func() (*cachedReply, bool) {
		return &cachedReply{requestKey: s}, ms.byRequestKey.Size() >= maxCachedReplies
	})
	if m == nil || !m.requestKey.equal(s) {
		return nil
	}
	return m
}

func (m *cachedReply) answer(now time.Duration, generation uint32, counters []store.Counter, results []store.Result) bool {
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
	j.generation = s.cachedReplies.generation(j.requestKey.id).Load()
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
		if counter := &j.requestKey.counters[i]; !counter.Shadow {
			a.until = max(a.until, sentAt+min(c.retryAfter, holdFor(counter.Window)))
		}
	}
	if a.until > repliedAt {
		if m := s.cachedReplies.keep(j.requestKey); m != nil {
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

// tidy drops the cachedReplies that have lapsed, and gives back what their leases have
// left. A busy requestKey renews its own lease first, in the same request.
func (s *Store) tidy(now time.Duration) {
	for hash, m := range s.cachedReplies.byRequestKey.AllRelaxed() {
		if !m.lapsed(now) || m.busy.Swap(true) {
			continue
		}
		s.cachedReplies.byRequestKey.Delete(hash)
		s.cachedReplies.reshare(m, 0)
		if r, ok := m.giveBack(); ok {
			if l := s.shardForKey(m.requestKey.keys[0]); l.fault() == nil {
				l.submit(r)
			}
		}
	}
}

func (m *cachedReply) lapsed(now time.Duration) bool {
	r, l := m.refusal.Load(), m.lease.Load()
	return (r == nil || now >= r.until) && (l == nil || now >= l.until+m.requestKey.hold/2)
}
