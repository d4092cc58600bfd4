package redisoverrides

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	// grace is how long the hash keeps what has ended, in case Redis's clock is
	// ahead of the nodes'. write.lua has the same figure.
	grace = time.Hour
	// maxTombstones bounds the clears that are remembered. The oldest go first.
	maxTombstones = 10_000
)

// An entry is one change to one override. It has no record if it is a clear.
type entry struct {
	stamp
	record   string
	override policy.Override
}

func entryFor(o policy.Override) entry { return entry{record: encode(o), override: o} }

// after returns e stamped as the change that follows previous.
func (e entry) after(previous stamp, now time.Time) entry {
	replaced := previous.digests()
	e.stamp = stamp{
		Version:  previous.Version + 1,
		AtMs:     now.UnixMilli(),
		UntilMs:  max(previous.UntilMs, e.override.Until.UnixMilli()),
		Digest:   digest(e.record),
		Replaced: strings.Join(replaced[:min(len(replaced), maxReplaced)], " "),
	}
	return e
}

// later returns the later of two changes, which must outlast both. Redis settles
// a tie, so that nodes do not undo each other.
func later(stored, known entry) entry {
	winner := stored
	if known.Version > stored.Version {
		winner = known
	}
	winner.UntilMs = max(stored.UntilMs, known.UntilMs)
	return winner
}

// A storedEntry is what the hash holds for an id.
type storedEntry struct {
	entry
	rawStamp string
	// stamped is false if the stamp is missing, or is for an earlier record.
	stamped    bool
	unreadable error
}

// An update replaces an id's fields, provided that they are still as read.
type update struct {
	id   string
	from storedEntry
	to   entry
}

// A replica is a copy of the hash, and the latest change that this node has seen
// for each id. Where the two differ, the greater version wins. It does no I/O,
// and every time that it is given is Redis's.
type replica struct {
	target targetFunc
	stored map[string]storedEntry
	// known takes a change only once Redis has its stamp. Until then, a clear by
	// a node that writes no stamps would leave no trace, and look like a loss.
	known map[string]entry
	// changed is set if either map has changed since the last plan.
	changed bool
}

func newReplica(target targetFunc) *replica {
	return &replica{target: target, stored: map[string]storedEntry{}, known: map[string]entry{}}
}

// loadAll replaces the copy with the fields of the whole hash.
func (r *replica) loadAll(fields map[string]string) {
	maps.DeleteFunc(r.stored, func(id string, _ storedEntry) bool {
		return fields[recordPrefix+id] == "" && fields[stampPrefix+id] == ""
	})
	for field := range fields {
		if strings.HasPrefix(field, recordPrefix) || strings.HasPrefix(field, stampPrefix) {
			_, id, _ := strings.Cut(field, ":")
			r.load(id, fields[recordPrefix+id], fields[stampPrefix+id])
		}
	}
	r.changed = true
}

// load copies one id's fields.
func (r *replica) load(id, record, rawStamp string) {
	r.changed = true
	if record == "" && rawStamp == "" {
		delete(r.stored, id)
		return
	}
	if old := r.stored[id]; old.record == record && old.rawStamp == rawStamp {
		return
	}
	s := storedEntry{entry: entry{stamp: decodeStamp(rawStamp), record: record}, rawStamp: rawStamp}
	s.stamped = s.Version > 0 && s.Digest == digest(record)
	if record != "" {
		s.override, s.unreadable = decode(r.target(id), record)
	}
	r.stored[id] = s
	if s.stamped && s.unreadable == nil {
		r.remember(id, s.entry)
	}
}

// remember notes a change that Redis has held, unless a later one is known.
func (r *replica) remember(id string, e entry) {
	r.known[id] = later(e, r.known[id])
	r.changed = true
}

