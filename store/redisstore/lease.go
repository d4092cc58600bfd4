package redisstore

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/store"
)

// A lease is calls that Redis has charged in advance.
//
// Invariant: a leased call is spent no later than the stamp that Redis counts it
// from, or is given back unspent, at most once. So Redis never counts less than
// the fleet has admitted.
type lease struct {
	answer
	left   atomic.Int64 // below zero once it has run out
	calls  int          // that the request was for
	sentAt time.Duration
}

// spend returns the call's place in the reply.
func (l *lease) spend() (n int, ok bool) {
	left := l.left.Add(-1)
	return l.admitted + int(l.extra-1-left), left >= 0
}

// end stops all spending, and returns how many calls were left.
func (l *lease) end() int64 { return max(l.left.Swap(0), 0) }

// maxLease is how many further calls fit in a hundredth of every limit.
func (s *requestKey) maxLease() int64 {
	most := int64(math.MaxInt32 / 2)
	for _, c := range s.counters {
		if c.Algorithm == store.Exact {
			return 0
		}
		most = min(most, c.Limit/100/c.Cost-1)
	}
	return most
}

// askForLease has j give back the last lease and ask for the next, unless
// another job is doing that or just has.
func (s *Store) askForLease(j *job, now time.Duration) {
	most := j.requestKey.maxLease()
	if most < 1 {
		return
	}
	m := s.cachedReplies.keep(j.requestKey)
	if m == nil || m.busy.Swap(true) {
		return
	}
	last := m.lease.Load()
	if last != nil && last.holds(now, j.generation) && last.left.Load() > 0 {
		m.busy.Store(false)
		return
	}
	j.renews = m
	if last == nil {
		return // a cold requestKey reserves nothing
	}
	j.from, j.unused = last, last.end()

	// Ask for twice what the last rate would use, but grow by steps, so that two
	// calls in a row do not take a whole hundredth.
	used := float64(int64(last.calls) + last.extra - j.unused)
	wanted := min(most, int64(used*min(2*float64(j.requestKey.hold)/float64(now-last.sentAt+1), 16)))
	j.extra = s.cachedReplies.reshare(m, (wanted*allowance+most-1)/most) * most / allowance
}

// allowance stands for the hundredth of each limit that a node may hold. A
// group's requestKeys can have counters in common, so they divide it among them.
const allowance = 1 << 30

// reshare trades m's share of the allowance for as much of wanted as is free.
func (ms *cachedReplies) reshare(m *cachedReply, wanted int64) int64 {
	ms.shares.Compute(m.requestKey.id.group, func(held int64, _ bool) (int64, xsync.ComputeOp) {
		others := held - m.share
		m.share = min(wanted, allowance-others)
		if others+m.share == 0 {
			return 0, xsync.DeleteOp
		}
		return others + m.share, xsync.UpdateOp
	})
	return m.share
}

// takeUp installs a lease. Even an empty one is a record of the rate of calls.
func (m *cachedReply) takeUp(a answer, calls int, sentAt time.Duration) {
	l := &lease{answer: a, calls: calls, sentAt: sentAt}
	l.until = sentAt + m.requestKey.hold
	for i, c := range a.counts {
		if m.requestKey.counters[i].Algorithm == store.Fixed { // its units go when its window ends
			l.until = min(l.until, sentAt+c.resetAfter)
		}
	}
	l.left.Store(a.extra)
	m.lease.Store(l)
	m.busy.Store(false)
}

// giveBack ends the lease, and returns the request for what it had left.
func (m *cachedReply) giveBack() (r request, ok bool) {
	if l := m.lease.Load(); l != nil {
		r = request{op: opReturn, requestKey: m.requestKey, from: l, unused: l.end()}
	}
	return r, r.unused > 0
}

// returnAllLeases gives up at the first fault: leases also lapse by themselves.
func (s *Store) returnAllLeases() {
	var requests []*request
	for _, m := range s.cachedReplies.byRequestKey.All() {
		if r, ok := m.giveBack(); ok {
			requests = append(requests, &r)
		}
	}
	s.cachedReplies.byRequestKey.Clear()
	for batch := range slices.Chunk(requests, maxBatch) {
		if slices.ContainsFunc(s.exec(batch), func(cmd once) bool { return cmd.Err() != nil }) {
			return
		}
	}
}
