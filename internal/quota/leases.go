package quota

// A lease is units that one live call holds.
type lease struct {
	id        uint64
	held      int64
	spent     int64 // how much of its spending the span has heard of
	renewedAt int64

	previous, next *lease
}

// leases are a span's leases, by id and in the order of their last renewal. All last equally
// long, so the first in that order is the next to lapse, and no call looks at the rest.
type leases struct {
	byID map[uint64]*lease
	ring lease // It is no lease: its next is the oldest, and its previous the newest.
	held int64 // by all of them
}

func newLeases() *leases {
	ls := &leases{byID: map[uint64]*lease{}}
	ls.ring.previous = &ls.ring
	ls.ring.next = &ls.ring
	return ls
}

// find returns a lease, or nil. ls may be nil.
func (ls *leases) find(id uint64) *lease {
	if ls == nil || id == 0 {
		return nil
	}
	return ls.byID[id]
}

// open adds a lease that holds nothing. It has no place in the order until it is renewed.
func (ls *leases) open(id uint64, spent int64) *lease {
	l := &lease{id: id, spent: spent}
	l.previous = l
	l.next = l
	ls.byID[id] = l
	return l
}

func (ls *leases) renew(l *lease, held, now int64) {
	ls.held += held - l.held
	l.held = held
	l.renewedAt = now

	l.unlink()
	l.previous = ls.ring.previous
	l.next = &ls.ring
	l.previous.next = l
	l.next.previous = l
}

func (ls *leases) remove(l *lease) {
	ls.held -= l.held
	l.unlink()
	delete(ls.byID, l.id)
}

func (l *lease) unlink() {
	l.previous.next = l.next
	l.next.previous = l.previous
}

// lapse removes the leases whose time is up. One that was renewed far in the future
// goes too, or a clock that was set back would keep it for as long.
func (ls *leases) lapse(now int64) {
	for oldest := ls.ring.next; oldest != &ls.ring; oldest = ls.ring.next {
		if age := now - oldest.renewedAt; -LeaseTime < age && age < LeaseTime {
			return
		}
		ls.remove(oldest)
	}
}
