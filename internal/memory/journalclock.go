package memory

import (
	"slices"
	"time"
)

// This file keeps a wrong date from erasing saved windows. Only the date can say how long a store was closed, so:
//
//   - A date that is earlier than the last save is not believed. Windows are dated by a timeline, which
//     goes on from that save, and is the same as the date again once the date has caught up.
//   - A date that is much later is believed, since it looks just like a long stop. But the windows that lose usage
//     by that jump are kept aside. If a later run's date falls within the jump, their usage is put back.
//
// Quotas need neither, since each span has its own dates.

const (
	// minJump is the shortest stop that counts as a jump. Ordinary restarts are shorter.
	minJump = int64(time.Hour)
	// minUndo is how far the date must go back to undo a jump. A time server's corrections are smaller.
	minUndo = int64(time.Minute)
	// minDateChange is the least change of date that is followed during a run. No two readings agree exactly.
	minDateChange = time.Second
)

// A timeline dates the saved windows. Its times are Unix nanoseconds.
type timeline struct {
	epoch int64 // It is the timeline's reading when the table's time is zero.
	floor int64 // It is the least that the epoch may be, and starts as the run's first epoch.
	lead  int64 // It is how far the timeline is ahead of the date.
}

// A jump is the time that passed between two runs, if the later one's date was right. A file keeps only
// its longest, so a store that is often stopped holds at most one more copy of its windows.
type jump struct {
	from, to  int64  // These are by the timeline.
	lead      int64  // It is the timeline's lead before the jump.
	keepUntil int64  // It is the uptime by which the windows have surely expired.
	windows   []byte // It is a log of the windows as they were before the jump.
}

// contains reports whether the jump skipped t. A nil jump skipped nothing.
func (jump *jump) contains(t int64) bool { return jump != nil && jump.from <= t && t < jump.to }

// readClock sets j.now. If the system's date has been set, the timeline follows it, and every
// window is saved again. But a date that goes back by minJump or more is followed only to the floor.
func (j *Journal) readClock() {
	now, unixEpoch := j.table.recheck()
	j.now = now
	setBy := time.Duration(unixEpoch + j.timeline.lead - j.timeline.epoch)
	if setBy.Abs() < minDateChange {
		return
	}
	if isSmall := setBy.Abs() < time.Duration(minJump); isSmall {
		j.timeline.floor = min(j.timeline.floor, j.timeline.epoch+int64(setBy))
	}
	epoch := max(unixEpoch, j.timeline.floor)
	if epoch != j.timeline.epoch {
		j.saveAll = true
	}
	j.timeline.epoch = epoch
	j.timeline.lead = epoch - unixEpoch
	j.leadChanged = true
}

// resumeTimeline goes on from the last save in a log, and tells r of any jump that begins or is undone.
func (j *Journal) resumeTimeline(log []byte, r *restoring) error {
	now, unixEpoch := j.table.recheck()
	date := unixEpoch + now
	savedAt, savedLead := date, int64(0)
	err := j.readEach(log, func() error {
		switch id, _, kind, n := j.justRead(); {
		case kind == timelineRecord && len(n) == 2:
			savedAt, savedLead = n[0], n[1]
		case kind == jumpRecord && len(n) == 4:
			j.jump = &jump{from: n[0], to: n[1], lead: n[2], keepUntil: n[3], windows: []byte(id.group)}
		case kind == jumpRecord && len(n) == 0:
			j.jump = nil
		case kind == timelineRecord, kind == jumpRecord:
			return errBadRecord
		}
		return nil
	})
	if err != nil {
		return err
	}

	undoesJump := func(t int64) bool { return j.jump.contains(t) && savedAt-t >= minUndo }
	var lead int64
	switch {
	case undoesJump(date):
		err = j.undoJump(r, savedAt-date)
	case j.jump != nil && undoesJump(date+j.jump.lead):
		// The date is as far behind the timeline as it was before the jump.
		lead = j.jump.lead
		err = j.undoJump(r, savedAt-date-lead)
	case date < savedAt:
		// The saved lead makes the stop count. A larger one is needed if the date has gone back again.
		lead = max(savedLead, savedAt-date)
	}
	j.now = now
	j.timeline = timeline{epoch: unixEpoch + lead, floor: unixEpoch + lead, lead: lead}
	j.leadChanged = lead != savedLead

	skipped := date + lead - savedAt
	isLongest := j.jump == nil || skipped > j.jump.to-j.jump.from
	if r.returned == nil && skipped >= minJump && isLongest {
		r.newJump = &jump{from: savedAt, to: date + lead, lead: savedLead}
		r.skipped = map[savedID]savedWindow{}
	}
	return err
}

