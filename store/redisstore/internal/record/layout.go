package record

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/store"
)

// Every key is a hash with no expiry. For lane 3, they are:
//
//	PREFIX:record1:{r3}               the lane's state, whose fields are in state.go
//	PREFIX:record1:{r3}:BOOK          the book's index: how many rows were ever made in each page, and in "all"
//	PREFIX:record1:{r3}:BOOK:PAGE     a page: the units of each row, by its id
//
// A book is the rows of one month and kind of period, such as 2027-01.4. The rows of split rules are a separate
// book, such as 2027-01.4.split, since they expire sooner. Both the state and the index count a book's rows, so
// if a key is evicted or loses rows, the counts disagree from then on.
//
// Stored rows depend on laneCount, pages, locate and appendRowID. None of them can change without a migration.
const laneCount = 16

func laneKey(prefix string, lane int) string {
	return prefix + ":record1:{r" + strconv.Itoa(lane) + "}"
}

func (l *lane) indexKey(b book) string { return l.key + ":" + b.String() }

func (l *lane) pageKey(p page) string { return l.indexKey(p.book) + ":" + strconv.Itoa(p.number) }

func newNodeName() string { return rand.Text()[:16] }

type book struct {
	month  store.YearMonth
	period store.Period
	split  bool
}

const splitSuffix = ".split"

func (b book) String() string {
	name := b.month.String() + "." + strconv.Itoa(int(b.period))
	if b.split {
		name += splitSuffix
	}
	return name
}

func parseBook(name string) (b book, err error) {
	name, b.split = strings.CutSuffix(name, splitSuffix)
	_, err = fmt.Sscanf(name, "%d-%d.%d", &b.month.Year, &b.month.Month, &b.period)
	return b, err
}

// pages returns how many pages b has in each lane. With a million tenants, a page has one or two thousand rows, or more for hours.
func (b book) pages() int {
	switch b.period {
	case store.Hour, store.Day:
		return 1024
	case store.Week:
		return 256
	default:
		return 64
	}
}

// expired reports whether b is past its retention at now, in every time zone.
func (b book) expired(now time.Time) bool {
	months := 13
	if b.split || b.period == store.Hour {
		months = 2
	}
	const mostBehind = 12 * time.Hour
	return store.MonthOf(now.UTC().Add(-mostBehind)).Sub(b.month) > months
}

type page struct {
	book   book
	number int
}

// locate returns where a row is kept. The hash is FNV-1a, with its high bits folded into the low ones.
func locate(id []byte, b book) (lane int, at page) {
	hash := uint64(14695981039346656037)
	for _, c := range id {
		hash = (hash ^ uint64(c)) * 1099511628211
	}
	n := int((hash ^ hash>>32) & math.MaxInt32)
	return n % laneCount, page{book: b, number: n / laneCount % b.pages()}
}

// importedMark follows the id of a row that came from the first format.
const importedMark = "i"

// appendRowID writes the span's start and length in seconds, as varints, and then each name after its length.
func appendRowID(b []byte, row *store.Row) []byte {
	b = binary.AppendVarint(b, row.Start.Unix())
	b = binary.AppendVarint(b, row.End.Unix()-row.Start.Unix())
	for _, name := range [...]string{text.Keep(row.Group), text.Keep(row.Name), text.Bound(row.Part), text.Keep(row.Unit)} {
		b = binary.AppendVarint(b, int64(len(name)))
		b = append(b, name...)
	}
	return b
}

var errCorruptRow = errors.New("a row is corrupt")

func parseRow(id, units string) (row store.Row, err error) {
	whole := true
	number := func() int64 {
		n, size := binary.Varint([]byte(id[:min(len(id), binary.MaxVarintLen64)]))
		whole = whole && size > 0
		id = id[max(size, 0):]
		return n
	}
	start := number()
	row.Start = time.Unix(start, 0).UTC()
	row.End = time.Unix(start+number(), 0).UTC()
	for _, name := range [...]*string{&row.Group, &row.Name, &row.Part, &row.Unit} {
		length := number()
		if length < 0 || length > int64(len(id)) {
			return row, errCorruptRow
		}
		*name, id = id[:length], id[length:]
	}
	row.Used, err = strconv.ParseInt(units, 10, 64)
	if err != nil || row.Used < 0 || !whole || id != "" && id != importedMark {
		return row, errCorruptRow
	}
	return row, nil
}

// addCapped adds two numbers that are not negative.
func addCapped(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }

// An interval is two Unix times in milliseconds, and includes both.
type interval struct{ from, to int64 }

func (i interval) String() string { return fmt.Sprint(i.from, " ", i.to) }

func (i interval) touches(start, end time.Time) bool {
	return i.from < end.UnixMilli() && start.UnixMilli() <= i.to
}

// widen makes m[key] cover i too.
func widen[K comparable](m map[K]interval, key K, i interval) {
	if old, found := m[key]; found {
		i = interval{min(i.from, old.from), max(i.to, old.to)}
	}
	m[key] = i
}
