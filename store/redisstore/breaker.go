package redisstore

import (
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// probeRest is the pause after a probe that failed.
	probeRest = 100 * time.Millisecond
	// probeStuck is when a probe that has not come back gets company. It may be
	// on a dead connection, and Redis may be back.
	probeStuck = 500 * time.Millisecond
	maxProbes  = 32
)

func (l *shard) fault() error {
	if err := l.down.Load(); err != nil {
		return *err
	}
	return nil
}

// goDown has calls fail at once, until a probe beside key succeeds.
func (l *shard) goDown(key string, err error) {
	if l.store.closed.Err() != nil || !l.down.CompareAndSwap(nil, &err) {
		return
	}
	l.mu.Lock()
	for _, j := range l.queue {
		j.timer.Stop()
		j.finish(reply{}, err)
	}
	clear(l.joinable)
	close(l.flusherPool.wake)
	l.queue, l.flusherPool = nil, newFlusherPool()
	l.mu.Unlock()
	l.store.spawn(func() { l.probeUntilUp(key) })
}

// warmUp connects and loads the script, so that the first call need not.
func (l *shard) warmUp(key string) {
	if _, err := l.store.probe(key); err != nil && l.lastReply.Load() == 0 {
		l.goDown(key, err)
	}
}

func (l *shard) probeUntilUp(key string) {
	s := l.store
	outcomes, out := make(chan bool, maxProbes), 0
	next := time.NewTimer(0)
	defer next.Stop()
	for {
		select {
		case <-s.closed.Done():
			l.down.Store(nil)
			return
		case <-next.C:
			next.Reset(probeStuck)
			if out < maxProbes {
				out++
				s.spawn(func() {
					took, err := s.probe(key)
					outcomes <- err == nil && took < s.timeout
				})
			}
		case up := <-outcomes:
			out--
			if up {
				l.down.Store(nil)
				return
			}
			next.Reset(probeRest)
		}
	}
}

// probe charges a counter of its own in key's hash slot. It has to write: a
// server that is full or demoted still answers a ping.
func (s *Store) probe(key string) (took time.Duration, err error) {
	r := &request{op: opTake, calls: 1, requestKey: &requestKey{
		keys:     []string{key[:strings.IndexByte(key, '}')+1] + ":probe"},
		counters: []store.Counter{{Limit: store.MaxLimit, Window: time.Second, Cost: 1, Algorithm: store.Fixed}},
	}}
	if s.cluster != nil {
		if _, err := s.cluster.MasterForKey(s.closed, key); err != nil { // which loads the layout
			return 0, wrap(err)
		}
		s.mapped.Store(true)
	}
	start := time.Now()
	if _, err := r.decode(s.exec([]*request{r})[0].Cmd); err != nil {
		if s.cluster != nil {
			s.cluster.ReloadState(s.closed) // in the background; the slot may have a new primary
		}
		return 0, wrap(err)
	}
	return time.Since(start), nil
}
