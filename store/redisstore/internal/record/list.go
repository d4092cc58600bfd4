package record

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/store"
)

const (
	// One script reads small pages together, up to this many rows or pages.
	readRows, readPageLimit = 500, 100
	// mostPreallocated keeps a count that is corrupt from taking all memory.
	mostPreallocated = 1 << 20
	// attempts is how many times a list tries a step that fails because of resharding or a rollback.
	attempts = 20
)

var (
	errLostMeanwhile    = errors.New("the server lost data while the list was being read")
	errTroubleMeanwhile = errors.New("nodes were recovering from a fault while the list was being read")
)

// Rows implements [store.Ledger.Rows].
func (r *Record) Rows(ctx context.Context, month store.YearMonth, period store.Period) iter.Seq2[store.Row, error] {
	return func(yield func(store.Row, error) bool) {
		l := &list{record: r, month: month, period: period, now: r.now()}
		if err := l.run(ctx, func(row store.Row) bool { return yield(row, nil) }); err != nil {
			yield(store.Row{}, fmt.Errorf("the record of %v: %w", month, err))
		}
	}
}

// A list is one call of Rows.
type list struct {
	record *Record
	month  store.YearMonth
	period store.Period
	now    time.Time

	imported   int64 // What nodes of the first format served before this time is in the record.
	births     [laneCount]int64
	patience   time.Time // Until then, the list may wait for other nodes to recover from an outage.
	incomplete bool
}

func (l *list) run(ctx context.Context, yield func(store.Row) bool) (err error) {
	if l.period < store.Hour || l.period > store.Year {
		return fmt.Errorf("there is no period %d", l.period)
	}
	if (book{month: l.month, period: store.Month}).expired(l.now) {
		return store.ErrExpired
	}
	if l.imported, err = l.record.importForList(ctx); err != nil {
		return err
	}
	l.patience = time.Now().Add(checkEvery + sendEvery)
	states, err := l.prepareAll(ctx)
	if err != nil {
		return err
	}
	for _, s := range states {
		l.learnBirths(s)
	}

	for i, ln := range l.record.lanes {
		var rows []store.Row
		err := retry(ctx, func() (err error) {
			// A lane that seemed empty may have been first written just after it was read. Another lane would then know
			// of it.
			if states[i] == nil || states[i].born == 0 && l.births[i] != 0 {
				if states[i], err = l.prepare(ctx, ln); err != nil {
					return err
				}
			}
			rows, err = l.readLane(ctx, ln, states[i])
			states[i] = nil
			return err
		})
		if err != nil {
			return err
		}
		for _, row := range rows {
			if !yield(row) {
				return nil
			}
		}
	}
	if l.incomplete {
		return store.ErrIncomplete
	}
	return nil
}

// retry repeats a step while it fails with a temporary error.
func retry(ctx context.Context, step func() error) error {
	for attempt := 1; ; attempt++ {
		err := step()
		passing := errors.Is(err, errTroubleMeanwhile) || slices.ContainsFunc([]string{"TRYAGAIN", "ASK", "MOVED"},
			func(code string) bool { return redis.HasErrorPrefix(err, code) })
		if !passing || attempt == attempts || !pause(ctx, retryAfter) {
			return err
		}
	}
}

// prepareAll prepares the lanes a few at a time, which leaves most of the client's connections to calls.
func (l *list) prepareAll(ctx context.Context) (states [laneCount]*state, _ error) {
	var errs [4]error
	var workers sync.WaitGroup
	for w := range errs {
		workers.Go(func() {
			for i := w; i < laneCount && errs[w] == nil; i += len(errs) {
				errs[w] = retry(ctx, func() (err error) {
					states[i], err = l.prepare(ctx, l.record.lanes[i])
					return err
				})
			}
		})
	}
	workers.Wait()
	return states, cmp.Or(errs[:]...)
}

// prepare sends this node's usage to a lane, and returns the lane's state.
// Just after an outage, it gives the other nodes a moment to send theirs, so that they are not taken for dead.
func (l *list) prepare(ctx context.Context, ln *lane) (*state, error) {
	if err := l.sendOwn(ctx, ln); err != nil {
		return nil, err
	}
	for {
		s, err := ln.readState(ctx)
		if err != nil {
			return nil, err
		}
		isRecent := func(gap interval) bool { return gap.to > l.now.Add(-reportSlack).UnixMilli() }
		if !slices.ContainsFunc(s.gaps(), isRecent) || time.Now().After(l.patience) || !pause(ctx, retryAfter) {
			return s, nil
		}
	}
}

func (l *list) sendOwn(ctx context.Context, ln *lane) error {
	select {
	case <-l.record.open.Done():
		return nil // Close has sent what it could.
	default:
	}
	if !l.record.started.Load() {
		return nil
	}
	return ln.send(ctx, true)
}

func (l *list) learnBirths(s *state) {
	for i, word := range s.births[:min(len(s.births), laneCount)] {
		if born, err := strconv.ParseInt(word, 10, 64); err == nil && (l.births[i] == 0 || born < l.births[i]) {
			l.births[i] = born
		}
	}
}

