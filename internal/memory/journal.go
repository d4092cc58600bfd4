package memory

import (
	"bytes"
	"iter"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/record"
	"github.com/tenantlimit/tenantlimit/internal/saved"
	"github.com/tenantlimit/tenantlimit/internal/window"
)

// The kinds of record. A record's numbers begin with a flag and its kind, and go on as given here. Unless
// otherwise said, the flag is 1 if the counter is untrusted, and times are Unix microseconds. A month is a
// record.Month. Kinds 1 to 5 are found only in the first format: see format1Period.
const (
	// Its length and its slots, in nanoseconds by the timeline. One with no slots has been removed.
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
	// No numbers. The Spec.Tenant of the counter in the next record is in place of the group.
	tenantRecord = 21
	// The time of a save, by the timeline, and the timeline's lead over the date. Both are in nanoseconds.
	timelineRecord = 22
	// A jump's from, to and lead, in nanoseconds, and its keepUntil. Its windows are in place of the group.
	// One with no numbers says that there is no jump.
	jumpRecord = 23
)

// firstIdleInterval is how soon the uptime is saved when nothing else is. The interval doubles while the store
// stays idle. Uptime that is not saved is forgotten at a restart, and old quotas are kept for that much longer.
const firstIdleInterval = 10 * time.Minute

// A Journal follows a table's quotas, its record of usage and its long windows, as a log of records. Except where a method
// says otherwise it is for one goroutine. It reads each counter as it makes the record, so a later record is never the older.
//
// The journal marks a counter as saved before it reads it. A call looks at the mark after it has changed the
// counter, and if it is set, clears it and lists the counter. So no change is missed, and few calls take the mutex.
type Journal struct {
	table       *Table
	windowsOver int64
	hasChanges  chan struct{}

	mu               sync.Mutex
	changed          []change
	overrides        []byte
	overridesChanged bool

	// These belong to the goroutine that saves.
	record       saved.Record
	now          int64
	timeline     timeline
	jump         *jump // It is nil if there is none.
	jumpChanged  bool
	leadChanged  bool
	saveAll      bool                 // The log's windows are dated wrongly, so every counter is to be saved again.
	redated      map[savedID]struct{} // These are the log's windows when a jump was undone, until the next save.
	savedUptime  int64
	nextTenant   string // Restore holds a tenantRecord here.
	idleInterval time.Duration
}

// A savedID is the identity of a counter in the log. Each string is bounded by text.Bound.
type savedID struct{ group, name, part string }

// A change names a counter that is to be saved.
type change struct {
	group   string
	counter *counter
}

// Follow returns a journal that keeps the windows longer than windowsOver. It is for before the table's first call.
func (t *Table) Follow(windowsOver time.Duration) *Journal {
	j := &Journal{table: t, windowsOver: int64(windowsOver), hasChanges: make(chan struct{}, 1), idleInterval: firstIdleInterval}
	_, j.timeline.epoch = t.recheck()
	j.timeline.floor = j.timeline.epoch
	t.journal = j
	t.Served.Follow(func() { signal(j.hasChanges) })
	return j
}

// Changed returns a channel that receives when AppendChanges may have something to add.
func (j *Journal) Changed() <-chan struct{} { return j.hasChanges }

// UntilUptimeIsDue returns how soon AppendChanges will have something to add even if nothing changes.
func (j *Journal) UntilUptimeIsDue() time.Duration {
	return j.idleInterval - time.Duration(j.table.uptime()-j.savedUptime)*time.Microsecond
}

// keeps reports whether windows of this length are saved. j may be nil.
func (j *Journal) keeps(window int64) bool { return j != nil && window > j.windowsOver }

// noteChange follows every change to a counter. Every charge calls it, so it must stay small enough to be inlined.
func (c *call) noteChange(k *counter) {
	if k.saved.Load() {
		c.listChange(k)
	}
}

func (c *call) listChange(k *counter) {
	k.saved.Store(false)
	j := c.table.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	j.changed = append(j.changed, change{group: c.ref.id, counter: k})
	signal(j.hasChanges)
}

// Overrides returns some bytes that are saved with the rest. Any goroutine may call it.
func (j *Journal) Overrides() []byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	return bytes.Clone(j.overrides)
}

// SetOverrides sets what Overrides returns. Any goroutine may call it.
func (j *Journal) SetOverrides(data []byte) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.overrides = bytes.Clone(data)
	j.overridesChanged = true
	signal(j.hasChanges)
}

// AppendChanges adds a record of each counter that has changed since it last had one.
func (j *Journal) AppendChanges(log []byte) []byte {
	j.mu.Lock()
	changed, overridesChanged := j.changed, j.overridesChanged
	j.changed = make([]change, 0, len(changed))
	j.overridesChanged = false
	j.mu.Unlock()

	j.readClock()
	before := len(log)
	for _, change := range changed {
		log = j.appendChange(log, change)
	}
	log = j.appendClockChanges(log)
	for row := range j.table.Served.ChangedRows() {
		log = j.appendRow(log, row)
	}
	log = j.appendLosses(log, j.table.Served.ChangedLosses())
	if overridesChanged {
		log = j.appendOverrides(log)
	}
	switch {
	case len(log) > before:
		j.idleInterval = firstIdleInterval
	case j.UntilUptimeIsDue() <= 0:
		j.idleInterval = min(2*j.idleInterval, maxWindow)
	case j.leadChanged, j.timeline.lead > 0:
		// The next run drops the lead if its date is past the last save, so even an idle store saves the time as it closes.
	default:
		return log
	}
	j.leadChanged = false
	return j.appendSaveTime(log)
}

