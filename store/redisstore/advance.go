package redisstore

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// maxHolders bounds memory. Past it, further kinds of call get no advance.
	maxHolders = 100_000
	// A node may hold a hundredth of each limit in advance. allowance is that hundredth, as a fixed-point number.
	// A group's different kinds of call can have counters in common, so their advances divide it among them.
	allowance = 1 << 30
	// returnAdvancesEvery is how often lapsed advances are given back.
	returnAdvancesEvery = 100 * time.Millisecond
)

// An advance is a number of calls that Redis has charged before they arrive.
//
// Redis gives the charge the timestamp of the last moment at which it may be spent. Each call in it is either
// spent by then, or given back at most once. So Redis never counts less than the fleet has admitted.
//
// An advance's lifetime is measured from when its request was sent, since Redis may have answered at once.
type advance struct {
	reply
	left atomic.Int64 // It goes below zero once the advance has run out.

	calls      int64 // The request that fetched it also decided this many real calls.
	generation uint32
	until      time.Duration
}

func (a *advance) holds(now time.Duration, generation uint32) bool {
	return a != nil && now < a.until && a.generation == generation
}

// An advanceHolder has the latest advance for calls with one requestKey and the same costs.
type advanceHolder struct {
	key     *requestKey
	costs   []int64
	advance atomic.Pointer[advance]

	// busy is a lock that guards the fields below. It is held while the advance is replaced, and is never released
	// once the holder has been dropped.
	busy  atomic.Bool
	share int64 // This is its part of the group's allowance.
	calls int64 // The request that is renewing the advance also decides this many real calls.
}

// advances holds a node's advances.
type advances struct {
	holders   *xsync.Map[uint64, *advanceHolder]
	shares    *xsync.Map[uint64, int64] // This is how much of each group's allowance is held.
	returning chore
}

// spend admits a call from its advance, if there is one.
func (as *advances) spend(c *call, generation uint32, now time.Duration) bool {
	hash := c.id.key
	for i := range c.counters {
		hash = mix(hash, uint64(c.counters[i].Cost))
	}
	h, ok := as.holders.Load(hash)
	if !ok {
		return false
	}
	a := h.advance.Load()
	if !a.holds(now, generation) {
		return false
	}
	left := a.left.Add(-1)
	if left < 0 {
		return false
	}
	age := max(now-a.repliedAt, 0)
	for i, count := range a.counts {
		r := store.Result{Allowed: count.free >= h.costs[i], ResetAfter: max(count.resetAfter-age, 0)}
		if r.Allowed {
			r.Remaining, r.Receipt = count.free-(a.extra-left)*h.costs[i], count.receipt
		} else {
			// This is a shadow counter, which had no room and was not charged.
			r.Remaining, r.RetryAfter = max(count.free, 0), max(count.slots.wait(h.costs[i])-age, time.Microsecond)
		}
		c.results[i] = r
	}
	return true
}

// maxAdvance returns how many further calls fit in a hundredth of every limit.
// A call whose caller has left has no costs, and gets no advance. Nor does a quota.
func maxAdvance(counters []store.Counter, costs []int64) int64 {
	most := int64(math.MaxInt32 / 2)
	for i, c := range counters {
		if c.Algorithm == store.Exact || isQuota(c) || costs[i] == 0 {
			return 0
		}
		most = min(most, c.Limit/100/costs[i]-1)
	}
	return most
}

