package record

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

const (
	// maxPendingBytes bounds a lane's rows while Redis is away. The lanes then hold about a million between them.
	maxPendingBytes = 10 << 20
	// rowOverhead is about what a row takes in memory besides its id.
	rowOverhead = 112
)

// A change adds units to a row.
type change struct {
	at    page
	id    string
	units int64
}

func (c *change) size() int { return len(c.id) + rowOverhead }

func sortByPage(changes []*change) {
	slices.SortFunc(changes, func(a, b *change) int {
		x, y := a.at.book, b.at.book
		return cmp.Or(x.month.Sub(y.month), cmp.Compare(x.period, y.period), flag(x.split)-flag(y.split), a.at.number-b.at.number)
	})
}

func flag(b bool) int {
	if b {
		return 1
	}
	return 0
}

// usage is what a node served in one lane over some time.
type usage struct {
	changes map[changeKey]*change
	bytes   int
	served  map[book]interval // when each book's changes were served
	dropped map[book]interval // when there was no room for them
}

type changeKey struct {
	book book
	id   string
}

// pending is a lane's usage that is in no batch yet.
type pending struct {
	lose func(units int64)
	// filling signals that the pending usage is growing large, and should be sent early.
	filling chan struct{}
	// added is the sum of all the units that were ever kept. It may wrap.
	added atomic.Uint64

	mu     sync.Mutex
	usage  usage
	closed bool
}

func (p *pending) add(at page, id []byte, units, now int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		p.lose(units)
		return
	}
	u := &p.usage
	if u.changes == nil {
		*u = usage{changes: map[changeKey]*change{}, served: map[book]interval{}, dropped: map[book]interval{}}
	}

	c := u.changes[changeKey{at.book, string(id)}]
	if c == nil {
		if u.bytes >= maxPendingBytes {
			p.lose(units)
			widen(u.dropped, at.book, interval{now, now})
			return
		}
		c = &change{at: at, id: string(id)}
		u.changes[changeKey{at.book, c.id}] = c
		u.bytes += c.size()
		if u.bytes > maxPendingBytes/8 {
			select {
			case p.filling <- struct{}{}:
			default:
			}
		}
	}
	before := c.units
	c.units = addCapped(before, units)
	p.added.Add(uint64(c.units - before)) //nolint:gosec // It has not fallen.
	widen(u.served, at.book, interval{now, now})
}

// take returns the usage and forgets it. If closed is set, there will be no more.
func (p *pending) take() (u usage, closed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	u, p.usage = p.usage, usage{}
	return u, p.closed
}

func (p *pending) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
}
