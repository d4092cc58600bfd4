package record

import (
	"slices"
	"time"

	"github.com/puzpuzpuz/xsync/v4"
)

const (
	// KeptMonths is for how many months after its own a row is kept.
	KeptMonths = 13
	// briefMonths takes the place of KeptMonths for rows that are hourly or have a part.
	briefMonths = 2
	// longestProof is the longest span whose start shows that a month has come. It leaves
	// out years: with many anchors, one wrong reading of the clock begins one in every month.
	longestProof = 48 * 24 * time.Hour
)

// A Month is a count of months from January of the year 0.
type Month int32

// MonthOf returns the month that t is in, in t's own zone.
func MonthOf(t time.Time) Month { return Month(12*t.Year() + int(t.Month()-time.January)) }

func idOf(span Span, hasPart bool) pageID {
	id := pageID{start: span.Start, end: span.End, month: span.Month, period: uint16(span.Period)}
	if hasPart {
		id.hasPart = 1
	}
	return id
}

// page returns a page, which it opens if need be.
func (r *Record) page(span Span, hasPart bool) *page {
	id := idOf(span, hasPart)
	if p, found := r.pages.Load(id); found {
		return p
	}
	r.monthsMu.Lock()
	defer r.monthsMu.Unlock()
	if p, found := r.pages.Load(id); found {
		return p
	}
	p := &page{span: span, hasPart: hasPart, rows: xsync.NewMap[uint64, *row]()}
	r.months[span.Month] = append(r.months[span.Month], p)
	r.pages.Store(id, p)
	provesItsMonth := span.End-span.Start <= longestProof.Microseconds()
	if began := MonthOf(time.UnixMicro(span.Start).UTC()); provesItsMonth && !r.lived[began] {
		r.lived[began] = true
		r.removeOldLocked(p)
	}
	return p
}

func (r *Record) pagesOf(month Month) []*page {
	r.monthsMu.Lock()
	defer r.monthsMu.Unlock()
	return slices.Clone(r.months[month])
}

// RemoveOld removes the rows that have been kept for long enough. Add does
// so by itself as each month begins, so this is only for after rows have been restored.
func (r *Record) RemoveOld() {
	r.monthsMu.Lock()
	defer r.monthsMu.Unlock()
	r.removeOldLocked(nil)
}

// removeOldLocked spares one page, which has just been opened.
func (r *Record) removeOldLocked(spared *page) {
	now := r.config.ThisMonth()
	for month, pages := range r.months {
		age := min(int(now-month), r.provenAgeLocked(month))
		r.months[month] = slices.DeleteFunc(pages, func(p *page) bool {
			old := p != spared && age > r.monthsToKeep(p)
			if old {
				r.pages.Delete(idOf(p.span, p.hasPart))
			}
			return old
		})
		if len(r.months[month]) == 0 {
			delete(r.months, month)
		}
	}
}

func (r *Record) monthsToKeep(p *page) int {
	if p.hasPart || p.span.Period == r.config.Hourly {
		return briefMonths
	}
	return KeptMonths
}

// provenAgeLocked returns how old a month is at least, without the clock's word, which may be years ahead.
//
// The proof is an unbroken run of later months in which spans began, since a clock that jumps leaves no long run.
// The run's last month is not counted, because a clock that is a few weeks ahead looks like a month that has come.
func (r *Record) provenAgeLocked(month Month) (age int) {
	for last := range r.lived {
		run := 0
		for m := last; m > month && r.lived[m]; m-- {
			run++
		}
		age = max(age, run-1)
	}
	return age
}

// Expired reports whether a month is too old to be listed: by the clock, or because its rows may have been removed.
func (r *Record) Expired(month Month) bool {
	if r.config.ThisMonth()-month > KeptMonths {
		return true
	}
	r.monthsMu.Lock()
	defer r.monthsMu.Unlock()
	_, kept := r.months[month]
	return !kept && r.provenAgeLocked(month) > KeptMonths
}
