package redisstore

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// maxBatch bounds the work that one pipeline takes from a queue.
	maxBatch = 256
	// minSplit is how many groups must be waiting before a second pipeline is worth its extra system calls.
	minSplit = 24
	// maxPipelines bounds the pipelines in flight to one server, each of which
	// takes a connection from the client's pool. It is the default size of the pool
	// that go-redis keeps for pipelines from 9.23.
	maxPipelines = 10

	// jobTime is roughly how long Redis takes over a plain job. A pipeline is held back while Redis is probably
	// busy with earlier ones, for at most maxBatchDelay.
	jobTime       = 20 * time.Microsecond
	maxBatchDelay = 2 * time.Millisecond
)

// A shard sends calls to one Redis server.
//
// Each job is a separate script call, whose keys all belong to one group. Groups are not combined, because what
// looks like one server may be a proxy that routes a script by its first key.
//
// Callers never do I/O themselves, because a default client ignores a context's
// deadline in the middle of a command. They join the queue, and each pipeline is
// sent by another goroutine, a flusher. So a caller can always leave on time.
type shard struct {
	store   *Store
	down    atomic.Pointer[error] // It is set while calls fail at once.
	callers atomic.Int64          // This many are waiting for a reply, or for a CPU after it.

	mu             sync.Mutex
	calls, refunds queue // They are separate, so that a backlog of refunds delays no other tenant's call.
	connections    connections
	inFlight       []*pipeline
	pacer          *time.Timer

	pipelineDue   bool // A flusher is on its way to the queue.
	gathering     bool // A flusher is about to take the jobs that wait.
	spareFlushers int  // This many flushers have no pipeline.
	wakeFlusher   sync.Cond

	lastStart, lastReply time.Time
	roundTrip            time.Duration // This is a moving average.
	watched              bool          // The watchdog is running.
	lastKey              string        // This is a key that the server holds.
}

// A pipeline is the jobs of one round trip.
type pipeline struct {
	jobs            []*job
	start, deadline time.Time
}

func newShard(s *Store, key string, poolSize int) *shard {
	// A backlog waits here, and not in Redis, where it would make calls time out.
	work := max(int(s.timeout/jobTime/5), maxBatch)
	sh := &shard{store: s, calls: newQueue(work), refunds: newQueue(work), lastKey: key}
	sh.connections = connections{limit: min(poolSize, maxPipelines), ready: 1}
	sh.wakeFlusher.L = &sh.mu
	sh.pacer = time.AfterFunc(time.Hour, func() {
		sh.mu.Lock()
		defer sh.mu.Unlock()
		sh.dispatchLocked()
	})
	sh.pacer.Stop()
	return sh
}

func (sh *shard) queueFor(op op) *queue {
	if op == opRefund || op == opRetryEnds {
		return &sh.refunds
	}
	return &sh.calls
}

// A call is one caller's request to the Store.
type call struct {
	op       op
	id       requestID
	group    string
	counters []store.Counter
	receipts []store.Receipt // Only a refund has them.
	results  []store.Result  // A refund or a reset has none.
	update   leaseUpdate     // Only a renewal has one.
	sent     bool            // The call has failed after it was sent, so Redis may have carried it out, or may yet.
}

// leaseOf returns the id of the lease that the call takes from a counter, or zero.
func (c *call) leaseOf(counter int) uint64 {
	if c.op != opTake || !isQuota(c.counters[counter]) {
		return 0
	}
	return c.counters[counter].Lease
}

// do queues a call, and waits for its results.
func (sh *shard) do(ctx context.Context, c *call) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	sh.callers.Add(1)
	defer sh.callers.Add(-1)
	j, row := sh.enqueue(c)
	select {
	case <-j.done:
	case <-ctx.Done():
		sh.leave(j, row, c)
		return ctx.Err()
	}
	if j.err != nil {
		c.sent = j.sent
		return j.err
	}
	copy(c.results, j.results[row*len(c.results):])
	return nil
}

func (sh *shard) enqueue(c *call) (j *job, row int) {
	if sh.store.closed.Err() != nil {
		sh.store.usedAfterClose.Store(true)
	}
	sh.mu.Lock()
	defer sh.mu.Unlock()
	j = sh.queueFor(c.op).find(c.op, c.id)
	if j != nil {
		return j, j.addLocked(c)
	}
	j = newJob(request{op: c.op, key: sh.store.keyOf(c)})
	row = j.addLocked(c)
	sh.pushLocked(j)
	return j, row
}

