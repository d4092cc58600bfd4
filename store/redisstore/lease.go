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
	// maxHolders bounds memory. Past it, further kinds of call get no lease.
	maxHolders = 100_000
	// allowance stands for the hundredth of each limit that a node may hold. A
	// group's calls can have counters in common, so their leases divide it.
	allowance = 1 << 30
)

// A lease is calls that Redis has charged in advance.
//
// A leased call is spent no later than the stamp that Redis counts it from, or is
// given back unspent, at most once. So Redis never counts less than the fleet has
// admitted. A lease's time is measured from when its request was sent, since
// Redis may have answered at once.
type lease struct {
	reply
	left atomic.Int64 // It goes below zero once the lease has run out.

	calls      int64 // The request itself was for so many.
	generation uint32
	until      time.Duration
}

func (l *lease) holds(now time.Duration, generation uint32) bool {
	return l != nil && now < l.until && l.generation == generation
}

// A leaseHolder has the latest lease for calls with one requestKey and the same costs.
type leaseHolder struct {
	key   *requestKey
	costs []int64
	lease atomic.Pointer[lease]

	// busy is set to change the lease, and for good once the holder is dropped. It
	// guards the fields below.
	busy  atomic.Bool
	share int64 // This is its part of the group's allowance.
	calls int64 // The request that renews the lease is for so many.
}

// leases holds a node's leases.
type leases struct {
	holders *xsync.Map[uint64, *leaseHolder]
	shares  *xsync.Map[uint64, int64] // This is how much of each group's allowance is held.
}

// spend admits a call from its lease, if there is one.
func (ls *leases) spend(c *call, generation uint32, now time.Duration) bool {
	hash := c.id.key
	for i := range c.counters {
		hash = mix(hash, uint64(c.counters[i].Cost))
	}
	h, ok := ls.holders.Load(hash)
	if !ok {
		return false
	}
	l := h.lease.Load()
	if !l.holds(now, generation) {
		return false
	}
	left := l.left.Add(-1)
	if left < 0 {
		return false
	}
	age := max(now-l.repliedAt, 0)
	for i, count := range l.counts {
		r := store.Result{Allowed: count.free >= h.costs[i], ResetAfter: max(count.resetAfter-age, 0)}
		if r.Allowed {
			r.Remaining, r.Receipt = count.free-(l.extra-left)*h.costs[i], count.receipt
		} else {
			// This is a shadow counter, which had no room and was not charged.
			r.Remaining, r.RetryAfter = max(count.free, 0), max(count.slots.wait(h.costs[i])-age, time.Microsecond)
		}
		c.results[i] = r
	}
	return true
}

// maxLease returns how many further calls fit in a hundredth of every limit.
// A call whose caller has left has no costs, and gets no lease. Nor does a period, which counts only what is served,
// nor a reserve with no limit, which is how a place under a fleet's cap is renewed.
func maxLease(counters []store.Counter, costs []int64) int64 {
	most := int64(math.MaxInt32 / 2)
	for i, c := range counters {
		if c.Algorithm == store.Exact || c.Period != 0 || c.Reserve && c.Limit == store.MaxLimit || costs[i] == 0 {
			return 0
		}
		most = min(most, c.Limit/100/costs[i]-1)
	}
	return most
}

// renew has r give back the lease for calls like its last, and ask for the next.
// It returns the holder to install the reply in, or nil if there is to be no
// lease, or another request is renewing it or just has.
func (ls *leases) renew(r *request, generation uint32, now time.Duration) *leaseHolder {
	width := len(r.key.counters)
	costs := r.costs[len(r.costs)-width:]
	most := maxLease(r.key.counters, costs)
	if most < 1 {
		return nil
	}
	h := ls.holder(r.key, costs)
	if h == nil || h.busy.Swap(true) {
		return nil
	}
	last := h.lease.Load()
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
		return h // The first call reserves nothing.
	}
	var unused int64
	r.refunds, unused = last.end(costs)

	// Ask for twice what the last rate would use, but grow by steps, so that two
	// calls in a row do not take a whole hundredth.
	used := float64(last.calls + last.extra - unused)
	wanted := min(most, int64(used*min(2*float64(r.key.hold)/float64(now-last.sentAt+1), 16)))
	r.extra = ls.reshare(h, (wanted*allowance+most-1)/most) * most / allowance
	return h
}

// holder finds or makes a holder. It returns nil if there is no room for one.
func (ls *leases) holder(key *requestKey, costs []int64) *leaseHolder {
	hash := key.id.key
	for _, cost := range costs {
		hash = mix(hash, uint64(cost))
	}
	h, _ := ls.holders.LoadOrCompute(hash, func() (*leaseHolder, bool) {
		return &leaseHolder{key: key, costs: slices.Clone(costs)}, ls.holders.Size() >= maxHolders
	})
	return h
}

// reshare trades h's share of the allowance for as much of wanted as is free.
func (ls *leases) reshare(h *leaseHolder, wanted int64) int64 {
	ls.shares.Compute(h.key.id.group, func(held int64, _ bool) (int64, xsync.ComputeOp) {
		others := held - h.share
		h.share = min(wanted, allowance-others)
		if others+h.share == 0 {
			return 0, xsync.DeleteOp
		}
		return others + h.share, xsync.UpdateOp
	})
	return h.share
}

// install takes up the lease in r, whose counts are as the request's own calls
// left them. Even an empty lease is a record of the rate of calls.
func (h *leaseHolder) install(r *reply, generation uint32) {
	l := &lease{reply: *r, calls: h.calls, generation: generation, until: r.sentAt + h.key.hold}
	for i, c := range r.counts {
		// A fixed window's units all go when it ends.
		if h.key.counters[i].Algorithm == store.Fixed {
			l.until = min(l.until, r.sentAt+c.resetAfter)
		}
	}
	l.left.Store(r.extra)
	h.lease.Store(l)
	h.busy.Store(false)
}

// end stops all spending from the lease, and returns the refunds for the calls
// that it had left.
func (l *lease) end(costs []int64) (refunds []refund, unused int64) {
	unused = l.left.Swap(0)
	if unused <= 0 {
		return nil, 0
	}
	refunds = make([]refund, len(l.counts))
	for i, c := range l.counts {
		if c.free >= costs[i] {
			refunds[i] = refund{used: -unused * costs[i], receipt: c.receipt}
		}
	}
	return refunds, unused
}

// drop removes the holders whose leases have lapsed by now, and returns the
// requests that give back what they had left. A holder with steady calls renews
// its own lease first, in the same request as a call.
func (ls *leases) drop(now time.Duration) (requests []*request) {
	for hash, h := range ls.holders.AllRelaxed() {
		if l := h.lease.Load(); l == nil || now < l.until+h.key.hold/2 || h.busy.Swap(true) {
			continue
		}
		ls.holders.Delete(hash)
		ls.reshare(h, 0)
		if refunds, unused := h.lease.Load().end(h.costs); unused > 0 {
			requests = append(requests, &request{op: opRefund, key: h.key, refunds: refunds})
		}
	}
	return requests
}
