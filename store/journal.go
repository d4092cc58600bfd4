package store

import (
	"bytes"
	"errors"
	"io"
	"iter"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/store/internal/saved"
	"github.com/tenantlimit/tenantlimit/store/internal/window"
)

func init() {
	saved.Follow = func(memory io.Closer, windowsOver time.Duration) saved.Journal {
		m := memory.(*Memory)
		m.journal = &journal{m: m, windowsOver: int64(windowsOver)}
		return m.journal
	}
}

// A journal lists the counters that the file store has yet to save. A plain memory store's is nil.
//
// The journal marks a counter as saved before it reads it. A call looks at the mark after it has changed the
// counter, and if it is set, clears it and lists the counter. So no change is missed, and few calls take the mutex.
//
// A record's numbers begin with 1 if the counter is untrusted, and its Period. A period's go on as in
// appendPeriod. A window's go on with its length and its slots, in nanoseconds. One with no slots has been removed.
type journal struct {
	m           *Memory
	windowsOver int64

	mu      sync.Mutex
	changed []change

	// These belong to the goroutine that saves.
	record         saved.Record
	now, unixEpoch int64
}

type change struct {
	counterID
	hasPeriod bool
}

func (j *journal) keeps(window int64) bool { return j != nil && window > j.windowsOver }

func (j *journal) list(id counterID, hasPeriod bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.changed = append(j.changed, change{id, hasPeriod})
}

// noteKey follows every change to k. Every charge calls it, so it must stay small enough to be inlined.
func (j *journal) noteKey(k *key) {
	if k.saved.Load() {
		j.listKey(k)
	}
}

//go:noinline
func (j *journal) listKey(k *key) {
	k.saved.Store(false)
	j.list(k.counterID, false)
}

// notePeriodLocked goes with every change to p.
func (j *journal) notePeriodLocked(id counterID, p *periodCounter) {
	if p.saved {
		p.saved = false
		j.list(id.clone(), true)
	}
}

// readClock finds the Unix time that the store's own clock counts from, which moves if the system's is set.
func (j *journal) readClock() {
	t := j.m.wallClock()
	j.now = int64(t.Sub(j.m.epoch))
	j.unixEpoch = t.UnixNano() - j.now
}

func (j *journal) AppendChanges(log []byte) []byte {
	j.mu.Lock()
	changed := j.changed
	j.changed = make([]change, 0, len(changed))
	j.mu.Unlock()
	j.readClock()
	for _, c := range changed {
		if c.hasPeriod {
			log = j.appendChangedPeriod(log, c.counterID)
		} else {
			log = j.appendChangedKey(log, c.counterID)
		}
	}
	return log
}

// appendChangedKey looks the key up, since the one that changed may have been removed, and another made.
func (j *journal) appendChangedKey(log []byte, id counterID) []byte {
	if k, found := j.m.keys.byHash.Load(j.m.keys.hash(id)); found {
		if longer := j.appendKey(log, k); len(longer) > len(log) {
			return longer
		}
	}
	j.begin(id, false, 0, 0)
	return j.record.Append(log)
}

func (j *journal) appendChangedPeriod(log []byte, id counterID) []byte {
	shard := j.m.shardOf(id.group)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	p := shard.counters[id]
	if p == nil {
		return log
	}
	p.saved = true
	return j.appendPeriod(log, id, p)
}

func (j *journal) All() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		var record []byte
		for i := range j.m.periods {
			for id, p := range j.m.periods[i].all {
				record = j.appendPeriod(record[:0], id, &p)
				if !yield(record) {
					return
				}
			}
		}
		j.readClock()
		for _, k := range j.m.keys.byHash.AllRelaxed() {
			record = j.appendKey(record[:0], k)
			if !yield(record) {
				return
			}
		}
	}
}

// begin starts the journal's one record anew.
func (j *journal) begin(id counterID, untrusted bool, period Period, numbers ...int64) {
	j.record.ID = [3]string{id.group, id.name, id.part}
	j.record.Numbers = append(append(j.record.Numbers[:0], 0, int64(period)), numbers...)
	if untrusted {
		j.record.Numbers[0] = 1
	}
}

// appendKey adds nothing unless k exists and has a long window.
func (j *journal) appendKey(log []byte, k *key) []byte {
	p := k.page.Load()
	if p == nil || !j.keeps(p.Window()) {
		return log
	}
	k.saved.Store(true)
	if k.page.Load() != p {
		return j.appendKey(log, k)
	}
	var v window.View
	v.Read(p, j.now, p.Window())
	j.begin(k.counterID, k.untrusted, 0, p.Window())
	j.record.Numbers = v.Export(j.record.Numbers, j.unixEpoch)
	return j.record.Append(log)
}

func (j *journal) appendPeriod(log []byte, id counterID, p *periodCounter) []byte {
	j.begin(id, p.untrusted, p.period, p.nextEnd, p.current.start, p.current.end, p.current.used, p.last.start, p.last.end, p.last.used)
	return j.record.Append(log)
}

func (j *journal) Restore(log []byte) error {
	j.readClock()
	for rest := bytes.NewBuffer(log); rest.Len() > 0; {
		if err := j.record.Read(rest); err != nil {
			return err
		}
		id := counterID{j.record.ID[0], j.record.ID[1], j.record.ID[2]}
		switch n := j.record.Numbers; {
		case len(n) >= 3 && n[1] == 0:
			j.restoreKey(id, n[0] == 1, n[2], n[3:])
		case len(n) == 9:
			j.restorePeriod(id, &periodCounter{
				untrusted: n[0] == 1, period: Period(n[1]), nextEnd: n[2],
				current: span{start: n[3], end: n[4], used: n[5]}, last: span{start: n[6], end: n[7], used: n[8]},
			})
		default:
			return errors.New("a record is of no known kind")
		}
	}
	return nil
}

func (j *journal) restoreKey(id counterID, untrusted bool, length int64, slots []int64) {
	keys := &j.m.keys
	if old, found := keys.byHash.Load(keys.hash(id)); found {
		if p := old.page.Load(); p != nil {
			keys.remove(old, p)
		}
	}
	p, oldest := window.Import(slots, j.unixEpoch, length, j.now)
	if p == nil {
		return
	}
	k := &key{counterID: id.clone(), generation: keys.generations.Add(1), untrusted: untrusted}
	k.page.Store(p)
	k.since.Store(oldest)
	k.saved.Store(true)
	keys.add(untrusted, 1)
	keys.byHash.Store(keys.hash(id), k)
	j.m.sweeper.expect(p.BaseStamp(), length)
}

func (j *journal) restorePeriod(id counterID, p *periodCounter) {
	shard, now := j.m.lockPeriods(id.group)
	defer shard.mu.Unlock()
	if old := shard.counters[id]; old != nil {
		delete(shard.counters, id)
		j.m.keys.add(old.untrusted, -1)
	}
	if now < p.nextEnd {
		j.m.keys.add(p.untrusted, 1)
		j.m.addLocked(shard, id, p, now)
	}
}
