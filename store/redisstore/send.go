package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/store"
)

// An outcome is what came of one job.
type outcome struct {
	results []store.Result
	err     error
}

// flush sends the next pipeline, and answers its jobs' callers.
func (sh *shard) flush() {
	p := sh.start()
	if p == nil {
		return
	}
	s := sh.store
	sentAt := s.now()
	requests := make([]*request, len(p.jobs))
	for i, j := range p.jobs {
		j.generation = s.generation(j.key.id).Load()
		requests[i] = s.prepare(j, sentAt)
	}
	commands := s.exec(requests)
	repliedAt := s.now()

	outcomes := make([]outcome, len(p.jobs))
	for i, j := range p.jobs {
		r, err := requests[i].decode(commands[i])
		outcomes[i] = outcome{s.settle(j, r, sentAt, repliedAt), s.explain(err)}
	}
	sh.finish(p, outcomes)
}

// prepare returns the request to send for j, without the callers who have left.
func (s *Store) prepare(j *job, now time.Duration) *request {
	r := j.request
	if j.op != opTake {
		return &r
	}
	if slices.Contains(r.costs, 0) {
		r.costs = slices.DeleteFunc(slices.Clone(r.costs), func(cost int64) bool { return cost == 0 })
	}
	if s.leasing && s.closed.Err() == nil {
		j.renews = s.leases.renew(&r, j.generation, now)
	}
	return &r
}

// settle returns each call's results, and keeps what the reply says about later
// calls. After a fault the reply is empty, and there are no results.
func (s *Store) settle(j *job, r reply, sentAt, repliedAt time.Duration) (results []store.Result) {
	width := len(r.counts)
	if width > 0 {
		results = make([]store.Result, len(j.costs))
	}
	for at := 0; at < len(results); at += width {
		if j.costs[at] > 0 {
			r.next(j.op, j.key.counters, j.costs[at:][:width], results[at:][:width])
		}
	}
	if j.renews != nil {
		j.renews.install(r, j.generation, sentAt, repliedAt)
	}
	if s.generation(j.key.id).Load() == j.generation && s.closed.Err() == nil {
		s.refusals.update(j.key, r, sentAt, repliedAt)
	}
	return results
}

func (sh *shard) finish(p *pipeline, outcomes []outcome) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	inTime, now := sh.retireLocked(p), time.Now()
	if inTime && outcomes[0].err == nil {
		took := now.Sub(p.start)
		sh.roundTrip = (3*cmp.Or(sh.roundTrip, took) + took) / 4
	}
	for i, j := range p.jobs {
		o := outcomes[i]
		j.finishLocked(o.results, o.err)
		switch {
		case o.err == nil:
			sh.refundGoneLocked(j, o.results)
			if inTime {
				sh.lastReply = now
			}
		case errors.Is(o.err, errCorruptSlots):
			sh.submitLocked(request{op: opReset, key: j.key})
		case inTime && sh.store.affectsServer(o.err):
			sh.goDownLocked(j.key.redisKeys[0], o.err)
		}
	}
	sh.dispatchLocked()
}

// refundGoneLocked takes back the charges of callers who left while j was in flight.
func (sh *shard) refundGoneLocked(j *job, results []store.Result) {
	var refunds []refund
	charged := false
	for i, r := range results {
		if j.gone[i/len(j.key.counters)] {
			refunds = append(refunds, refund{j.costs[i], r.Receipt})
			charged = charged || r.Receipt != store.Receipt{}
		}
	}
	if charged {
		sh.submitLocked(request{op: opRefund, key: j.key, refunds: refunds})
	}
}

func (s *Store) execOne(r *request) error {
	_, err := r.decode(s.exec([]*request{r})[0])
	return s.explain(err)
}

// exec sends each request once, or twice if Redis said that it lacks the script
// and so cannot have run it.
func (s *Store) exec(requests []*request) []command {
	ctx, cancel := context.WithTimeout(context.Background(), s.ioTimeout())
	defer cancel()
	commands := make([]command, len(requests))
	for i, r := range requests {
		commands[i] = r.command(ctx, s.script, true)
	}
	s.pipeline(ctx, commands)

	var again []command
	for i, cmd := range commands {
		if cmd.Err() != nil && (errors.Is(cmd.Err(), redis.ErrNoScript) || redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT")) {
			commands[i] = requests[i].command(ctx, s.script, false)
			again = append(again, commands[i])
		}
	}
	if len(again) > 0 {
		s.pipeline(ctx, again)
	}
	return commands
}

// pipeline leaves each command with its reply or an error.
func (s *Store) pipeline(ctx context.Context, commands []command) {
	err := func() (err error) {
		defer func() {
			// A client's hook may panic here, where the limiter cannot catch it.
			if v := recover(); v != nil {
				err = fmt.Errorf("panic: %v", v)
			}
		}()
		pipe := s.client.Pipeline()
		for _, cmd := range commands {
			_ = pipe.Process(ctx, cmd) // This only queues the command.
		}
		_, err = pipe.Exec(ctx)
		return err
	}()
	for _, cmd := range commands {
		if cmd.Err() == nil && cmd.Val() == nil {
			cmd.SetErr(err)
		}
	}
}

// setUpHints name the mistake behind an error whose own words do not.
var setUpHints = []struct{ symptom, hint string }{
	{"cluster support disabled", "the server is not a Cluster: use redis.NewClient"},
	{"unknown command", "the server does not run scripts: if it is a Sentinel, use redis.NewFailoverClient"},
	{"NOAUTH", "the client has no password"},
	{"NOPERM", "the ACL user lacks a command or the store's keys"},
	{"user executing the script", "the ACL user lacks a command that the script calls"},
	{"are unreachable: redis: nil", "no Sentinel knows a primary by the client's MasterName"},
	{"READONLY", "the client is connected to a replica"},
	{"EOF", "the server closed the connection, as it does if it requires TLS or has timed it out"},
	{"connection reset", "the server closed the connection, as it does if it requires TLS or has timed it out"},
	{"context deadline exceeded", "the server is silent, as it is if it has stalled or if only the client uses TLS"},
}

// explain wraps an error from Redis, which may be nil.
func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	if s.cluster == nil && redis.HasErrorPrefix(err, "MOVED ") {
		return fmt.Errorf("redisstore: the server is part of a Cluster: use redis.NewClusterClient: %w", err)
	}
	for _, h := range setUpHints {
		if strings.Contains(err.Error(), h.symptom) {
			return fmt.Errorf("redisstore: %s: %w", h.hint, err)
		}
	}
	return fmt.Errorf("redisstore: %w", err)
}

// affectsServer tells a fault that other keys would meet too from one of a key's own.
func (s *Store) affectsServer(err error) bool {
	if redis.HasErrorPrefix(err, "MOVED ") {
		// Only a Cluster's client will learn where the key has gone.
		return s.cluster == nil
	}
	return !errors.Is(err, errCorrupt) && !redis.HasErrorPrefix(err, "TRYAGAIN") && !redis.HasErrorPrefix(err, "ASK ")
}