// appendChange looks the counter up, since the one that changed may have been removed, and another made.
func (j *Journal) appendChange(log []byte, change change) []byte {
	l := change.counter.label.Value()
	id := savedID{change.group, l.name, change.counter.part()}
	c := call{table: j.table, ref: j.table.openBounded(id.group)}
	if k := c.find(id.hash(l)); k != nil {
		if longer := j.appendCounter(log, &c.ref, k); len(longer) > len(log) {
			return longer
		}
	}
	if l.kind != Rolling {
		return log
	}
	j.begin(id, false, windowRecord, 0)
	return j.record.Append(log)
}

// hash returns the counter's hash within its group.
func (id savedID) hash(l label) uint64 {
	return withBoundedPart(nameHash(id.name, l.kind, l.period), id.part)
}

// All yields a record of everything. Each is valid until the next.
func (j *Journal) All() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		j.readClock()
		encoded := j.appendSaveTime(nil)
		encoded = j.appendJump(encoded)
		encoded = j.appendOverrides(encoded)
		encoded = j.appendLosses(encoded, j.table.Served.Losses())
		if !yield(encoded) {
			return
		}
		for row := range j.table.Served.AllRows() {
			encoded = j.appendRow(encoded[:0], row)
			if !yield(encoded) {
				return
			}
		}
		j.readClock()
		for ref := range j.table.records() {
			for _, k := range ref.record.counters() {
				encoded = j.appendCounter(encoded[:0], &ref, k)
				if !yield(encoded) {
					return
				}
			}
		}
	}
}

// begin starts the journal's one record anew.
func (j *Journal) begin(id savedID, flag bool, kind int64, numbers ...int64) {
	j.record.ID = [3]string{id.group, id.name, id.part}
	j.record.Numbers = append(append(j.record.Numbers[:0], 0, kind), numbers...)
	if flag {
		j.record.Numbers[0] = 1
	}
}

func (j *Journal) appendOverrides(log []byte) []byte {
	j.begin(savedID{group: string(j.Overrides())}, false, overridesRecord)
	return j.record.Append(log)
}

// appendSaveTime adds the time of a save, by the uptime and by the timeline.
func (j *Journal) appendSaveTime(log []byte) []byte {
	j.begin(savedID{}, false, timelineRecord, j.timeline.epoch+j.now, j.timeline.lead)
	log = j.record.Append(log)
	j.savedUptime = j.table.uptime()
	j.begin(savedID{}, false, uptimeRecord, j.savedUptime)
	return j.record.Append(log)
}

// appendCounter adds nothing unless k exists, and is Periodic or a long window.
func (j *Journal) appendCounter(log []byte, ref *Ref, k *counter) []byte {
	l := k.label.Value()
	id := savedID{ref.id, l.name, k.part()}
	switch l.kind {
	case Rolling:
		return j.appendWindow(log, id, k)
	case Periodic:
		c := call{table: j.table, ref: *ref}
		defer c.end()
		if c.lock() && k.hash.Load() != 0 {
			return j.appendQuotaLocked(log, id, k)
		}
	case InFlight: // Its calls end with the process.
	}
	return log
}

func (j *Journal) appendTenant(log []byte, tenant string) []byte {
	if tenant == "" {
		return log
	}
	j.begin(savedID{group: tenant}, false, tenantRecord)
	return j.record.Append(log)
}

func (j *Journal) appendWindow(log []byte, id savedID, k *counter) []byte {
	p := k.page.Load()
	if p == nil || !j.keeps(p.Window()) {
		return log
	}
	k.saved.Store(true)
	if k.page.Load() != p {
		return j.appendWindow(log, id, k)
	}
	var v window.View
	v.Read(p, j.now, p.Window())
	log = j.appendTenant(log, k.label.Value().tenant)
	j.begin(id, k.label.Value().untrusted, windowRecord, p.Window())
	j.record.Numbers = v.Export(j.record.Numbers, j.timeline.epoch)
	return j.record.Append(log)
}

func (j *Journal) appendQuotaLocked(log []byte, id savedID, k *counter) []byte {
	k.saved.Store(true)
	l, q := k.label.Value(), &k.extra.quota
	log = j.appendTenant(log, l.tenant)
	j.begin(id, l.untrusted, quotaRecord, int64(l.period), q.KeepUntil)
	for _, s := range q.Spans {
		month := int64(record.Number(s.Label.Month))
		j.record.Numbers = append(j.record.Numbers, s.Start, s.End, month, s.Used, s.Granted, int64(s.Staleness))
	}
	return j.record.Append(log)
}
