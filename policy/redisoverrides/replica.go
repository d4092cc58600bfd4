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
	e.stamp = stamp{
		Version: previous.Version + 1,
		AtMs:    now.UnixMilli(),
		UntilMs: max(previous.UntilMs, e.override.Until.UnixMilli()),
	}
	return e
}

func (e entry) isTombstone() bool { return e.Version > 0 && e.record == "" }

// aged returns what must still be kept of e, which is the zero entry once it is over.
func (e entry) aged(now time.Time) entry {
	cutoff := now.Add(-grace)
	switch {
	case e.UntilMs < cutoff.UnixMilli():
		return entry{}
	case e.record != "" && e.override.Until.Before(cutoff):
		// It has ended, but a longer one that it replaced must stay away.
		return entry{}.after(e.stamp, now)
	default:
		return e
	}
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
	rawStamp   string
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
	known  map[string]entry
	// latestEndMs is the latest end of any record or stamp that the copy has held.
	latestEndMs int64

	// pending has the ids that the next plan must review. A plan looks at no
	// others, so that a change costs the same among any number of overrides.
	pending map[string]bool
	// tombstones has the AtMs of each clear that is remembered.
	tombstones map[string]int64
	// faults says why each record that was left out is unreadable.
	faults map[string]error
}

func newReplica(target targetFunc) *replica {
	return &replica{
		target: target, stored: map[string]storedEntry{}, known: map[string]entry{},
		pending: map[string]bool{}, tombstones: map[string]int64{}, faults: map[string]error{},
	}
}

// loadAll replaces the copy with the fields of the whole hash.
func (r *replica) loadAll(fields map[string]string) {
	r.reviewAll()
	maps.DeleteFunc(r.stored, func(id string, _ storedEntry) bool {
		return fields[recordPrefix+id] == "" && fields[stampPrefix+id] == ""
	})
	for field := range fields {
		if strings.HasPrefix(field, recordPrefix) || strings.HasPrefix(field, stampPrefix) {
			_, id, _ := strings.Cut(field, ":")
			r.load(id, fields[recordPrefix+id], fields[stampPrefix+id])
		}
	}
}

// load copies one id's fields.
func (r *replica) load(id, record, rawStamp string) {
	r.pending[id] = true
	if record == "" && rawStamp == "" {
		delete(r.stored, id)
		return
	}
	if old := r.stored[id]; old.record == record && old.rawStamp == rawStamp {
		return
	}
	s := storedEntry{entry: entry{stamp: decodeStamp(rawStamp), record: record}, rawStamp: rawStamp}
	if record != "" {
		s.override, s.unreadable = decode(r.target(id), record)
		// A record with no stamp is the first version.
		s.Version = max(s.Version, 1)
		s.UntilMs = max(s.UntilMs, s.override.Until.UnixMilli())
	}
	r.stored[id] = s
	r.latestEndMs = max(r.latestEndMs, s.UntilMs)
	if s.unreadable == nil {
		r.remember(id, s.entry)
	}
}

// remember notes a change, unless a later one is known.
func (r *replica) remember(id string, e entry) {
	r.known[id] = later(e, r.known[id])
	r.pending[id] = true
}

// reviewAll makes the next plan cover every id.
func (r *replica) reviewAll() {
	for id := range r.stored {
		r.pending[id] = true
	}
	for id := range r.known {
		r.pending[id] = true
	}
}

// latest returns the id's latest change.
func (r *replica) latest(id string) entry { return later(r.stored[id].entry, r.known[id]) }

// change returns the update that makes e the id's latest change.
func (r *replica) change(id string, e entry, now time.Time) update {
	e = e.after(r.latest(id).stamp, now)
	// Redis may have lost an earlier change that only another node knows. The
	// time puts this one after it, and keeps even a clear of nothing for a while.
	e.Version = max(e.Version, now.UnixMicro())
	e.UntilMs = max(e.UntilMs, now.UnixMilli())
	return update{id: id, from: r.stored[id], to: e}
}

// fault reports one of the records that had to be left out, or nil.
func (r *replica) fault() error {
	for id, err := range r.faults {
		// The id is not shown, since it may hold a key's value.
		o := r.target(id)
		return fmt.Errorf("an override of %.80q for tenant %.80q is unreadable, so set or clear it: %w", cmp.Or(o.Rule, "main"), o.Tenant, err)
	}
	return nil
}

// A plan is what the Set and the hash should hold for the ids that were reviewed.
type plan struct {
	overrides []policy.Override
	// absent has the tenant, rule and key of each id that has no override.
	absent []policy.Override
	// updates restore what Redis has lost, and delete what has ended.
	updates []update
}

// plan reviews the pending ids, and forgets the changes that no longer matter.
func (r *replica) plan(now time.Time) plan {
	var p plan
	wanted := map[string]entry{}
	for id := range r.pending {
		delete(r.faults, id)
		delete(r.tombstones, id)
		e, stored := r.latest(id), r.stored[id]
		if stored.unreadable != nil && e.record == stored.record {
			// Its end is unknown, so it stays until someone sets or clears it.
			r.faults[id] = stored.unreadable
			p.absent = append(p.absent, r.target(id))
			continue
		}
		e = e.aged(now)
		if e.isTombstone() {
			r.tombstones[id] = e.AtMs
		}
		wanted[id] = e
	}
	for _, id := range r.excessTombstones() {
		delete(r.tombstones, id)
		wanted[id] = entry{}
	}

	r.pending = map[string]bool{}
	for id, e := range wanted {
		if e.Version == 0 {
			delete(r.known, id)
		}
		if e.record != "" {
			p.overrides = append(p.overrides, e.override)
		} else {
			p.absent = append(p.absent, r.target(id))
		}
		stored, isStored := r.stored[id]
		unwanted := isStored && e.Version == 0
		if unwanted || e.stamp != stored.stamp || e.record != stored.record {
			p.updates = append(p.updates, update{id: id, from: stored, to: e})
			// The update may fail, so the id is pending until the copy shows it.
			r.pending[id] = true
		}
	}
	return p
}

// excessTombstones returns the ids of the oldest clears, if there are more than maxTombstones.
func (r *replica) excessTombstones() []string {
	excess := len(r.tombstones) - maxTombstones
	if excess <= 0 {
		return nil
	}
	oldestFirst := slices.SortedFunc(maps.Keys(r.tombstones), func(a, b string) int {
		return cmp.Or(cmp.Compare(r.tombstones[a], r.tombstones[b]), cmp.Compare(a, b))
	})
	return oldestFirst[:excess]
}
