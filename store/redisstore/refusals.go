package redisstore

import (
	"math"
	"sort"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// trustFor is how long a snapshot may refuse calls without Redis being asked.
	// It bounds the time that a reset on another node takes to reach this one.
	trustFor = time.Second
	// A call that one snapshot refuses is still sent to Redis if another of its counters has no snapshot, since
	// that counter may have the longer wait. maxLookups is how many such calls a group may send in a second.
	maxLookups = 10
	// sweepEvery is how often old snapshots are dropped, and the count of lookups starts again.
	sweepEvery = time.Second

	// maxSnapshotBytes bounds the snapshots' memory. Above half of it, those that have not been used for
	// keepUnused are dropped.
	maxSnapshotBytes = 64 << 20
	keepUnused       = 10 * time.Second
)

// slots is a counter's usage at one moment.
type slots struct {
	free  int64  // It is negative in debt.
	queue []slot // There is at least one, and the oldest is first.
}

type slot struct {
	expiry time.Duration // This is measured from that moment.
	total  int64         // These are the units in this slot and in all before it.
}

// wait returns how long after that moment there is room for cost.
func (s *slots) wait(cost int64) time.Duration {
	if s == nil || s.free >= cost {
		return 0
	}
	return s.queue[sort.Search(len(s.queue)-1, func(i int) bool { return s.free+s.queue[i].total >= cost })].expiry
}

// freeAfter returns the units that are free once age has passed.
func (s *slots) freeAfter(age time.Duration) int64 {
	expired := sort.Search(len(s.queue), func(i int) bool { return s.queue[i].expiry > age })
	if expired == 0 {
		return s.free
	}
	return s.free + s.queue[expired-1].total
}

func (s *slots) resetAfter() time.Duration { return s.queue[len(s.queue)-1].expiry }

// A snapshot is a counter's slots as Redis last reported them.
//
// Since then, other calls can only have added to that usage, unless there has been a refund, a grant or a
// reset. So a call that does not fit the snapshot would not fit in Redis either, and this node can refuse it
// without asking. A snapshot leaves out leases, so it never refuses a call because of them.
//
// Redis took the snapshot at some time between sentAt and repliedAt. Whether to refuse a call is worked out
// from sentAt, so that no call is refused after its room has come free. The wait that the call is told is
// worked out from repliedAt, so that it is never too short.
type snapshot struct {
	*slots
	quota             *quotaState // It is nil for a window.
	limit             int64
	window            time.Duration
	sentAt, repliedAt time.Duration
	// refreshAt is when the next call that would be refused is sent to Redis instead.
	refreshAt atomic.Int64
}

func (s *snapshot) bytes() int64 {
	if s == nil {
		return 0
	}
	size := 168 + 16*int64(cap(s.queue))
	if s.quota != nil {
		size += 240
	}
	return size
}

// describes reports whether s still applies to c: the limit and the window are the same, and any period has not
// ended.
func (s *snapshot) describes(c *store.Counter, date func() time.Time) bool {
	return s.limit == c.Limit && s.window == c.Window && (c.Kind != store.Periodic || s.quota.span.Contains(date()))
}

func refreshInterval(window time.Duration) time.Duration { return min(holdFor(window), trustFor/2) }

// needsRedis reports whether a call that s would refuse should ask Redis first.
// One call refreshes the snapshot while the others go on being refused.
func (s *snapshot) needsRedis(now time.Duration) bool {
	due := s.refreshAt.Load()
	refreshes := int64(now) >= due && s.refreshAt.CompareAndSwap(due, int64(now+refreshInterval(s.window)))
	return refreshes || now-s.sentAt >= trustFor
}

// refusals holds the snapshots of the counters that recently ran out of room, or that Estimate was asked about.
type refusals struct {
	byCounter *xsync.Map[uint64, *snapshot]
	wallClock func() time.Time
	bytes     atomic.Int64
	groups    [1024]groupState // Several groups may share an entry.
	sweeping  chore
}

type groupState struct {
	// version counts refunds, grants and resets. If it changes while a request is in flight, the reply may be from
	// before the change, so no snapshot is made from it.
	version atomic.Uint32
	lookups atomic.Int64 // This counts toward maxLookups.
}

func (rs *refusals) group(id requestID) *groupState {
	return &rs.groups[id.group%uint64(len(rs.groups))]
}

func (rs *refusals) isEmpty() bool { return rs.bytes.Load() == 0 }