// renew adds two things to r: a refund of what is left of the advance for calls like r's last, and a request
// for the next advance. It returns the holder in which to install the reply. It returns nil if such calls get
// no advance, if another request is renewing it, or if the present one can still be spent.
func (as *advances) renew(r *request, generation uint32, now time.Duration) *advanceHolder {
	width := len(r.key.counters)
	costs := r.costs[len(r.costs)-width:]
	most := maxAdvance(r.key.counters, costs)
	if most < 1 {
		return nil
	}
	h := as.holder(r.key, costs)
	if h == nil || h.busy.Swap(true) {
		return nil
	}
	last := h.advance.Load()
	if last.holds(now, generation) && last.left.Load() > 0 {
		h.busy.Store(false)
		return nil
	}
	h.calls = 0
	for row := range slices.Chunk(r.costs, width) {
		if slices.Equal(row, costs) {
			h.calls++
		}
	}
	if last == nil {
		return h // The first request takes nothing in advance, since the rate of calls is not known yet.
	}
	var unused int64
	r.refunds, unused = last.end(costs)

	// Ask for twice what the last rate would use, but grow by steps, so that two
	// calls in a row do not take a whole hundredth.
	used := float64(last.calls + last.extra - unused)
	wanted := min(most, int64(used*min(2*float64(r.key.hold)/float64(now-last.sentAt+1), 16)))
	r.extra = as.reshare(h, (wanted*allowance+most-1)/most) * most / allowance
	return h
}

// holder finds or makes a holder. It returns nil if there is no room for one.
func (as *advances) holder(key *requestKey, costs []int64) *advanceHolder {
	hash := key.id.key
	for _, cost := range costs {
		hash = mix(hash, uint64(cost))
	}
	h, _ := as.holders.LoadOrCompute(hash, func() (*advanceHolder, bool) {
		return &advanceHolder{key: key, costs: slices.Clone(costs)}, as.holders.Size() >= maxHolders
	})
	as.returning.wake()
	return h
}

// reshare gives up h's share of the allowance, and takes as much of wanted as is free. It returns the new
// share.
func (as *advances) reshare(h *advanceHolder, wanted int64) int64 {
	as.shares.Compute(h.key.id.group, func(held int64, _ bool) (int64, xsync.ComputeOp) {
		others := held - h.share
		h.share = min(wanted, allowance-others)
		if others+h.share == 0 {
			return 0, xsync.DeleteOp
		}
		return others + h.share, xsync.UpdateOp
	})
	return h.share
}

// install makes the advance in r the current one. The counts in r must already include the request's own calls.
// An empty advance is installed too, since renew measures the rate of calls from it.
func (h *advanceHolder) install(r *reply, generation uint32) {
	a := &advance{reply: *r, calls: h.calls, generation: generation, until: r.sentAt + h.key.hold}
	for i, c := range r.counts {
		// A fixed window's units all go when it ends.
		if h.key.counters[i].Algorithm == store.Fixed {
			a.until = min(a.until, r.sentAt+c.resetAfter)
		}
	}
	a.left.Store(r.extra)
	h.advance.Store(a)
	h.busy.Store(false)
}

// end stops all spending from the advance, and returns the refunds for the calls
// that it had left.
func (a *advance) end(costs []int64) (refunds []refund, unused int64) {
	unused = a.left.Swap(0)
	if unused <= 0 {
		return nil, 0
	}
	refunds = make([]refund, len(a.counts))
	for i, c := range a.counts {
		if c.free >= costs[i] {
			refunds[i] = refund{units: unused * costs[i], receipt: c.receipt}
		}
	}
	return refunds, unused
}

// returnAdvances gives back the advances that have lapsed, and reports whether any are left.
func (s *Store) returnAdvances() bool {
	for _, r := range s.advances.drop(s.now()) {
		s.shardForKey(r.key.redisKeys[0]).submit(*r)
	}
	return s.advances.holders.Size() > 0
}

// drop removes the holders whose advances have lapsed by now, and returns the
// requests that give back what they had left. A holder with steady calls renews
// its own advance first, in the same request as a call.
func (as *advances) drop(now time.Duration) (requests []*request) {
	for hash, h := range as.holders.AllRelaxed() {
		if a := h.advance.Load(); a == nil || now < a.until+h.key.hold/2 || h.busy.Swap(true) {
			continue
		}
		as.holders.Delete(hash)
		as.reshare(h, 0)
		if refunds, unused := h.advance.Load().end(h.costs); unused > 0 {
			requests = append(requests, &request{op: opRefund, key: h.key, refunds: refunds})
		}
	}
	return requests
}
