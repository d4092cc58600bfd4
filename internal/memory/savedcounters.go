package memory

import "iter"

// Saves reports whether the counters of s outlast the process.
func (t *Table) Saves(s *Spec) bool {
	return t.journal != nil && (s.Kind == Periodic || t.journal.keeps(s.Window))
}

// A SavedCounter describes a counter that may be from an earlier run.
type SavedCounter struct {
	// Tenant is the group that its Spec's Tenant named.
	Group, Tenant Ref
	// SpecHash is its Spec's Hash.
	SpecHash uint64
	Part     string
	EmptyAt  int64
}

// SavedCounters yields the counters that have a part and are not empty, if the table is saved. It holds no lock as it yields.
func (t *Table) SavedCounters() iter.Seq[SavedCounter] {
	return func(yield func(SavedCounter) bool) {
		if t.journal == nil {
			return
		}
		now := t.Now()
		for ref := range t.records() {
			for _, k := range ref.record.counters() {
				if k.part() == "" {
					continue
				}
				c, l := call{table: t, ref: ref, now: now}, k.label.Value()
				saved := SavedCounter{
					Group: ref, Tenant: t.openBounded(l.tenant),
					SpecHash: nameHash(l.name, l.kind, l.period), Part: k.part(), EmptyAt: c.emptyAt(k),
				}
				if saved.EmptyAt > now && !yield(saved) {
					return
				}
			}
		}
	}
}