// undoJump gives r the windows that were kept aside. The timeline is going back by setBack.
func (j *Journal) undoJump(r *restoring, setBack int64) error {
	windows := j.jump.windows
	r.undoneFrom, r.setBack = j.jump.from, setBack
	j.redated = map[savedID]struct{}{}
	j.jump, j.jumpChanged, j.saveAll = nil, true, true
	r.returned = map[savedID]savedWindow{}
	return j.readEach(windows, func() error {
		switch id, flag, kind, n := j.justRead(); {
		case kind == tenantRecord:
			j.nextTenant = id.group
		case kind == windowRecord && len(n) > 2:
			r.returned[id] = j.newSavedWindow(flag, slices.Clone(n))
		default:
			return errBadRecord
		}
		return nil
	})
}

// applyJump returns a window as it is to be restored. If a jump is being undone, the window gets back the
// usage that it lost. If a new jump takes usage from it, a copy is kept aside.
func (j *Journal) applyJump(r *restoring, id savedID, w savedWindow) savedWindow {
	if earlier, ok := r.returned[id]; ok {
		w = w.withOlderSlots(earlier)
	}
	if r.returned != nil {
		j.redated[id] = struct{}{}
		return w.movedBack(r.undoneFrom, r.setBack)
	}
	if r.newJump == nil {
		return w
	}
	delete(r.skipped, id)
	if w.expiresDuring(r.newJump) {
		w.slots = slices.Clone(w.slots)
		r.skipped[id] = w
	}
	return w
}

// expiresDuring reports whether any of w's slots was live before a jump, and is not after it.
func (w savedWindow) expiresDuring(jump *jump) bool {
	var stamp int64
	for rest := w.slots; len(rest) >= 2; rest = rest[2:] {
		stamp += rest[0]
		if expiry := stamp + w.length; jump.from < expiry && expiry <= jump.to {
			return true
		}
	}
	return false
}

// withOlderSlots returns w, with those slots of an earlier copy that are older than all of its own.
func (w savedWindow) withOlderSlots(earlier savedWindow) savedWindow {
	if len(w.slots) < 2 {
		return earlier
	}
	var slots []int64
	var stamp int64
	for rest := earlier.slots; len(rest) >= 2 && stamp+rest[0] < w.slots[0]; rest = rest[2:] {
		stamp += rest[0]
		slots = append(slots, rest[0], rest[1])
	}
	slots = append(slots, w.slots[0]-stamp)
	w.slots = append(slots, w.slots[1:]...)
	return w
}

// movedBack returns w with the slots that are later than from moved back, though not to before from.
// So usage that was charged under a wrong date keeps the age that it had at the last save.
func (w savedWindow) movedBack(from, by int64) savedWindow {
	w.slots = slices.Clone(w.slots)
	var stamp, previous int64
	for i := 0; i+1 < len(w.slots); i += 2 {
		stamp += w.slots[i]
		moved := stamp
		if stamp > from {
			moved = max(stamp-by, from)
		}
		w.slots[i] = moved - previous
		previous = moved
	}
	return w
}

// finishJump is called once the whole log is read. It restores the windows that only
// an undone jump has, and makes the new jump the file's, if it took any usage.
func (j *Journal) finishJump(r *restoring) {
	for id, w := range r.returned {
		c := call{table: j.table, ref: j.table.openBounded(id.group)}
		if c.find(id.hash(label{name: id.name, kind: Rolling})) == nil {
			j.restoreWindow(id, w)
		}
	}
	for id, w := range r.skipped {
		next := r.newJump
		next.windows = j.appendTenant(next.windows, w.tenant)
		j.begin(id, w.untrusted, windowRecord, w.length)
		j.record.Numbers = append(j.record.Numbers, w.slots...)
		next.windows = j.record.Append(next.windows)
		next.keepUntil = max(next.keepUntil, j.table.uptime()+time.Duration(w.length).Microseconds())
		j.jump, j.jumpChanged = next, true
	}
	if j.jumpChanged || j.leadChanged {
		signal(j.hasChanges)
	}
}

// appendClockChanges adds the records that a change of date calls for.
func (j *Journal) appendClockChanges(log []byte) []byte {
	if j.jump != nil && j.table.uptime() >= j.jump.keepUntil {
		j.jump, j.jumpChanged = nil, true
	}
	if j.jumpChanged {
		log = j.appendJump(log)
	}
	// Those that have expired must not be read again with their wrong dates. The rest are saved below.
	for id := range j.redated {
		j.begin(id, false, windowRecord, 0)
		log = j.record.Append(log)
	}
	j.redated = nil
	if j.saveAll {
		for ref := range j.table.records() {
			for _, k := range ref.record.counters() {
				log = j.appendCounter(log, &ref, k)
			}
		}
	}
	j.jumpChanged, j.saveAll = false, false
	return log
}

// appendJump adds the jump, or a record that there is none.
func (j *Journal) appendJump(log []byte) []byte {
	if j.jump == nil {
		j.begin(savedID{}, false, jumpRecord)
	} else {
		j.begin(savedID{group: string(j.jump.windows)}, false, jumpRecord, j.jump.from, j.jump.to, j.jump.lead, j.jump.keepUntil)
	}
	return j.record.Append(log)
}