// readLane returns a lane's rows, which are at least as new as s.
func (l *list) readLane(ctx context.Context, ln *lane, s *state) (rows []store.Row, err error) {
	gaps := s.gaps()
	if born := l.births[ln.number]; born != 0 && s.born == 0 {
		gaps = append(gaps, interval{0, math.MaxInt64})
	} else if born != 0 && s.born > born {
		gaps = append(gaps, interval{0, s.born})
	}
	monthStart := time.Date(l.month.Year, l.month.Month, 1, 0, 0, 0, 0, time.UTC)
	short := touchesAny(gaps, monthStart, monthStart.AddDate(0, 1, 0))
	settled := min(s.settled(l.now), l.imported)

	hasRead := false
	for _, split := range []bool{false, true} {
		b := book{month: l.month, period: l.period, split: split}
		loss, hasLoss := s.losses[b]
		// A state that has been lost may not know of rows that are left.
		mayHaveRows := s.books[b] > 0 || hasLoss || len(gaps) > 0 || s.born == 0
		if b.expired(l.now) || !mayHaveRows {
			continue
		}
		hasRead = true
		reader := bookReader{lane: ln, book: b, rows: rows}
		if err := reader.read(ctx); err != nil {
			return nil, err
		}
		short = short || hasLoss || reader.damaged
		for i := len(rows); i < len(reader.rows); i++ {
			row := &reader.rows[i]
			row.Month = l.month
			row.Final = row.End.UnixMilli() <= settled
			row.Incomplete = row.Incomplete || hasLoss && loss.touches(row.Start, row.End) || touchesAny(gaps, row.Start, row.End)
			short = short || row.Incomplete
		}
		rows = reader.rows
	}

	if hasRead {
		if err := l.checkNothingLostSince(ctx, ln, s); err != nil {
			return nil, err
		}
	}
	l.incomplete = l.incomplete || short
	return rows, nil
}

func (l *list) checkNothingLostSince(ctx context.Context, ln *lane, s *state) error {
	if err := l.sendOwn(ctx, ln); err != nil {
		return err
	}
	after, err := ln.readState(ctx)
	if err != nil {
		return err
	}
	if after.batches < s.batches || after.joined < s.joined {
		return errLostMeanwhile
	}
	if !maps.Equal(after.troubles, s.troubles) {
		return errTroubleMeanwhile
	}
	return nil
}

func touchesAny(intervals []interval, start, end time.Time) bool {
	return slices.ContainsFunc(intervals, func(i interval) bool { return i.touches(start, end) })
}

// readIndex returns the state's count of a book's rows, and then the book's index.
var readIndex = redis.NewScript(`
local reply = redis.call('HGETALL', KEYS[2])
table.insert(reply, 1, redis.call('HGET', KEYS[1], ARGV[1]) or '0')
return reply`)

// readPages returns, for each page, how many rows were ever made in it, and its ids and units.
var readPages = redis.NewScript(`
local reply = {}
for i, number in ipairs(ARGV) do
  reply[i] = redis.call('HGETALL', KEYS[i + 1])
  table.insert(reply[i], redis.call('HGET', KEYS[1], number) or '0')
end
return reply`)

// A bookReader appends one lane's rows of a book to rows.
type bookReader struct {
	lane *lane
	book book
	rows []store.Row

	unindexed bool // The index and the state disagree, so any page may be short.
	damaged   bool
}

func (r *bookReader) read(ctx context.Context) error {
	words, err := r.lane.record.run(ctx, readIndex, []string{r.lane.key, r.lane.indexKey(r.book)}, bookField+r.book.String())
	if err != nil {
		return err
	}
	sizes, total := make([]int, r.book.pages()), 0
	for i := 1; i+1 < len(words); i += 2 {
		number, err := strconv.Atoi(words[i])
		if err == nil && 0 <= number && number < len(sizes) {
			sizes[number], _ = strconv.Atoi(words[i+1]) // The total shows a count that is corrupt.
			total += sizes[number]
		}
	}
	r.unindexed = words[0] != strconv.Itoa(total)
	r.damaged = r.unindexed
	r.rows = slices.Grow(r.rows, min(max(total, 0), mostPreallocated))

	var numbers []int
	rows := 0
	for number, size := range sizes {
		if size > 0 || r.unindexed {
			numbers, rows = append(numbers, number), rows+size
		}
		// Without an index, each page may be large.
		full := rows >= readRows || len(numbers) == readPageLimit || r.unindexed
		if len(numbers) > 0 && (full || number == len(sizes)-1) {
			if err := r.readPages(ctx, numbers); err != nil {
				return err
			}
			numbers, rows = numbers[:0], 0
		}
	}
	return nil
}

func (r *bookReader) readPages(ctx context.Context, numbers []int) error {
	keys, args := []string{r.lane.indexKey(r.book)}, []any{}
	for _, number := range numbers {
		keys, args = append(keys, r.lane.pageKey(page{r.book, number})), append(args, number)
	}
	pages, err := readPages.Run(ctx, r.lane.record.client, keys, args...).Slice()
	if err != nil {
		return err
	}
	for _, reply := range pages {
		words, _ := reply.([]any)
		if len(words)%2 != 1 {
			return fmt.Errorf("a page of %s came with %d words", keys[0], len(words))
		}
		r.addPage(words[:len(words)-1], words[len(words)-1])
	}
	return nil
}

func (r *bookReader) addPage(words []any, made any) {
	first := len(r.rows)
	damaged := r.unindexed || made != strconv.Itoa(len(words)/2)
	// An imported row has no unit. It is merged with any other row that has the same names and no unit.
	unitless := map[store.Row]int{}
	for i := 0; i < len(words); i += 2 {
		id, _ := words[i].(string)
		units, _ := words[i+1].(string)
		row, err := parseRow(id, units)
		if err != nil {
			damaged = true
			continue
		}
		if row.Unit == "" {
			names := row
			names.Used = 0
			if at, found := unitless[names]; found {
				r.rows[at].Used = addCapped(r.rows[at].Used, row.Used)
				continue
			}
			unitless[names] = len(r.rows)
		}
		r.rows = append(r.rows, row)
	}
	for i := first; i < len(r.rows); i++ {
		r.rows[i].Incomplete = damaged
	}
	r.damaged = r.damaged || damaged
}