// leave withdraws a call whose caller has gone. A take that has been sent is refunded when its reply comes.
func (sh *shard) leave(j *job, row int, c *call) {
	sh.mu.Lock()
	j.leaveLocked(row)
	c.sent = j.sent
	sh.mu.Unlock()
	if c.op != opTake || !c.sent {
		return
	}
	refund := call{op: opRefund, id: c.id, group: c.group, counters: slices.Clone(c.counters)}
	sh.store.abandoned.Start(c.group, 2*sh.store.ioTimeout(), func(ctx context.Context) {
		<-j.done
		if j.err != nil {
			return
		}
		width := len(refund.counters)
		refund.receipts = failopen.Receipts(j.results[row*width:][:width])
		if refund.receipts != nil {
			_ = sh.do(ctx, &refund) // A refund that fails is lost.
		}
	})
}

// submit queues a request that has no caller, unless the server is down.
func (sh *shard) submit(r request) *job {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	j := newJob(r)
	sh.pushLocked(j)
	return j
}

// pushLocked queues a job, or fails it if the server is down.
func (sh *shard) pushLocked(j *job) {
	if err := sh.fault(); err != nil {
		j.finishLocked(nil, err)
		return
	}
	sh.queueFor(j.op).push(j)
	sh.lastKey = j.key.redisKeys[0]
	sh.dispatchLocked()
}

// dispatchLocked calls a flusher if a pipeline is due. If one will be due later,
// it arranges for that.
func (sh *shard) dispatchLocked() {
	if sh.pipelineDue || sh.gathering || !sh.calls.ready() && !sh.refunds.ready() {
		return
	}
	switch delay := sh.delayLocked(); {
	case delay > 0:
		sh.pacer.Reset(delay)
	case len(sh.inFlight) >= sh.connections.ready:
		sh.openConnectionsLocked()
	default:
		sh.pipelineDue = true
		if sh.spareFlushers == 0 {
			sh.spareFlushers++
			sh.store.spawn(sh.runFlusher)
		}
		sh.wakeFlusher.Signal()
	}
}

// delayLocked returns how long the next pipeline should be held back.
//
// While Redis is still busy with two pipelines, a third would only make batches smaller. Once Redis has
// probably finished them, the remaining wait is for the network, so new calls should go at once. If that would
// use up the connections, pipelines are spread evenly over a round trip. Otherwise they would leave together,
// and later calls would wait for all of them to come back.
func (sh *shard) delayLocked() time.Duration {
	if len(sh.inFlight) < 2 {
		return 0
	}
	gap := min(time.Duration(sh.calls.inFlight+sh.refunds.inFlight)*jobTime, maxBatchDelay)
	if limit := sh.connections.limit; len(sh.inFlight) >= limit*3/4 {
		gap = max(gap, sh.roundTrip/time.Duration(limit))
	}
	return gap - time.Since(sh.lastStart)
}

// shouldSplitLocked reports whether the calls that wait are better sent in two pipelines. With
// only one, this node and Redis take turns at being idle. With two, each works on one of them.
func (sh *shard) shouldSplitLocked() bool {
	return len(sh.inFlight) == 0 && len(sh.calls.turns) >= minSplit
}

// startLocked takes the next pipeline's jobs from the queue. It returns nil if there are none.
func (sh *shard) startLocked() *pipeline {
	work, split := maxBatch, sh.shouldSplitLocked()
	hasSecondConnection := sh.connections.ready > 1
	if split && hasSecondConnection {
		work = min(len(sh.calls.turns)/2, maxBatch)
	}
	jobs := sh.calls.pop(work)
	jobs = slices.Insert(jobs, 0, sh.refunds.pop(maxBatch)...)
	if len(jobs) == 0 {
		return nil
	}
	sh.lastStart = time.Now()
	p := &pipeline{jobs: jobs, start: sh.lastStart, deadline: sh.lastStart.Add(sh.store.timeout)}
	sh.inFlight = append(sh.inFlight, p)
	sh.connections.peak = max(sh.connections.peak, len(sh.inFlight))
	if split && !hasSecondConnection {
		sh.openConnectionsLocked()
	}
	if !sh.watched {
		sh.watched = true
		sh.store.spawn(func() { sh.watch(lagMeter{due: p.start}) })
	}
	sh.dispatchLocked()
	return p
}

// retireLocked stops counting p as in flight. It reports false if p was already retired.
func (sh *shard) retireLocked(p *pipeline) bool {
	i := slices.Index(sh.inFlight, p)
	if i < 0 {
		return false
	}
	sh.inFlight = slices.Delete(sh.inFlight, i, i+1)
	for _, j := range p.jobs {
		sh.queueFor(j.op).done(j)
	}
	return true
}
