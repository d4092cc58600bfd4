package redisstore

import (
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

// results returns a row for each of the request's calls, or none after a fault.
// The script reports only where each counter began, so this repeats its decisions.
func (r *reply) results(req *request) []store.Result {
	width := len(r.counts)
	if width == 0 {
		return nil
	}
	results := make([]store.Result, len(req.costs))
	for at := 0; at < len(results); at += width {
		if req.costs[at] > 0 {
			r.next(req, at, results[at:][:width])
		}
	}
	return results
}

// next fills in the results of the call whose costs start at the given index,
// and takes what the script charged for it off the counts.
func (r *reply) next(req *request, at int, results []store.Result) {
	admitted := req.op == opTake
	for i := range r.counts {
		c := &r.counts[i]
		results[i].Allowed = c.free >= req.costs[at+i] || c.isRepeat(req.leaseAt(at+i))
		admitted = admitted && (results[i].Allowed || req.key.counters[i].Shadow)
	}
	for i := range r.counts {
		c, result := &r.counts[i], &results[i]
		cost, lease := req.costs[at+i], req.leaseAt(at+i)
		charged := admitted && result.Allowed && !c.isRepeat(lease)
		wanted := cost
		switch {
		case req.op == opOverdraw && req.key.counters[i].Kind == store.InFlight:
			// Only leases count here.
			result.Allowed = c.free >= 0
		case req.op == opOverdraw:
			c.free -= cost
			wanted = 1
		case charged && lease != 0:
			c.free -= cost
			c.held += cost
		case charged:
			c.free -= cost
			result.Receipt = c.receipt
		}
		if lease != 0 && len(c.repeats) > 0 {
			c.repeats = c.repeats[1:]
		}

		result.Remaining, result.Overdraft = max(c.free, 0), max(-c.free, 0)
		result.ResetAfter = c.resetAfter
		if !result.Allowed {
			result.RetryAfter = max(c.wait(wanted), time.Microsecond)
		}
		if c.quota != nil {
			c.quota.describe(result, req.op)
		}
	}
}

// isRepeat reports whether the next call's lease, if it has one, had been taken before.
func (c *count) isRepeat(lease uint64) bool {
	return lease != 0 && len(c.repeats) > 0 && c.repeats[0] == 1
}

// wait returns how long it is until there is room for a cost that does not fit.
func (c *count) wait(cost int64) time.Duration {
	switch {
	case c.quota == nil:
		return c.slots.wait(cost)
	case c.quota.span == nil:
		return store.LeaseWait
	case c.free+c.held >= cost:
		return min(store.LeaseWait, c.resetAfter)
	default:
		return c.resetAfter
	}
}
