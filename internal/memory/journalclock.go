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

// minJump is the least that the date must skip for that to be noted. Ordinary restarts are shorter.
const minJump = int64(time.Hour)

// A timeline dates the saved windows. Its times are Unix nanoseconds.
type timeline struct {
	epoch int64 // It is the timeline's reading when the table's time is zero.
	floor int64 // The epoch is never less than this, in one run.
	lead  int64 // It is how far the timeline is ahead of the date.
}

// A jump is the time that passed between two runs, if the later one's date was right. A file keeps only
// its longest, so a store that is often stopped holds at most one more copy of its windows.
type jump struct {
	from, to  int64  // These are by the timeline.
	lead      int64  // It is the timeline's, before the jump.
	keepUntil int64  // It is the uptime by which the windows have surely expired.
	windows   []byte // It is a log of the windows as they were before the jump.
}

// contains reports whether the jump skipped t. A nil jump skipped nothing.
func (jump *jump) contains(t int64) bool { return jump != nil && jump.from <= t && t < jump.to }

func (j *Journal) readClock() {
	now, unixEpoch := j.table.recheck()
	epoch := max(unixEpoch, j.timeline.floor)
	if dateWasSet := max(epoch-j.timeline.epoch, j.timeline.epoch-epoch) >= minJump; dateWasSet {
		j.saveAll = true
	}
	j.now = now
	j.timeline.epoch = epoch
	j.timeline.lead = epoch - unixEpoch
}

// resumeTimeline goes on from the last save in a log, and tells r of any jump that begins or is taken back.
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

	var lead int64
	switch {
	case j.jump.contains(date):
		err = j.takeBackJump(r)
	case j.jump != nil && j.jump.contains(date+j.jump.lead):
		lead = j.jump.lead
		err = j.takeBackJump(r)
	case date < savedAt:
		// If the date has gone forward since the last save, it still says how long the store was closed.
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

// takeBackJump gives r the windows that were kept aside.
func (j *Journal) takeBackJump(r *restoring) error {
	windows := j.jump.windows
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

// applyJump returns a window with the usage that a jump took from it. If a new jump takes some, it keeps the window aside.
func (j *Journal) applyJump(r *restoring, id savedID, w savedWindow) savedWindow {
	if earlier, ok := r.returned[id]; ok {
		return w.after(earlier)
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

// after returns w, with those slots of an earlier copy that are older than all of its own.
func (w savedWindow) after(earlier savedWindow) savedWindow {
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

// finishJump follows the last record of the log.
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
	if j.saveAll {
		for ref := range j.table.records() {
			for _, k := range ref.record.counters() {
				log = j.appendCounter(log, &ref, k)
			}
		}
	}
	if j.leadChanged {
		log = j.appendUptime(log)
	}
	j.jumpChanged, j.leadChanged, j.saveAll = false, false, false
	return log
}

func (j *Journal) appendJump(log []byte) []byte {
	if j.jump == nil {
		j.begin(savedID{}, false, jumpRecord)
	} else {
		j.begin(savedID{group: string(j.jump.windows)}, false, jumpRecord, j.jump.from, j.jump.to, j.jump.lead, j.jump.keepUntil)
	}
	return j.record.Append(log)
}
