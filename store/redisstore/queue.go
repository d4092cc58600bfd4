package redisstore

import (
	"slices"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// maxCalls bounds the calls in one job, and so the time of one script.
	maxCalls = 512
	// maxGroupJobs bounds the jobs that one group has in flight, and so the time
	// that Redis can be busy with them when another group's call arrives.
	maxGroupJobs = 128
)

// A job is a request, and the callers who wait for it. Its shard's mutex guards
// it. Once done is closed, results and err are final.
type job struct {
	request
	group *groupQueue

	// gone has an entry for each row of costs, which is set if the caller has left.
	gone     []bool
	sent     bool
	finished bool
	done     chan struct{}

	results []store.Result // There is a row for each row of costs.
	err     error

	// These belong to the flusher.
	generation uint32
	renews     *leaseHolder
}

func newJob(r request) *job { return &job{request: r, done: make(chan struct{})} }

// addLocked adds a call, and returns its row. A refund has receipts, and other calls have none.
func (j *job) addLocked(counters []store.Counter, receipts []store.Receipt) (row int) {
	for i := range counters {
		if receipts != nil {
			j.refunds = append(j.refunds, refund{counters[i].Cost, receipts[i]})
		} else {
			j.costs = append(j.costs, counters[i].Cost)
		}
	}
	j.gone = append(j.gone, false)
	return len(j.gone) - 1
}

// leaveLocked records that a caller has stopped waiting. A take that is yet to
// be sent then costs nothing, and one that has been sent is refunded when its
// reply comes. Any other operation is carried out all the same.
func (j *job) leaveLocked(row int) {
	if j.op != opTake {
		return
	}
	j.gone[row] = true
	if !j.sent {
		width := len(j.key.counters)
		clear(j.costs[row*width:][:width])
	}
}

func (j *job) abandonedLocked() bool { return j.op == opTake && !slices.Contains(j.gone, false) }

func (j *job) finishLocked(results []store.Result, err error) {
	if !j.finished {
		j.finished, j.results, j.err = true, results, err
		close(j.done)
	}
}

// A queue holds the jobs that wait to be sent to one server. Groups take turns,
// so that one group's backlog does not delay another's. Its shard's mutex guards it.
//
// It needs no bound of its own: a job stands for callers who are blocked, and is
// dropped once they have all left.
type queue struct {
	groups   map[uint64]*groupQueue // These have jobs waiting or in flight.
	turns    []*groupQueue          // These have a job that may be sent.
	inFlight int                    // This counts the jobs of all groups.
	joinable map[uint64]*job        // These are by the hash of their key and op.
}

type groupQueue struct {
	hash     uint64
	waiting  []*job
	inFlight int
	hasTurn  bool
}

func newQueue() queue {
	return queue{groups: map[uint64]*groupQueue{}, joinable: map[uint64]*job{}}
}

// find returns a waiting job that a call can join, or nil.
func (q *queue) find(op op, id requestID) *job {
	j := q.joinable[mix(id.key, uint64(op))]
	if j == nil || len(j.gone) >= maxCalls {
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
	q.joinable[mix(j.key.id.key, uint64(j.op))] = j
	q.review(j.group)
}

// pop returns up to n jobs, one from each group in turn. Call done for each.
func (q *queue) pop(n int) (jobs []*job) {
	for len(q.turns) > 0 && len(jobs) < n {
		g := q.turns[0]
		j := g.waiting[0]
		q.turns[0], g.waiting[0] = nil, nil
		q.turns, g.waiting, g.hasTurn = q.turns[1:], g.waiting[1:], false
		if id := mix(j.key.id.key, uint64(j.op)); q.joinable[id] == j {
			delete(q.joinable, id)
		}
		if !j.abandonedLocked() {
			j.sent = true
			g.inFlight++
			q.inFlight++
			jobs = append(jobs, j)
		}
		q.review(g)
	}
	return jobs
}

// done records that a job is no longer in flight.
func (q *queue) done(j *job) {
	j.group.inFlight--
	q.inFlight--
	q.review(j.group)
}

// review gives g a turn if it can use one, and forgets it if it is idle.
func (q *queue) review(g *groupQueue) {
	switch {
	case len(g.waiting) == 0 && g.inFlight == 0:
		delete(q.groups, g.hash)
	case len(g.waiting) > 0 && g.inFlight < maxGroupJobs && !g.hasTurn:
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
