package memory

import (
	"bytes"
	"errors"

	"github.com/tenantlimit/tenantlimit/internal/calendar"
	"github.com/tenantlimit/tenantlimit/internal/record"
	"github.com/tenantlimit/tenantlimit/internal/window"
)

// spanNumbers is how many numbers a quota's record has for each span.
const spanNumbers = 6

var errBadRecord = errors.New("a record is of no known kind")

// restoring is what Restore remembers from one record to the next.
type restoring struct {
	// old has the periods of the first format, since only a counter's last record is to be migrated.
	old map[savedID]format1Period
	// newJump is the jump since the last save, or nil. skipped has the windows that it takes usage from.
	newJump *jump
	skipped map[savedID]savedWindow
	// returned has the windows of a jump that is being undone, and is nil if none is.
	returned map[savedID]savedWindow
	// undoneFrom is where that jump began, and setBack is how far the timeline goes back from the last save.
	undoneFrom, setBack int64
}

// Restore puts a log's counters back, even past the table's cap. It is for before the table's first call.
func (j *Journal) Restore(log []byte) error {
	r := &restoring{old: map[savedID]format1Period{}}
	if err := j.resumeTimeline(log, r); err != nil {
		return err
	}
	if err := j.readEach(log, func() error { return j.restoreRecord(r) }); err != nil {
		return err
	}
	j.finishJump(r)
	for id, period := range r.old {
		j.migrate(id, period)
	}
	j.table.sweep()
	j.table.Served.RemoveOld()
	return nil
}

// readEach reads each of a log's records into j.record, and calls use.
func (j *Journal) readEach(log []byte, use func() error) error {
	for rest := bytes.NewBuffer(log); rest.Len() > 0; {
		if err := j.record.Read(rest); err != nil {
			return err
		}
		if len(j.record.Numbers) < 2 {
			return errBadRecord
		}
		if err := use(); err != nil {
			return err
		}
	}
	return nil
}

// justRead returns the parts of the record that readEach has read. Its numbers are good until the next.
func (j *Journal) justRead() (id savedID, flag bool, kind int64, numbers []int64) {
	r := &j.record
	return savedID{r.ID[0], r.ID[1], r.ID[2]}, r.Numbers[0] == 1, r.Numbers[1], r.Numbers[2:]
}

// restoreRecord acts on the record that was just read.
func (j *Journal) restoreRecord(r *restoring) error {
	id, flag, kind, n := j.justRead()
	switch {
	case kind == windowRecord && len(n) > 0:
		j.restoreWindow(id, j.applyJump(r, id, j.newSavedWindow(flag, n)))
	case kind == timelineRecord, kind == jumpRecord: // resumeTimeline has read these.
	case kind == quotaRecord:
		return j.restoreQuota(id, flag, n)
	case kind == rowRecord:
		return j.restoreRow(id, flag, n)
	case kind == lossRecord:
		return j.restoreLoss(flag, n)
	case kind == overridesRecord:
		j.overrides = append([]byte(nil), id.group...)
	case kind == tenantRecord:
		j.nextTenant = id.group
	case kind == uptimeRecord && len(n) == 1:
		j.table.earlierUptime.Store(n[0])
		j.savedUptime = n[0]
	case int64(calendar.Hour) <= kind && kind <= int64(calendar.Year) && len(n) == format1Numbers:
		r.old[id] = newFormat1Period(flag, calendar.Period(kind), n)
	default:
		return errBadRecord
	}
	return nil
}

// A savedWindow is a windowRecord, with the tenantRecord that came before it.
type savedWindow struct {
	untrusted bool
	tenant    string
	length    int64
	slots     []int64 // Each is two numbers: its timestamp less that of the slot before, and its units.
}

func (j *Journal) newSavedWindow(untrusted bool, n []int64) savedWindow {
	return savedWindow{untrusted: untrusted, tenant: j.takeTenant(), length: n[0], slots: n[1:]}
}

// takeTenant returns the tenant of the counter that was just read.
func (j *Journal) takeTenant() string {
	tenant := j.nextTenant
	j.nextTenant = ""
	return tenant
}

func (j *Journal) restoreWindow(id savedID, w savedWindow) {
	l := label{name: id.name, kind: Rolling, untrusted: w.untrusted, tenant: w.tenant}
	p, oldest := window.Import(w.slots, j.timeline.epoch, w.length, j.now)
	if p == nil {
		j.put(id, l, nil)
		return
	}
	j.put(id, l, func(k *counter) {
		k.page.Store(p)
		k.since.Store(oldest)
	})
}

func (j *Journal) restoreQuota(id savedID, untrusted bool, n []int64) error {
	if len(n)%spanNumbers != 2 {
		return errBadRecord
	}
	q := quotaCounter{KeepUntil: n[1]}
	for rest := n[2:]; len(rest) > 0; rest = rest[spanNumbers:] {
		bounds := record.Span{Start: rest[0], End: rest[1], Month: record.Month(rest[2])}
		s := newQuotaSpan(new(bounds.InCalendar()))
		s.Used, s.Granted, s.Staleness = rest[3], rest[4], uint8(rest[5])
		q.Spans = append(q.Spans, s)
	}
	j.putQuota(id, calendar.Period(n[0]), untrusted, q)
	return nil
}

func (j *Journal) putQuota(id savedID, period calendar.Period, untrusted bool, q quotaCounter) {
	for i := range q.Spans {
		q.Spans[i].Generation = j.table.generations.Add(1)
	}
	l := label{name: id.name, kind: Periodic, period: period, untrusted: untrusted, tenant: j.takeTenant()}
	j.put(id, l, func(k *counter) { k.extra.quota = q })
}

// put replaces a counter with one that fill fills in, or removes it if fill is nil. The sweeper
// is not told: it must not run until the whole log has been read, and Restore then sweeps.
func (j *Journal) put(id savedID, l label, fill func(*counter)) {
	ref := j.table.openBounded(id.group)
	c := call{table: j.table, ref: ref}
	defer c.end()
	hash := id.hash(l)
	if old := c.find(hash); old != nil && c.lock() {
		c.removeLocked(old)
		c.unlock() // This frees a record that had no other counter, so that the new one is again a record's first.
	}
	if fill == nil || !c.lock() {
		return
	}
	k := c.newCounterLocked(l, id.part)
	fill(k)
	k.saved.Store(true)
	j.table.addKeys(l.untrusted, 1)
	c.addLocked(hash, k)
}
