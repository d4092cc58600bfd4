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

// Restore puts a log's counters back, even past the table's cap. It is for before the table's first call.
func (j *Journal) Restore(log []byte) error {
	j.readClock()
	old := map[savedID]format1Period{}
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
	j.table.sweep()
	j.table.Served.RemoveOld()
	return nil
}

// restoreRecord acts on the record that was just read. If that is a period of the
// first format, it goes into old, since only a counter's last record is to be migrated.
func (j *Journal) restoreRecord(old map[savedID]format1Period) error {
	if len(j.record.Numbers) < 2 {
		return errBadRecord
	}
	id := savedID{j.record.ID[0], j.record.ID[1], j.record.ID[2]}
	flag, kind, n := j.record.Numbers[0] == 1, j.record.Numbers[1], j.record.Numbers[2:]
	switch {
	case kind == windowRecord && len(n) > 0:
		j.restoreWindow(id, flag, n[0], n[1:])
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
		old[id] = newFormat1Period(flag, calendar.Period(kind), n)
	default:
		return errBadRecord
	}
	return nil
}

func (j *Journal) restoreWindow(id savedID, untrusted bool, length int64, slots []int64) {
	l := label{name: id.name, kind: Rolling, untrusted: untrusted}
	p, oldest := window.Import(slots, j.unixEpoch, length, j.now)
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
	l := label{name: id.name, kind: Periodic, period: period, untrusted: untrusted}
	j.put(id, l, func(k *counter) { k.extra.quota = q })
}

// put replaces a counter with one that fill fills in, or removes it if fill is nil. The sweeper
// is not told: it must not run until the whole log has been read, and Restore then sweeps.
func (j *Journal) put(id savedID, l label, fill func(*counter)) {
	l.tenant, j.nextTenant = j.nextTenant, ""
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
