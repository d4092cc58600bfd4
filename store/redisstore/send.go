package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/internal/failopen"
)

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
		requests[i] = &j.request
		j.generation, j.version = s.generation(j.key.id).Load(), s.refusals.group(j.key.id).version.Load()
		s.ends.attach(&j.request)
		if s.advancing && j.op == opTake && s.closed.Err() == nil {
			j.renews = s.advances.renew(&j.request, j.generation, sentAt)
		}
	}
	replies := s.exec(requests...)
	repliedAt := s.now()

	sh.mu.Lock()
	defer sh.mu.Unlock()
	inTime := sh.retireLocked(p)
	if inTime && replies[0].err == nil {
		took := time.Since(p.start)
		sh.roundTrip = (3*cmp.Or(sh.roundTrip, took) + took) / 4
	}
	for i, j := range p.jobs {
		r := &replies[i]
		r.sentAt, r.repliedAt = sentAt, repliedAt
		sh.settleLocked(j, r, inTime)
	}
	sh.dispatchLocked()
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
		// Usage can only have grown, so the snapshots stand.
	case j.op == opRefund || j.op == opGrant:
		s.refusals.forget(j.key)
	case s.refusals.group(j.key.id).version.Load() == j.version && s.closed.Err() == nil:
		s.refusals.update(j.key, r)
	}
	j.finishLocked(results, r.err)
	switch {
	case errors.Is(r.err, errCorruptSlots):
		sh.pushLocked(newJob(request{op: opReset, key: j.key}))
	case !inTime:
	case r.err == nil:
		sh.lastReply = time.Now()
	case s.affectsServer(r.err):
		sh.goDownLocked(j.key.redisKeys[0], r.err)
	}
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
	for i, r := range requests {
		decoded, err := r.decode(commands[i])
		decoded.err = s.explain(err, s.scripts.forKey(r.key))
		replies[i] = decoded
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

// setUpHints name the mistake behind an error whose own words do not.
var setUpHints = []struct{ symptom, hint string }{
	{"cluster support disabled", "the server is not a Cluster: use redis.NewClient"},
	{"unknown command", "the server does not run scripts: if it is a Sentinel, use redis.NewFailoverClient"},
	{"NOAUTH", "the client has no password"},
	{"NOPERM", "the ACL user lacks a command or the store's keys"},
	{"ACL failure in script", "the ACL user lacks a command that the script calls"},
	{"user executing the script", "the ACL user lacks a command that the script calls"},
	{"are unreachable: redis: nil", "no Sentinel knows a primary by the client's MasterName"},
	{"READONLY", "the client is connected to a replica"},
	{"EOF", "the server closed the connection, as it does if it requires TLS or has timed it out"},
	{"connection reset", "the server closed the connection, as it does if it requires TLS or has timed it out"},
	{"context deadline exceeded", "the server is silent, as it is if it has stalled or if only the client uses TLS"},
}

var (
	deniedLine    = regexp.MustCompile(`can't run this command.*@user_script:(\d+)`)
	calledCommand = regexp.MustCompile(`redis\.call\('(\w+)'`)
)

// deniedCommand returns the command that an ACL kept s from running, if err gives only its line, as Redis 7.0 does.
func (s script) deniedCommand(err error) string {
	denied := deniedLine.FindStringSubmatch(err.Error())
	if denied == nil {
		return ""
	}
	number, _ := strconv.Atoi(denied[1])
	lines := strings.Split(s.source, "\n")
	if number < 1 || number > len(lines) {
		return ""
	}
	called := calledCommand.FindStringSubmatch(lines[number-1])
	if called == nil {
		return ""
	}
	return strings.ToLower(called[1])
}

// explain wraps an error from Redis, which may be nil. If it is from a script, that is ran.
func (s *Store) explain(err error, ran script) error {
	if err == nil {
		return nil
	}
	if s.cluster == nil && redis.HasErrorPrefix(err, "MOVED ") {
		return fmt.Errorf("redisstore: the server is part of a Cluster: use redis.NewClusterClient: %w", err)
	}
	if name := ran.deniedCommand(err); name != "" {
		return fmt.Errorf("redisstore: the ACL user lacks the '%s' command: %w", name, err)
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
