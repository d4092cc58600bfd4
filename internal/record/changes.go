package record

import (
	"iter"
	"math"
	"sync"
	"sync/atomic"
)

// changes lists what has yet to be saved, for a record that is followed.
//
// A row is marked as saved before it is read. Add looks at the mark after it has added, and if the mark
// is set, clears it and lists the row. So no change is missed, and few calls take the mutex.
type changes struct {
	notify func() // It is nil unless the record is followed.
	lost   atomic.Bool

	mu   sync.Mutex
	rows []changedRow
}

type changedRow struct {
	page *page
	row  *row
}

func (c *changes) noteRow(p *page, w *row) {
	if !w.saved.Swap(false) || c.notify == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rows = append(c.rows, changedRow{p, w})
	c.notify()
}

func (c *changes) noteLoss() {
	if !c.lost.Swap(true) && c.notify != nil {
		c.notify()
	}
}

// Follow has r keep track of its changes, so that it can be saved. It is for before the first Add.
// notify is called when there is something new to save, and must not block.
func (r *Record) Follow(notify func()) { r.changes.notify = notify }

// ChangedRows yields the rows that have grown since it last yielded them. The caller must take them all.
func (r *Record) ChangedRows() iter.Seq[Row] {
	return func(yield func(Row) bool) {
		r.changes.mu.Lock()
		changed := r.changes.rows
		r.changes.rows = nil
		r.changes.mu.Unlock()
		for _, c := range changed {
			c.row.saved.Store(true)
			if !yield(c.page.copyOf(c.row)) {
				return
			}
		}
	}
}

// ChangedLosses is [Record.Losses] if units have been lost since it was last called, and otherwise nil.
func (r *Record) ChangedLosses() []Loss {
	if !r.changes.lost.Swap(false) {
		return nil
	}
	return r.Losses()
}

// AllRows yields every row.
func (r *Record) AllRows() iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for _, p := range r.pages.All() {
			if !p.each(yield) {
				return
			}
		}
	}
}

// Losses returns the loss of each page that has one.
func (r *Record) Losses() (losses []Loss) {
	for _, p := range r.pages.All() {
		if units := p.lost.Load(); units > 0 {
			losses = append(losses, Loss{Span: p.span, HasPart: p.hasPart, Units: units})
		}
	}
	return losses
}

// RestoreRow sets a row to what was saved, even past the cap. That is not a change.
func (r *Record) RestoreRow(saved Row) {
	w := r.page(saved.Span, saved.Part != "").insert(r.hash(&saved.Key), saved.Key, math.MaxInt)
	w.units.Store(saved.Units)
	w.full.Store(saved.Full)
}

// RestoreLoss sets a page's loss to what was saved. That is not a change.
func (r *Record) RestoreLoss(saved Loss) { r.page(saved.Span, saved.HasPart).lost.Store(saved.Units) }
