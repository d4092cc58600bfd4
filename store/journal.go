package store

import (
	"bytes"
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
		m.record.Follow()
		return m.journal
	}
}

// The kinds of record. A record's numbers begin with a flag and its kind, and go on as given here. Unless
// otherwise said, the flag is 1 if the counter is untrusted, and times are Unix microseconds. A month is a
// record.Month. Kinds 1 to 5 are found only in the first format: see format1Period.
const (
	// Its length and its slots, in nanoseconds. One with no slots has been removed.
	windowRecord = 0
	// Its Period and KeepUntil, and for each span: start, end, month, used, granted and staleness.
	quotaRecord = 16
	// Its Period, start, end, month and units, and the length of its name, which its unit follows. The flag is Full.
	rowRecord = 17
	// Its Period, start, end, month and units. The flag is HasPart.
	lossRecord = 18
	// No numbers. The data is in place of the group.
	overridesRecord = 19
	// The microseconds for which the file has been open, in all.
	uptimeRecord = 20
)

// idleUptimeInterval is how often the uptime is saved when nothing else is. Uptime
// that is not saved is forgotten at a restart, and old quotas are kept for that much longer.
const idleUptimeInterval = 10 * time.Minute

// A journal lists the counters that the file store has yet to save. A plain memory store's is nil.
//
// The journal marks a counter as saved before it reads it. A call looks at the mark after it has changed the
// counter, and if it is set, clears it and lists the counter. So no change is missed, and few calls take the mutex.
type journal struct {
	m           *Memory
	windowsOver int64

	mu               sync.Mutex
	changed          []quotaID // One with no period is a window.
	overrides        []byte
	overridesChanged bool

	// These belong to the goroutine that saves.
	record         saved.Record
	now, unixEpoch int64
	savedUptime    int64
}

func (j *journal) keeps(window int64) bool { return j != nil && window > j.windowsOver }

func (j *journal) list(id quotaID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.changed = append(j.changed, id)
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
	j.list(quotaID{counterID: k.counterID})
}

func (j *journal) Overrides() []byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	return bytes.Clone(j.overrides)
}

func (j *journal) SetOverrides(data []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.overrides = bytes.Clone(data)
	j.overridesChanged = true
}

// readClock finds the Unix time that the store's own clock counts from, which moves if the system's is set.
func (j *journal) readClock() {
	t := j.m.Now()
	j.now = int64(t.Sub(j.m.epoch))
	j.unixEpoch = t.UnixNano() - j.now
}

func (j *journal) AppendChanges(log []byte) []byte {
	j.mu.Lock()
	changed, overridesChanged := j.changed, j.overridesChanged
	j.changed = make([]quotaID, 0, len(changed))
	j.overridesChanged = false
	j.mu.Unlock()

	j.readClock()
	before := len(log)
	for _, id := range changed {
		if id.period != 0 {
			log = j.appendChangedQuota(log, id)
		} else {
			log = j.appendChangedKey(log, id.counterID)
		}
	}
	for row := range j.m.record.ChangedRows() {
		log = j.appendRow(log, row)
	}
	log = j.appendLosses(log, j.m.record.ChangedLosses())
	if overridesChanged {
		log = j.appendOverrides(log)
	}
	if len(log) > before || j.m.uptime()-j.savedUptime >= idleUptimeInterval.Microseconds() {
		log = j.appendUptime(log)
	}
	return log
}

func (j *journal) appendOverrides(log []byte) []byte {
	j.begin(counterID{group: string(j.Overrides())}, false, overridesRecord)
	return j.record.Append(log)
}

func (j *journal) appendUptime(log []byte) []byte {
	j.savedUptime = j.m.uptime()
	j.begin(counterID{}, false, uptimeRecord, j.savedUptime)
	return j.record.Append(log)
}

// appendChangedKey looks the key up, since the one that changed may have been removed, and another made.
func (j *journal) appendChangedKey(log []byte, id counterID) []byte {
	if k, found := j.m.keys.byHash.Load(j.m.keys.hash(id)); found {
		if longer := j.appendKey(log, k); len(longer) > len(log) {
			return longer
		}
	}
	j.begin(id, false, windowRecord, 0)
	return j.record.Append(log)
}

func (j *journal) All() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		record := j.appendUptime(nil)
		record = j.appendOverrides(record)
		record = j.appendLosses(record, j.m.record.Losses())
		if !yield(record) {
			return
		}
		for row := range j.m.record.AllRows() {
			record = j.appendRow(record[:0], row)
			if !yield(record) {
				return
			}
		}
		for i := range j.m.quotas {
			for record := range j.quotasOf(&j.m.quotas[i]) {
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
func (j *journal) begin(id counterID, flag bool, kind int64, numbers ...int64) {
	j.record.ID = [3]string{id.group, id.name, id.part}
	j.record.Numbers = append(append(j.record.Numbers[:0], 0, kind), numbers...)
	if flag {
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
	j.begin(k.counterID, k.untrusted, windowRecord, p.Window())
	j.record.Numbers = v.Export(j.record.Numbers, j.unixEpoch)
	return j.record.Append(log)
}

func (j *journal) Restore(log []byte) error {
	j.readClock()
	old := map[counterID]format1Period{}
	for rest := bytes.NewBuffer(log); rest.Len() > 0; {
		if err := j.record.Read(rest); err != nil {
			return err
		}
		if err := j.restoreRecord(old); err != nil {
			return err
		}
	}
	for id, period := range old {
		j.migrate(id, period)
	}
	j.m.sweepQuotas()
	j.m.record.RemoveOld()
	return nil
}

// restoreRecord acts on the record that was just read. If that is a period of the
// first format, it goes into old, since only a counter's last record is to be migrated.
func (j *journal) restoreRecord(old map[counterID]format1Period) error {
	if len(j.record.Numbers) < 2 {
		return errBadRecord
	}
	id := counterID{j.record.ID[0], j.record.ID[1], j.record.ID[2]}
	flag, kind, n := j.record.Numbers[0] == 1, j.record.Numbers[1], j.record.Numbers[2:]
	switch {
	case kind == windowRecord && len(n) > 0:
		j.restoreKey(id, flag, n[0], n[1:])
	case kind == quotaRecord:
		return j.restoreQuota(id, flag, n)
	case kind == rowRecord:
		return j.restoreRow(id, flag, n)
	case kind == lossRecord:
		return j.restoreLoss(flag, n)
	case kind == overridesRecord:
		j.overrides = append([]byte(nil), id.group...)
	case kind == uptimeRecord && len(n) == 1:
		j.m.earlierUptime.Store(n[0])
		j.savedUptime = n[0]
	case int64(Hour) <= kind && kind <= int64(Year) && len(n) == format1Numbers:
		old[id] = newFormat1Period(flag, Period(kind), n)
	default:
		return errBadRecord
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
