package redisstore

import (
	"context"
	"slices"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// maxCalls, maxRefunds and maxLeases bound the rows in one job, and so the time of one script.
	maxCalls   = 512
	maxRefunds = 128
	maxLeases  = 64
	// maxGroupWork bounds the work that one group has in flight, and so the time
	// that Redis can be busy with it when another group's call arrives.
	maxGroupWork = 128
)

// A job is a request, and the callers who wait for it. Its shard's mutex guards
// it. Once done is closed, results and err are final.
type job struct {
	request
	group *groupQueue

	calls    int // This many calls have joined. Each has a row of costs.
	left     int // This many of their callers have stopped waiting.
	leased   int // This many leases are taken or updated.
	sent     bool
	work     int // It is set when the job is sent.
	finished bool
	done     chan struct{}

	results []store.Result // There is a row for each row of costs.
	err     error

	// These belong to the flusher.
	generation, version uint32
	renews              *advanceHolder
}

func newJob(r request) *job {
	j := &job{request: r, done: make(chan struct{})}
	for _, updates := range r.updates {
		j.leased += len(updates)
	}
	return j
}

// wait returns the job's error, or ctx's if that ends first.
func (j *job) wait(ctx context.Context) error {
	select {
	case <-j.done:
		return j.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// workLocked estimates the longest that Redis takes over j, in units of jobTime.
func (j *job) workLocked() int {
	if j.op != opRefund {
		return 1 + len(j.costs)/32 + j.leased
	}
	// A refund may pass over all of a counter's slots.
	work := 2 + len(j.refunds)/4
	for _, c := range j.key.counters {
		if c.Algorithm == store.Exact {
			work += int(c.Limit / 32)
		}
	}
	return work
}

// addLocked adds a call, and returns its row.
func (j *job) addLocked(c *call) (row int) {
	if c.op == opRenew {
		j.updates = [][]leaseUpdate{append(j.updatesTo(0), c.update)}
		j.leased++
	}
	j.costs = slices.Grow(j.costs, len(c.counters))
	for i := range c.counters {
		switch c.op {
		case opRenew:
		case opRefund:
			j.refunds = append(j.refunds, refund{units: c.counters[i].Cost, receipt: c.receipts[i]})
		default:
			j.costs = append(j.costs, c.counters[i].Cost)
			if j.key.hasQuota {
				j.leases = append(j.leases, c.leaseOf(i))
			}
			if c.leaseOf(i) != 0 {
				j.leased++
			}
		}
	}
	j.calls++
	return j.calls - 1
}

// leaveLocked records that a caller has stopped waiting. A take that is yet to
// be sent then costs nothing. Any other operation is carried out all the same.
func (j *job) leaveLocked(row int) {
	j.left++
	if j.op == opTake && !j.sent {
		width := len(j.key.counters)
		clear(j.costs[row*width:][:width])
	}
}

func (j *job) abandonedLocked() bool { return j.op == opTake && j.left == j.calls }

func (j *job) finishLocked(results []store.Result, err error) {
	if j.finished {
		return
	}
	j.finished, j.results, j.err = true, results, err
	close(j.done)
}

// A queue holds the jobs that wait to be sent to one server. Groups take turns,
// so that one group's backlog does not delay another's. Its shard's mutex guards it.
//
// It needs no bound of its own: a job stands for callers who are blocked, and is
// dropped once they have all left.
type queue struct {
	groups   map[uint64]*groupQueue // These have jobs waiting or in flight.
	turns    []*groupQueue          // These have a job that may be sent.
	inFlight int                    // This is the work of all groups.
	limit    int                    // No job is sent while this much work is in flight.
	joinable map[uint64]*job        // These jobs can take more calls. The key is their joinKey.
}

type groupQueue struct {
	hash     uint64
	waiting  []*job
	inFlight int
	hasTurn  bool
}

func newQueue(limit int) queue {
	return queue{limit: limit, groups: map[uint64]*groupQueue{}, joinable: map[uint64]*job{}}
}

// joinKey is equal for calls that may share a job. id.key is a random hash, so a sum will do.
func joinKey(id requestID, op op) uint64 { return id.key + uint64(op) }

// find returns a waiting job that a call can join, or nil.
func (q *queue) find(op op, id requestID) *job {
	j := q.joinable[joinKey(id, op)]
	if j == nil || j.calls >= maxCalls || j.leased >= maxLeases || op == opRefund && j.calls >= maxRefunds {
		return nil
	}
	return j
}

func (q *queue) push(j *job) {
	hash := j.key.id.group
	j.group = q.groups[hash]
	if j.group == nil {
		j.group = &groupQueue{hash: hash}
		q.groups[hash] = j.group
	}
	j.group.waiting = append(j.group.waiting, j)
	q.joinable[joinKey(j.key.id, j.op)] = j
	q.review(j.group)
}

// ready reports whether a job may be sent.
func (q *queue) ready() bool { return len(q.turns) > 0 && q.inFlight < q.limit }

// pop returns jobs, one from each group in turn, until their work adds up to the given amount. Call done for
// each.
func (q *queue) pop(work int) []*job {
	jobs := make([]*job, 0, min(work, len(q.turns)))
	for q.ready() && work > 0 {
		g := q.turns[0]
		j := g.waiting[0]
		q.turns[0], g.waiting[0] = nil, nil
		q.turns, g.waiting, g.hasTurn = q.turns[1:], g.waiting[1:], false
		if id := joinKey(j.key.id, j.op); q.joinable[id] == j {
			delete(q.joinable, id)
		}
		if !j.abandonedLocked() {
			j.sent, j.work = true, j.workLocked()
			g.inFlight += j.work
			q.inFlight += j.work
			work -= j.work
			jobs = append(jobs, j)
		}
		q.review(g)
	}
	return jobs
}

// done records that a job is no longer in flight.
func (q *queue) done(j *job) {
	j.group.inFlight -= j.work
	q.inFlight -= j.work
	q.review(j.group)
}

// review gives g a turn if it can use one, and forgets it if it is idle.
func (q *queue) review(g *groupQueue) {
	switch {
	case len(g.waiting) == 0 && g.inFlight == 0:
		delete(q.groups, g.hash)
	case len(g.waiting) > 0 && g.inFlight < maxGroupWork && !g.hasTurn:
		q.turns, g.hasTurn = append(q.turns, g), true
	}
}

// fail ends every waiting job.
func (q *queue) fail(err error) {
	for _, g := range q.groups {
		for _, j := range g.waiting {
			j.finishLocked(nil, err)
		}
		g.waiting, g.hasTurn = nil, false
		q.review(g)
	}
	q.turns = nil
	clear(q.joinable)
}
