package redisstore

import (
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/store"
)

// maxArrears bounds the counters in arrears, at about a kilobyte each. Those that callers
// can choose get no further than half, so that one tenant cannot crowd out the others.
const maxArrears = 100_000

// arrears is a tally of the changes to periods that Redis has yet to hear of. It takes only
// those that Redis is known not to have made. One whose fate is unknown is lost, and not counted twice.
type arrears struct {
	mu   sync.Mutex
	owed map[arrearID]*request
	lost atomic.Int64 // This counts units of use.
}

type arrearID struct {
	counter           uint64
	generation, start int64
}

// add tallies a change to one of key's counters, in the period of its receipt.
func (a *arrears) add(key *requestKey, i int, change refund) {
	c := &key.counters[i]
	start, _ := c.Calendar.Bounds(c.Period, time.UnixMicro(change.receipt.Stamp))
	id := arrearID{key.hashes[i], change.receipt.Generation, start.UnixMicro()}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch r := a.owed[id]; {
	case r != nil:
		r.refunds[0].used += change.used
		r.refunds[0].reserved += change.reserved
	case len(a.owed) < maxArrears/2, len(a.owed) < maxArrears && !c.Untrusted:
		a.owed[id] = &request{op: opRefund, key: key.only(i), refunds: []refund{change}}
	default:
		a.lose(change)
	}
}

func (a *arrears) lose(change refund) { a.lost.Add(max(change.used, 0)) }

// take removes and returns the requests that ready accepts.
func (a *arrears) take(ready func(*request) bool) (requests []*request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for id, r := range a.owed {
		if ready(r) {
			requests = append(requests, r)
			delete(a.owed, id)
		}
	}
	return requests
}

// noteFailure tallies or loses the changes to periods in a request that has failed.
func (s *Store) noteFailure(r *request, notRun bool) {
	changes := r.refunds
	if r.op == opOverdraw {
		for _, cost := range r.costs {
			changes = append(changes, s.useNow(cost))
		}
	}
	for i, change := range changes {
		switch i %= len(r.key.counters); {
		case r.key.counters[i].Period == 0 || change.receipt == store.Receipt{}:
		case notRun:
			s.arrears.add(r.key, i, change)
		default:
			s.arrears.lose(change)
		}
	}
}

func (s *Store) useNow(units int64) refund {
	return refund{used: units, receipt: store.Receipt{Stamp: s.wallClock().UnixMicro()}}
}

// noteServed tallies or loses a call that goes ahead although Redis has not decided it. Its
// reserves are no use, so they are left out. The receipts that it gets are this node's own.
func (s *Store) noteServed(c *call) {
	key := newRequestKey(s.prefix, c.id, c.group, c.counters)
	for i, counter := range c.counters {
		switch use := s.useNow(counter.Cost); {
		case counter.Period == 0 || counter.Reserve:
		case c.notRun:
			s.arrears.add(key, i, use)
			if s.fallback == nil {
				c.results[i].Receipt = store.Receipt{Generation: -1, Stamp: use.receipt.Stamp}
			}
		default:
			s.arrears.lose(use)
		}
	}
}

// noteOwnRefund tallies a refund of what this node had counted by itself.
func (s *Store) noteOwnRefund(c *call) {
	key := newRequestKey(s.prefix, c.id, c.group, c.counters)
	for i, receipt := range c.receipts {
		if counter := &c.counters[i]; counter.Period != 0 && receipt.Generation < 0 {
			s.arrears.add(key, i, refund{used: newRefund(counter, receipt).used, receipt: store.Receipt{Stamp: receipt.Stamp}})
		}
	}
}

// noteLateReply takes back what a take that had timed out turns out to have charged to periods, and
// nobody has a receipt for: the reserves, which would take up room until the end, and all of a call whose caller left.
func (s *Store) noteLateReply(j *job, results []store.Result) {
	width := len(j.key.counters)
	for at, r := range results {
		c := j.key.counters[at%width]
		c.Cost = j.costs[at]
		if c.Period != 0 && r.Receipt != (store.Receipt{}) && (c.Reserve || j.gone[at/width]) {
			s.arrears.add(j.key, at%width, newRefund(&c, r.Receipt))
		}
	}
}

// payArrears sends what is owed to the servers that are up. What fails again comes back through noteFailure.
func (s *Store) payArrears() {
	shardOf := func(r *request) *shard { return s.shardForKey(r.key.redisKeys[0]) }
	for _, r := range s.arrears.take(func(r *request) bool { return shardOf(r).fault() == nil }) {
		shardOf(r).submit(*r)
	}
}

// didNotRun reports whether a command that failed with err is sure to have changed nothing.
func didNotRun(err error) bool {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return failed.Op == "dial"
	}
	reply, isReply := errors.AsType[redis.Error](err)
	refusals := []string{"LOADING", "READONLY", "OOM", "MISCONF", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN", "MOVED", "ASK", "TRYAGAIN", "BUSY", "NOAUTH", "NOPERM"}
	return isReply && slices.ContainsFunc(refusals, func(prefix string) bool { return redis.HasErrorPrefix(reply, prefix) })
}