// answer fills in a call's results from the snapshots, and reports whether the call needs nothing more from
// Redis. Snapshots can refuse a take, but never admit one. In a refusal, a counter that has no snapshot is
// reported as unused. If a snapshot is due for a refresh, the call is left to Redis, unless Redis is away.
func (rs *refusals) answer(now time.Duration, away bool, call *call) (answered bool) {
	if call.op != opTake && call.op != opSnapshot {
		return false
	}
	if rs.isEmpty() {
		return false
	}
	complete := true
	for i := range call.counters {
		c := &call.counters[i]
		s, ok := rs.byCounter.Load(hashCounter(call.id.group, c))
		// While Redis is away, this node cannot hear of the reserves that others gave back.
		if !ok || !s.describes(c, rs.wallClock) || away && c.Reserve && now-s.sentAt >= trustFor {
			if call.op == opSnapshot {
				return false
			}
			call.results[i] = store.Result{Allowed: true, Remaining: c.Limit}
			complete = complete && c.Shadow
			continue
		}
		call.results[i] = s.result(now, c)
		if s.quota != nil {
			s.quota.amend(&call.results[i], s.free, rs.wallClock())
		}
		if call.op == opTake && (c.Shadow || s.wait(c.Cost) <= now-s.sentAt) {
			continue
		}
		if !away && s.needsRedis(now) {
			return false
		}
		answered = true
	}
	return answered && (complete || away || rs.group(call.id).lookups.Add(1) > maxLookups)
}

func (s *snapshot) result(now time.Duration, c *store.Counter) store.Result {
	age := max(now-s.repliedAt, 0)
	r := store.Result{
		Remaining:  max(s.freeAfter(age), 0),
		RetryAfter: max(s.wait(c.Cost)-age, 0),
		ResetAfter: max(s.resetAfter()-age, 0),
	}
	r.Allowed = r.RetryAfter == 0
	return r
}

// update replaces the snapshots of a request's counters with those in its reply.
// Where the reply has none there was room, and the old snapshot is out of date.
func (rs *refusals) update(key *requestKey, r *reply) {
	for i, count := range r.counts {
		c := &key.counters[i]
		var fresh *snapshot
		if count.slots != nil {
			fresh = &snapshot{slots: count.slots, quota: count.quota, limit: c.Limit, window: c.Window, sentAt: r.sentAt, repliedAt: r.repliedAt}
			fresh.refreshAt.Store(int64(r.sentAt + refreshInterval(c.Window)))
		}
		rs.replace(key.hashes[i], fresh, r.sentAt)
	}
}

// forget drops the snapshots of counters whose usage may have gone down.
func (rs *refusals) forget(key *requestKey) {
	rs.group(key.id).version.Add(1)
	for _, hash := range key.hashes {
		rs.replace(hash, nil, math.MaxInt64)
	}
}

// replace stores fresh, or deletes the snapshot if fresh is nil. It does nothing if the present snapshot was
// requested after sentAt.
func (rs *refusals) replace(hash uint64, fresh *snapshot, sentAt time.Duration) {
	if fresh == nil && rs.isEmpty() {
		return
	}
	rs.byCounter.Compute(hash, func(old *snapshot, found bool) (*snapshot, xsync.ComputeOp) {
		if found && old.sentAt > sentAt || !found && rs.bytes.Load() >= maxSnapshotBytes {
			return old, xsync.CancelOp
		}
		rs.bytes.Add(fresh.bytes() - old.bytes())
		if fresh == nil {
			return nil, xsync.DeleteOp
		}
		return fresh, xsync.UpdateOp
	})
	if fresh != nil {
		rs.sweeping.wake()
	}
}

// sweepSnapshots drops old snapshots, and reports whether any are left.
func (s *Store) sweepSnapshots() bool {
	s.refusals.sweep(s.now())
	return !s.refusals.isEmpty()
}

// sweep drops the snapshots that can refuse nothing any more.
func (rs *refusals) sweep(now time.Duration) {
	for i := range rs.groups {
		rs.groups[i].lookups.Store(0)
	}
	crowded := rs.bytes.Load() > maxSnapshotBytes/2
	for hash, s := range rs.byCounter.AllRelaxed() {
		if now-s.sentAt >= s.resetAfter() || crowded && now-time.Duration(s.refreshAt.Load()) >= keepUnused {
			rs.replace(hash, nil, s.sentAt)
		}
	}
}
