package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// send makes one round trip, and answers the jobs' callers.
func (l *shard) send(batch []*job) {
	s := l.store
	sentAt := s.now()
	requests := make([]*request, len(batch))
	for i, j := range batch {
		requests[i] = &j.request
		if j.op == opTake {
			s.prepare(j, sentAt)
		}
	}
	commands := s.exec(requests)
	repliedAt := s.now()
	for i, j := range batch {
		r, err := j.decode(commands[i].Cmd)
		if err == nil {
			l.lastReply.Store(int64(repliedAt))
		} else if err = wrap(err); !j.finished.Load() && affectsServer(err) {
			l.goDown(j.requestKey.keys[0], err)
		}
		if j.op == opTake {
			s.remember(j, r, sentAt, repliedAt)
		}
		j.timer.Stop()
		j.finish(r, err)
	}
}

// exec sends each request once, or twice if Redis said that it lacks the script
// and so cannot have run it.
func (s *Store) exec(requests []*request) []once {
	ctx, cancel := context.WithTimeout(context.Background(), s.patience())
	defer cancel()
	commands := make([]once, len(requests))
	for i, r := range requests {
		commands[i] = r.command(ctx, s.script, true)
	}
	s.pipeline(ctx, commands)

	var again []once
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
func (s *Store) pipeline(ctx context.Context, commands []once) {
	err := func() (err error) {
		defer func() {
			if v := recover(); v != nil { // in a client's hook, where the limiter cannot catch it
				err = fmt.Errorf("panic: %v", v)
			}
		}()
		pipe := s.client.Pipeline()
		for _, cmd := range commands {
			_ = pipe.Process(ctx, cmd) // which only queues it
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

func wrap(err error) error { return fmt.Errorf("redisstore: %w", err) }

// affectsServer tells a fault that other keys would meet too from one of a key's own.
func affectsServer(err error) bool {
	return !errors.Is(err, errCorrupt) && !slices.ContainsFunc([]string{"TRYAGAIN", "ASK ", "MOVED "}, func(prefix string) bool {
		return redis.HasErrorPrefix(err, prefix)
	})
}
