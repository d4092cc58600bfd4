package redisstore

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
)

// runFlusher sends pipelines, one at a time, until the shard is idle. Between pipelines it waits instead of
// ending, because a new goroutine would have to grow its stack again for the client's calls.
func (sh *shard) runFlusher() {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	for {
		for !sh.pipelineDue && sh.watched {
			sh.wakeFlusher.Wait()
		}
		sh.spareFlushers--
		if !sh.pipelineDue {
			return
		}
		sh.pipelineDue = false
		sh.gatherLocked()
		if p := sh.startLocked(); p != nil {
			sh.mu.Unlock()
			replies := sh.send(p)
			sh.mu.Lock()
			sh.finishLocked(p, replies)
		}
		sh.spareFlushers++
		sh.dispatchLocked()
	}
}

// gatherLocked lets goroutines that are ready to run add their calls to the queue. The scheduler
// runs a flusher straight after the caller that woke it, so a pipeline would often have one call.
func (sh *shard) gatherLocked() {
	if sh.callers.Load() <= 1 {
		return
	}
	sh.gathering = true
	sh.mu.Unlock()
	runtime.Gosched()
	sh.mu.Lock()
	sh.gathering = false
}

// send makes a pipeline's round trip, and returns a reply for each job.
func (sh *shard) send(p *pipeline) []reply {
	s := sh.store
	sentAt := s.now()
	requests := make([]*request, len(p.jobs))
	for i, j := range p.jobs {
		requests[i] = &j.request
		j.generation, j.version = s.generation(j.key.id).Load(), s.refusals.group(j.key.id).version.Load()
		s.ends.attach(&j.request)
		if s.advancing && j.op == opTake && s.closed.Err() == nil {
			j.renews = s.advances.renew(&j.request, j.generation, sentAt)
		}
	}
	replies := s.exec(requests...)
	repliedAt := s.now()
	for i := range replies {
		replies[i].sentAt, replies[i].repliedAt = sentAt, repliedAt
	}
	return replies
}

// finishLocked answers a pipeline's callers, unless the watchdog has timed them out.
func (sh *shard) finishLocked(p *pipeline, replies []reply) {
	inTime := sh.retireLocked(p)
	now := time.Now()
	if inTime && replies[0].err == nil {
		took := now.Sub(p.start)
		sh.roundTrip = (3*cmp.Or(sh.roundTrip, took) + took) / 4
	}
	if inTime && slices.ContainsFunc(replies, func(r reply) bool { return r.err == nil }) {
		sh.lastReply = now
	}
	for i, j := range p.jobs {
		sh.settleLocked(j, &replies[i], inTime)
	}
}

// settleLocked answers a job's callers, and keeps what the reply says about later calls and about the server.
func (sh *shard) settleLocked(j *job, r *reply, inTime bool) {
	s := sh.store
	results := r.results(&j.request)
	if j.renews != nil {
		j.renews.install(r, j.generation)
	}
	if r.err == nil {
		s.ends.confirm(&j.request)
	}
	switch {
	case j.op == opRenew || j.op == opRetryEnds:
		// Usage can only have grown, so the snapshots are still valid.
	case j.op == opRefund || j.op == opGrant:
		s.refusals.forget(j.key)
	case s.refusals.group(j.key.id).version.Load() == j.version && s.closed.Err() == nil:
		s.refusals.update(j.key, r)
	}
	switch {
	case errors.Is(r.err, errCorruptSlots):
		sh.pushLocked(newJob(request{op: opReset, key: j.key}))
	case r.err != nil && inTime && s.affectsServer(r.err):
		sh.goDownLocked(j.key.redisKeys[0], r.err)
	}
	j.finishLocked(results, r.err)
}

// exec sends each request once, or twice if Redis said that it lacks the script
// and so cannot have run it.
func (s *Store) exec(requests ...*request) []reply {
	ctx, cancel := context.WithTimeout(context.Background(), s.ioTimeout())
	defer cancel()
	commands := make([]command, len(requests))
	for i, r := range requests {
		commands[i] = r.command(ctx, s.scripts.forKey(r.key), true, s.wallClock)
	}
	s.pipeline(ctx, commands)

	var again []command
	for i, cmd := range commands {
		if cmd.Err() != nil && (errors.Is(cmd.Err(), redis.ErrNoScript) || redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT")) {
			commands[i] = requests[i].command(ctx, s.scripts.forKey(requests[i].key), false, s.wallClock)
			again = append(again, commands[i])
		}
	}
	if len(again) > 0 {
		s.pipeline(ctx, again)
	}

	replies := make([]reply, len(requests))
	diagnosis, diagnosed := "", false
	for i, r := range requests {
		var err error
		replies[i], err = r.decode(commands[i])
		switch {
		case err == nil:
		case isGeneric(err):
			if !diagnosed {
				diagnosis, diagnosed = s.diagnose(ctx, r.key.redisKeys[0]), true
			}
			replies[i].err = s.explain(err, diagnosis)
		default:
			replies[i].err = s.explain(err, "")
		}
	}
	return replies
}

// pipeline leaves each command with its reply or an error.
func (s *Store) pipeline(ctx context.Context, commands []command) {
	pipe := s.client.Pipeline()
	for _, cmd := range commands {
		_ = pipe.Process(ctx, cmd) // This only queues the command.
	}
	// A client's hook may panic here, where the limiter cannot catch it.
	var err error
	panicked := failopen.Catch(func() { _, err = pipe.Exec(ctx) })
	for _, cmd := range commands {
		if cmd.Err() == nil && cmd.Val() == nil {
			cmd.SetErr(cmp.Or(panicked, err))
		}
	}
}