// latest returns the id's latest change, stamped.
func (r *replica) latest(id string, now time.Time) entry {
	stored, found := r.stored[id]
	known := r.known[id]
	if !found {
		return known
	}
	if stored.stamped {
		return later(stored.entry, known)
	}
	// A node that writes no stamps has made this change, after the stamp beside
	// it. If Redis has lost later stamps, a record that they name is one that has
	// come back, and any other is new.
	previous := stored.stamp
	isNew := stored.record != "" && !slices.Contains(known.digests(), digest(stored.record))
	if isNew && known.Version > previous.Version {
		previous = known.stamp
	}
	return later(stored.after(previous, now), known)
}

// change returns the update that makes e the id's latest change.
func (r *replica) change(id string, e entry, now time.Time) update {
	e = e.after(r.latest(id, now).stamp, now)
	// Redis may have lost an earlier change that only another node knows. The
	// time puts this one after it, and keeps even a clear of nothing for a while.
	e.Version = max(e.Version, now.UnixMicro())
	e.UntilMs = max(e.UntilMs, now.UnixMilli())
	return update{id: id, from: r.stored[id], to: e}
}

// latestEndMs returns the latest end of any record or stamp in the copy.
func (r *replica) latestEndMs() int64 {
	var latest int64
	for _, stored := range r.stored {
		latest = max(latest, stored.UntilMs, stored.override.Until.UnixMilli())
	}
	return latest
}

// A plan is what the Set and the hash should hold.
type plan struct {
	madeAt    time.Time
	overrides []policy.Override
	// updates restore what Redis has lost, add missing stamps, and delete what has ended.
	updates []update
	// unreadable reports one of the records that had to be left out.
	unreadable error
}

// plan settles every id, and forgets the changes that no longer matter.
func (r *replica) plan(now time.Time) plan {
	p := plan{madeAt: now}
	wanted := r.wanted(now)
	maps.DeleteFunc(r.known, func(id string, _ entry) bool { return wanted[id].Version == 0 })
	r.changed = false

	for id, stored := range r.stored {
		if _, kept := wanted[id]; !kept {
			p.updates = append(p.updates, update{id: id, from: stored})
		}
	}
	for id, e := range wanted {
		stored := r.stored[id]
		if stored.unreadable != nil && e.record == stored.record {
			// The id is not shown, since it may hold a key's value.
			o := r.target(id)
			p.unreadable = fmt.Errorf("an override of %.80q for tenant %.80q is unreadable, so set or clear it: %w", cmp.Or(o.Rule, "main"), o.Tenant, stored.unreadable)
			continue
		}
		if e.record != "" {
			p.overrides = append(p.overrides, e.override)
		}
		if e.stamp != stored.stamp || e.record != stored.record {
			p.updates = append(p.updates, update{id: id, from: stored, to: e})
		}
	}
	return p
}

// wanted returns each id's latest change, less those that are over.
func (r *replica) wanted(now time.Time) map[string]entry {
	wanted := maps.Clone(r.known)
	for id := range r.stored {
		wanted[id] = r.latest(id, now)
	}

	cutoff := now.Add(-grace)
	var tombstones []string
	for id, e := range wanted {
		switch stored := r.stored[id]; {
		case stored.unreadable != nil && e.record == stored.record:
			// Its end is unknown, so it stays until someone sets or clears it.
		case e.UntilMs < cutoff.UnixMilli():
			delete(wanted, id)
		case e.record == "":
			tombstones = append(tombstones, id)
		case e.override.Until.Before(cutoff):
			// It has ended, but a longer one that it replaced must stay away.
			wanted[id] = entry{}.after(e.stamp, now)
			tombstones = append(tombstones, id)
		}
	}
	if excess := len(tombstones) - maxTombstones; excess > 0 {
		slices.SortFunc(tombstones, func(a, b string) int {
			return cmp.Or(cmp.Compare(wanted[a].AtMs, wanted[b].AtMs), cmp.Compare(a, b))
		})
		for _, id := range tombstones[:excess] {
			delete(wanted, id)
		}
	}
	return wanted
}
