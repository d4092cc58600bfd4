package redisstore

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	maxQueue    = 10_000
	maxBatch    = 256
	maxFlushers = 2
	// flusherIdle is how long a flusher waits for more work before it ends.
	flusherIdle = 10 * time.Second
)

var errOverloaded = errors.New("redisstore: too many calls are waiting for Redis")

// A shard is the queue to one Redis server. Callers never do I/O themselves, so
// they can always leave on time: flushers send what is queued, in pipelines.
type shard struct {
	store     *Store
	down      atomic.Pointer[error] // set while calls fail at once
	lastReply atomic.Int64

	mu          sync.Mutex
	queue       []*job
	joinable    map[uint64]*job // the queued takes, by requestKey
	flusherPool *flusherPool
}

// A flusherPool holds the running flushers. When a shard goes down they are abandoned,
// since they may be stuck on dead connections long after Redis is back.
type flusherPool struct {
	size, idle int
	wake       chan struct{}
}

func newFlusherPool() *flusherPool { return &flusherPool{wake: make(chan struct{}, 1)} }

// A job is a request and the callers who wait for it.
type job struct {
	request
	sent       bool // guarded by the shard, as request.calls is until then
	generation uint32
	renews     *cachedReply // whose lease it asks for

	timer    *time.Timer
	finished atomic.Bool
	done     chan struct{}
	reply    reply
	err      error
	answered atomic.Int32
}

func (j *job) finish(r reply, err error) {
	if !j.finished.Swap(true) {
		j.reply, j.err = r, err
		close(j.done)
	}
}

func newShard(s *Store) *shard {
	return &shard{store: s, joinable: map[uint64]*job{}, flusherPool: newFlusherPool()}
}

func (l *shard) do(ctx context.Context, op op, id callID, group string, counters []store.Counter, results []store.Result) error {
	if err := l.fault(); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	var j *job
	if op == opTake {
		j = l.join(id, group, counters)
	}
	if j == nil {
		j = l.submit(request{op: op, requestKey: newRequestKey(l.store.prefix, id, group, counters), calls: 1})
	}
	select {
	case <-j.done:
		if j.err == nil {
			j.reply.results(int(j.answered.Add(1))-1, 0, counters, results)
		}
		return j.err
	case <-ctx.Done():
		l.leave(j)
		return ctx.Err()
	}
}

// join adds a call to a queued job of the same requestKey, if there is one.
func (l *shard) join(id callID, group string, counters []store.Counter) *job {
	l.mu.Lock()
	defer l.mu.Unlock()
	j := l.joinable[id.request]
	if j == nil || j.finished.Load() || !j.requestKey.is(group, counters) {
		return nil
	}
	j.calls++
	return j
}

func (l *shard) leave(j *job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !j.sent {
		j.calls--
	}
}

func (l *shard) submit(r request) *job {
	j := &job{request: r, done: make(chan struct{})}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queue) >= maxQueue {
		j.finish(reply{}, errOverloaded)
		return j
	}
	j.timer = time.AfterFunc(l.store.timeout, func() { l.expire(j) })
	l.queue = append(l.queue, j)
	if r.op == opTake {
		l.joinable[r.requestKey.id.request] = j
	}
	l.rouse()
	return j
}

// rouse finds a flusher for the queue. The shard is locked.
func (l *shard) rouse() {
	switch c := l.flusherPool; {
	case c.idle > 0:
		select {
		case c.wake <- struct{}{}:
		default:
		}
	case c.size < maxFlushers:
		c.size++
		l.store.spawn(func() { l.flush(c) })
	}
}

// expire ends the callers' wait. A shard that is still getting replies is only
// slow, and stays up.
func (l *shard) expire(j *job) {
	err := fmt.Errorf("redisstore: no reply within %v", l.store.timeout)
	if l.store.now()-time.Duration(l.lastReply.Load()) >= l.store.timeout/2 && !j.finished.Load() {
		l.goDown(j.requestKey.keys[0], err)
	}
	j.finish(reply{}, err)
}

func (l *shard) flush(c *flusherPool) {
	idle := time.NewTimer(flusherIdle)
	defer idle.Stop()
	batch := make([]*job, 0, maxBatch)
	for {
		batch = l.next(c, batch[:0], idle)
		if len(batch) == 0 {
			return
		}
		l.send(batch)
		clear(batch)
		if l.store.closed.Err() != nil {
			l.handOver(c)
			return
		}
	}
}

// handOver leaves the queue to a new flusher, which Close does not wait for.
func (l *shard) handOver(c *flusherPool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.size--
	if len(l.queue) > 0 {
		l.rouse()
	}
}

// next waits for jobs. It returns none when the flusher should end.
func (l *shard) next(c *flusherPool, batch []*job, idle *time.Timer) []*job {
	l.mu.Lock()
	defer l.mu.Unlock()
	for waiting := true; l.flusherPool == c; {
		batch = l.dequeue(batch)
		if len(batch) > 0 {
			return batch
		}
		if !waiting {
			break
		}
		c.idle++
		l.mu.Unlock()
		idle.Reset(flusherIdle)
		select {
		case <-c.wake:
		case <-idle.C:
			waiting = false
		case <-l.store.closed.Done():
			waiting = false
		}
		l.mu.Lock()
		c.idle--
	}
	c.size--
	return nil
}

// dequeue drops the jobs that nobody waits for any more. The shard is locked.
func (l *shard) dequeue(batch []*job) []*job {
	taken := 0
	for ; taken < len(l.queue) && len(batch) < maxBatch; taken++ {
		j := l.queue[taken]
		j.sent = true
		if l.joinable[j.requestKey.id.request] == j {
			delete(l.joinable, j.requestKey.id.request)
		}
		if j.calls == 0 && j.op != opReturn {
			j.timer.Stop()
		} else if !j.finished.Load() {
			batch = append(batch, j)
		}
	}
	rest := copy(l.queue, l.queue[taken:])
	clear(l.queue[rest:])
	l.queue = l.queue[:rest]
	if rest > 0 {
		l.rouse()
	}
	return batch
}
