package redisstore

import (
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// watchTick is how often the watchdog looks at the pipelines in flight. It is
	// also how late the watchdog may run before the node counts as busy.
	watchTick = 5 * time.Millisecond
	// handshakeTrips is how many round trips a new connection may take to set up.
	handshakeTrips = 4

	// probeRest is the pause after a probe that failed.
	probeRest = 100 * time.Millisecond
	// probeStuck is how long to wait for a probe before starting another beside it. The first may be on a dead
	// connection although Redis is back.
	probeStuck = 500 * time.Millisecond
	maxProbes  = 32
)

// fault returns why calls fail at once, or nil.
func (sh *shard) fault() error {
	if err := sh.down.Load(); err != nil {
		return *err
	}
	return nil
}

// watch is the watchdog. It times out pipelines, and runs for as long as any are in flight.
//
// A plain timer would blame Redis for this node's own delays: under a flood, a
// reply can lie in its socket for longer than the timeout while its flusher waits
// for a CPU. So the watchdog waits in the scheduler's queue too, and whatever
// time it loses there is not counted against Redis.
func (sh *shard) watch(lag lagMeter) {
	for pause := min(watchTick, sh.store.timeout); pause > 0; {
		lag.sleep(pause)
		pause = sh.expire(&lag)
	}
}

// A lagMeter measures the time that a goroutine loses because this node is busy.
type lagMeter struct {
	due time.Time // This is when the goroutine would be running if the node were idle.
}

// sleep pauses, and then waits its turn for a CPU.
func (m *lagMeter) sleep(pause time.Duration) {
	m.due = m.due.Add(pause)
	time.Sleep(pause)
	runtime.Gosched()
}

// read returns the time, and how much has been lost since the last reading.
func (m *lagMeter) read() (now time.Time, lost time.Duration) {
	now = time.Now()
	lost = max(now.Sub(m.due)-watchTick, 0)
	m.due = now
	return now, lost
}

// expire ends the pipelines that are overdue. It returns how long the watchdog
// should pause, or zero if it should stop.
func (sh *shard) expire(lag *lagMeter) (pause time.Duration) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	now, lost := lag.read()
	timeout := sh.store.timeout
	pause = watchTick
	for _, p := range slices.Clone(sh.inFlight) {
		p.deadline = p.deadline.Add(lost)
		overtaken := sh.lastReply.After(p.start)
		answering := overtaken && now.Sub(sh.lastReply) < max(timeout/2, 2*sh.roundTrip)
		left := p.deadline.Sub(now)
		if overtaken && p.start.Sub(sh.connections.openedAt) < handshakeTrips*sh.roundTrip {
			// A ping may have taken this pipeline's connection, and left it a new one.
			left += handshakeTrips * sh.roundTrip
		}
		if left > 0 && now.Sub(p.start) < sh.store.ioTimeout() {
			pause = min(pause, left)
			continue
		}
		err := fmt.Errorf("redisstore: no reply within %v", timeout)
		sh.retireLocked(p)
		if !answering {
			sh.goDownLocked(p.jobs[0].key.redisKeys[0], err)
		}
		for _, j := range p.jobs {
			j.finishLocked(nil, err)
		}
	}
	sh.dispatchLocked()
	if len(sh.inFlight) == 0 {
		sh.watched = false
		sh.wakeFlusher.Broadcast() // The spare flushers end too.
		return 0
	}
	return pause
}

// goDownLocked fails the calls that wait. Later calls fail at once, until a probe in key's hash slot succeeds.
// Call it before any caller is told of err, so that one who then asks for the store's health hears the same.
func (sh *shard) goDownLocked(key string, err error) {
	if sh.store.closed.Err() == nil && sh.down.CompareAndSwap(nil, &err) {
		sh.store.spawn(func() { sh.probeUntilUp(key) })
	}
	sh.calls.fail(err)
	sh.refunds.fail(err)
	sh.connections.ready = 1
}

// warmUp connects and loads the script, so that the first call need not.
func (s *Store) warmUp() {
	key := groupKey(s.prefix, "")
	err := s.loadLayout(key)
	if err == nil {
		err = s.probe(key)
	}
	sh := s.shardForKey(key)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if err != nil && sh.lastReply.IsZero() {
		sh.goDownLocked(key, err)
	}
}

// probeUntilUp probes the server until it answers in time, and then lets calls through again. It also ends if
// key moves to another server, since the probes would follow it there.
func (sh *shard) probeUntilUp(key string) {
	defer sh.down.Store(nil)
	s := sh.store
	outcomes, running := make(chan error, maxProbes), 0
	next := time.NewTimer(0)
	for {
		select {
		case <-s.closed.Done():
			return
		case <-next.C:
			if s.shardForKey(key) != sh {
				return
			}
			next.Reset(probeStuck)
			if running < maxProbes {
				running++
				s.spawn(func() { outcomes <- s.probeInTime(key) })
			}
		case err := <-outcomes:
			if err == nil {
				return
			}
			// A probe waits long enough to get the real error, whereas a call may only have timed out.
			sh.down.Store(&err)
			running--
			next.Reset(probeRest)
		}
	}
}

func (s *Store) probeInTime(key string) error {
	if err := s.loadLayout(key); err != nil {
		return err
	}
	late, err := s.timeProbe(key)
	if err != nil || !late {
		return err
	}
	// The first probe on a connection also has to set it up.
	start := time.Now()
	late, err = s.timeProbe(key)
	if err != nil || !late {
		return err
	}
	return fmt.Errorf("redisstore: no reply within %v: a round trip takes %v", s.timeout, time.Since(start).Round(time.Millisecond))
}

// timeProbe probes, and reports whether a call would have timed out. Like the watchdog, it does not count this
// node's own delays. Otherwise a flooded node would go on failing open until the flood had ended.
func (s *Store) timeProbe(key string) (late bool, err error) {
	var replied, overdue atomic.Bool
	lag := lagMeter{due: time.Now()}
	deadline := lag.due.Add(s.timeout)
	s.spawn(func() {
		for left := s.timeout; left > 0; {
			lag.sleep(min(watchTick, left))
			if replied.Load() {
				return
			}
			now, lost := lag.read()
			deadline = deadline.Add(lost)
			left = deadline.Sub(now)
		}
		overdue.Store(true)
	})
	err = s.probe(key)
	replied.Store(true)
	return overdue.Load(), err
}

// probe charges a counter of its own in key's hash slot. It has to write: a
// server that is full or demoted still answers a ping.
func (s *Store) probe(key string) error {
	err := s.exec(&request{op: opTake, key: probeKey(key), costs: []int64{1}})[0].err
	if err != nil && s.cluster != nil {
		// The slot may have a new primary. This returns at once.
		s.cluster.ReloadState(s.closed)
	}
	return err
}
