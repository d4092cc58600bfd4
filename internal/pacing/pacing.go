// Package pacing has a tenant's streams wait in turn for their shared budget.
//
// If every waiting stream asked the store by itself, thousands would wake for
// each unit that came free, and the quickest would always get it. In a line only
// the first asks, and the rest sleep with no timer.
package pacing

import (
	"container/list"
	"context"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"
)

// Lines holds a line for each tenant that has streams waiting. It is safe for
// concurrent use.
type Lines struct {
	byTenant *xsync.Map[string, *line]
	tickets  atomic.Int64 // While there are none, no message needs a look-up.
}

// A line lets as many streams ask at once as the budget last had room for, and
// at least one. So a budget that frees many units at once is not handed out one
// round trip at a time.
type line struct {
	waiting list.List // It holds each waiting Ticket.
	asking  int
}

// A Ticket is one stream's place in a line.
type Ticket struct {
	lines  *Lines
	tenant string
	turn   chan struct{}
	place  *list.Element // It is nil while the stream has its turn.
}

// New returns Lines in which nobody waits.
func New() *Lines { return &Lines{byTenant: xsync.NewMap[string, *line]()} }

// Waiting reports whether the tenant has a line, which a new message must join.
func (ls *Lines) Waiting(tenant string) bool {
	if ls.tickets.Load() == 0 {
		return false
	}
	_, ok := ls.byTenant.Load(tenant)
	return ok
}

// Join takes the last place in the tenant's line. The caller must Leave.
func (ls *Lines) Join(tenant string) *Ticket {
	ls.tickets.Add(1)
	t := &Ticket{lines: ls, tenant: tenant, turn: make(chan struct{}, 1)}
	t.withLine(func(l *line) {
		t.place = l.waiting.PushBack(t)
		l.callLocked(1)
	})
	return t
}

// withLine runs f with t's line locked. A line exists only while it has streams.
func (t *Ticket) withLine(f func(*line)) {
	t.lines.byTenant.Compute(t.tenant, func(l *line, found bool) (*line, xsync.ComputeOp) {
		if !found {
			l = new(line)
		}
		f(l)
		if l.asking == 0 {
			return nil, xsync.DeleteOp
		}
		return l, xsync.UpdateOp
	})
}

// Wait returns when it is t's turn to ask, or with ctx's error.
func (t *Ticket) Wait(ctx context.Context) error {
	select {
	case <-t.turn:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Yield is for a stream that had its turn and found no room. If others are
// asking too, it goes back to the front of the line. Otherwise it keeps its turn,
// and Yield reports true: it is the one that must wait for the budget.
func (t *Ticket) Yield() (first bool) {
	t.withLine(func(l *line) {
		first = l.asking == 1
		if !first {
			l.asking--
			t.place = l.waiting.PushFront(t)
		}
	})
	return first
}

// Leave gives up t's place or turn. The budget has room for so many more messages.
func (t *Ticket) Leave(room int64) {
	defer t.lines.tickets.Add(-1)
	t.withLine(func(l *line) {
		if t.place != nil {
			l.waiting.Remove(t.place)
		} else {
			l.asking--
		}
		l.callLocked(max(room, 1))
	})
}

// callLocked gives turns from the front until n streams are asking.
func (l *line) callLocked(n int64) {
	for int64(l.asking) < n && l.waiting.Len() > 0 {
		t := l.waiting.Remove(l.waiting.Front()).(*Ticket)
		t.place = nil
		l.asking++
		t.turn <- struct{}{}
	}
}
