// Package record adds up what was served, in rows that only grow.
//
// The rows of one span are on a page, and those that have a part on a page of their own. Each page has
// a cap. So a flood of new names costs a bounded amount in each span, and takes no room from
// another span, and rows with a part take none from rows without. Units that do not fit are counted as lost.
package record

import (
	"hash/maphash"
	"iter"
	"math"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/puzpuzpuz/xsync/v4"

	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// maxPart is the length of the longest part that is kept whole.
	maxPart = 128
	// maxUnits is where a row stops. It leaves room for very many additions to be under way without overflow.
	maxUnits = math.MaxInt64 / 2
)

// A Span is one period of some calendar.
type Span struct {
	Start, End int64 // in Unix microseconds
	Month      Month // the one that it is listed under
	Period     uint8 // its kind, such as a day
}

// A Key names a row within a span.
type Key struct{ Group, Name, Part, Unit string }

// A Row is a copy of one sum.
type Row struct {
	Span
	Key
	Units int64
	// Full says that the row can grow no further, and may be short.
	Full bool
}

// A Loss is the units of one page that did not fit.
type Loss struct {
	Span
	HasPart bool
	Units   int64
}

// Config is what a [Record] is made with.
type Config struct {
	// MaxRows caps the rows of each span that have no part, and MaxPartRows those that have one.
	MaxRows, MaxPartRows int
	// Hourly is the Period whose rows are kept for only a short time.
	Hourly uint8
	// ThisMonth reads the clock.
	ThisMonth func() Month
}

// A Record is safe for concurrent use. Adding to a row that exists takes no lock.
type Record struct {
	config Config
	seed   maphash.Seed
	pages  *xsync.Map[pageID, *page]
	lost   atomic.Int64

	// monthsMu is held to add or remove a page.
	monthsMu sync.Mutex
	months   map[Month][]*page
	lived    map[Month]bool // the months in which a span began

	changes changes
}

// A pageID has no padding, so that it is hashed in one step.
type pageID struct {
	start, end int64
	month      Month
	period     uint16
	hasPart    uint16
}

type page struct {
	span    Span
	hasPart bool
	rows    *xsync.Map[uint64, *row] // by the hash of the group and the part
	count   atomic.Int64
	lost    atomic.Int64
}

type row struct {
	key   Key
	next  *row // It has the same hash: most often, it is the same tenant's row for another rule.
	units atomic.Int64
	full  atomic.Bool
	saved atomic.Bool // See changes.
}

// New returns an empty record.
func New(config Config) *Record {
	return &Record{
		config: config,
		seed:   maphash.MakeSeed(),
		pages:  xsync.NewMap[pageID, *page](),
		months: map[Month][]*page{},
		lived:  map[Month]bool{},
	}
}

// ShortPart returns a part as rows have it: whole, or if it is long, its beginning and a digest.
func ShortPart(part string) string {
	if len(part) <= maxPart {
		return part
	}
	return text.Label(part)
}

// Add adds units, which are positive and at most a trillion, to a row.
func (r *Record) Add(span Span, key Key, units int64) {
	key.Group = text.Keep(key.Group)
	key.Part = ShortPart(key.Part)
	p := r.page(span, key.Part != "")
	hash := r.hash(&key)
	first, _ := p.rows.Load(hash)
	found := first.find(&key)
	if found == nil {
		found = p.insert(hash, key, r.capOf(p))
	}
	if found == nil {
		r.lose(p, units)
		return
	}
	if found.units.Add(units) > maxUnits {
		found.units.Add(-units)
		found.full.Store(true)
		r.lose(p, units)
	}
	if found.saved.Load() {
		r.changes.noteRow(p, found)
	}
}

func (r *Record) hash(key *Key) uint64 {
	hash := maphash.String(r.seed, key.Group)
	if key.Part != "" {
		hash += 3 * maphash.String(r.seed, key.Part)
	}
	return hash
}

// capOf returns how many rows p may have. A page that has lost units takes
// no new row, even under a higher cap, since that row could be short.
func (r *Record) capOf(p *page) int {
	switch {
	case p.lost.Load() > 0:
		return 0
	case p.hasPart:
		return r.config.MaxPartRows
	}
	return r.config.MaxRows
}

func (w *row) find(key *Key) *row {
	for w != nil && w.key != *key {
		w = w.next
	}
	return w
}

// insert returns a key's row, which it makes if need be, or nil if there is no room.
func (p *page) insert(hash uint64, key Key, maxRows int) (found *row) {
	p.rows.Compute(hash, func(first *row, _ bool) (*row, xsync.ComputeOp) {
		found = first.find(&key)
		if found != nil {
			return first, xsync.CancelOp
		}
		if p.count.Add(1) > int64(maxRows) {
			p.count.Add(-1)
			return first, xsync.CancelOp
		}
		found = &row{key: key.clone(), next: first}
		found.saved.Store(true)
		return found, xsync.UpdateOp
	})
	return found
}

// clone holds all four strings in one copy, which keeps none of the caller's memory alive.
func (k Key) clone() Key {
	all := strings.Clone(k.Group + k.Name + k.Part + k.Unit)
	nameAt := len(k.Group)
	partAt := nameAt + len(k.Name)
	unitAt := partAt + len(k.Part)
	return Key{Group: all[:nameAt], Name: all[nameAt:partAt], Part: all[partAt:unitAt], Unit: all[unitAt:]}
}

func (r *Record) lose(p *page, units int64) {
	for _, total := range []*atomic.Int64{&r.lost, &p.lost} {
		if total.Load() < maxUnits {
			total.Add(units)
		}
	}
	r.changes.noteLoss()
}

// Lost returns the units that have not fitted since the record was made. It leaves out losses that were restored.
func (r *Record) Lost() int64 { return r.lost.Load() }

// LostIn returns the units of a month that did not fit.
func (r *Record) LostIn(month Month) (units int64) {
	for _, p := range r.pagesOf(month) {
		units += min(p.lost.Load(), maxUnits-units)
	}
	return units
}

// Rows yields the rows of one month and kind of period, each once. It holds no lock while it yields.
func (r *Record) Rows(month Month, period uint8) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		for _, p := range r.pagesOf(month) {
			if p.span.Period == period && !p.each(yield) {
				return
			}
		}
	}
}

// each reports whether yield took every row.
func (p *page) each(yield func(Row) bool) bool {
	for _, w := range p.rows.All() {
		for ; w != nil; w = w.next {
			// A row is empty for a moment after it is made.
			if copied := p.copyOf(w); copied.Units > 0 && !yield(copied) {
				return false
			}
		}
	}
	return true
}

func (p *page) copyOf(w *row) Row {
	return Row{Span: p.span, Key: w.key, Units: w.units.Load(), Full: w.full.Load()}
}
