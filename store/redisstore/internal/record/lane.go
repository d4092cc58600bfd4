package record

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// batchRows keeps a script to about a millisecond.
	batchRows = 200
	// maxKeptBytes bounds the batches that a lane keeps after Redis has acknowledged them.
	maxKeptBytes = 4 << 20
	// A wait for Redis counts as an outage from shortestOutage. Beyond it, a node that is killed loses more usage
	// than it usually would.
	shortestOutage = time.Second
	// Outages that end within the same troubleStep share one field of the state, however many nodes saw them. So
	// do rollbacks.
	troubleStep = 10 * time.Second
)

var (
	//go:embed rows.lua
	rowsLua string
	//go:embed apply.lua
	applyLua string

	applyBatch = redis.NewScript(rowsLua + applyLua)
)

// A batch is one numbered write.
type batch struct {
	report  report // the node's report once this batch is applied
	changes []*change
	served  map[book]interval
	notes   map[string]interval // fields of the state to widen
	bytes   int

	sent         bool
	acknowledged time.Time
}

// A lane is what this node knows of one lane of the record, and has yet to send to it.
//
// Its batches are numbered from 1 with no gap. Those up to the number in forgotten have been discarded, and the
// rest are in log. Redis is believed to have those up to the number in confirmed. Every reply says what it
// really has.
type lane struct {
	record  *Record
	number  int
	key     string
	pending pending

	stored     atomic.Uint64 // confirmed.units
	born       atomic.Int64  // as Redis last gave it
	toldBirths atomic.Bool
	fault      atomic.Pointer[error]

	turn      turn // It guards the rest.
	log       []*batch
	logBytes  int
	sealed    report
	confirmed report
	forgotten report
	history   map[book]written    // what the forgotten batches held
	notes     map[string]interval // for the next batch
	expected  int64               // as Redis last gave it
	lastSeal  time.Time

	waitingSince time.Time // It is zero unless the last attempt had no reply.
	waitingFrom  int64     // This is the same moment by the record's clock.
}

// written holds when a book's changes were served, and the number of the last batch that had any.
type written struct {
	served interval
	number int64
}

func newLane(r *Record, number int) *lane {
	return &lane{
		record: r, number: number, key: laneKey(r.prefix, number), turn: newTurn(),
		pending: pending{lose: r.lose, filling: make(chan struct{}, 1)},
		history: map[book]written{}, notes: map[string]interval{},
	}
}

func (l *lane) lastFault() error {
	if err := l.fault.Load(); err != nil {
		return *err
	}
	return nil
}

// keepSending sends the lane's usage until the Record is closed. The lanes send at different moments of each
// second, so that they need few connections.
func (l *lane) keepSending() {
	open := l.record.open
	timer := time.NewTimer(sendEvery * time.Duration(l.number+1) / laneCount)
	defer timer.Stop()
	for filling := l.pending.filling; ; {
		select {
		case <-open.Done():
			return
		case <-timer.C:
		case <-filling:
		}
		timer.Reset(sendEvery)
		filling = l.pending.filling
		if l.send(open, false) != nil {
			filling = nil // A lane that is full must not spin while Redis is away.
		}
	}
}

// sendLast sends what is left, until Redis has it or Close gives up.
func (l *lane) sendLast() {
	open := l.record.open
	for l.send(open, true) != nil {
		if !pause(open, retryAfter) {
			return
		}
	}
}

// send brings Redis up to date. With check, it asks Redis even if there is nothing new.
func (l *lane) send(ctx context.Context, check bool) error {
	if err := l.turn.take(ctx); err != nil {
		return err
	}
	defer l.turn.release()

	// New usage stays pending until Redis has the old batches. So in an outage, memory grows with the number of
	// rows, and not with the length of the outage.
	err := l.sendLog(ctx)
	if err == nil {
		l.seal(check)
		err = l.sendLog(ctx)
	}
	if err == nil && len(l.notes) > 0 {
		l.seal(true)
		err = l.sendLog(ctx)
	}
	switch {
	case err == nil:
		l.fault.Store(nil)
	case ctx.Err() == nil:
		fault := fmt.Errorf("the record of usage: %w", err)
		l.fault.Store(&fault)
	}
	return err
}

// seal turns the pending usage into batches.
func (l *lane) seal(evenIfEmpty bool) {
	now := l.record.now().UnixMilli() // It is read first, so that the batches hold all that was added before it.
	u, closed := l.pending.take()
	for b, when := range u.dropped {
		widen(l.notes, lossField+b.String(), when)
	}
	checkIsDue := time.Since(l.lastSeal) > checkEvery-sendEvery/2
	if len(u.changes) == 0 && len(l.notes) == 0 && !evenIfEmpty && !checkIsDue {
		return
	}
	l.lastSeal = time.Now()
	if l.sealed.number == 0 {
		l.sealed.until = now
		for _, when := range u.served {
			l.sealed.until = min(l.sealed.until, when.from)
		}
	}

	changes := slices.Collect(maps.Values(u.changes))
	sortByPage(changes)
	for last := false; !last; {
		n := min(len(changes), batchRows)
		b := &batch{changes: slices.Clone(changes[:n]), served: u.served, notes: l.notes}
		changes, l.notes = changes[n:], map[string]interval{}
		for _, c := range b.changes {
			l.sealed.units += uint64(c.units) //nolint:gosec // It is positive.
			b.bytes += c.size()
		}
		l.sealed.number++
		if last = len(changes) == 0; last {
			l.sealed.until, l.sealed.closed = now, closed
		}
		b.report = l.sealed
		l.log = append(l.log, b)
		l.logBytes += b.bytes
	}
}

// sendLog sends the batches that Redis lacks.
func (l *lane) sendLog(ctx context.Context) error {
	if l.confirmed.number == l.sealed.number {
		return nil
	}
	for l.confirmed.number < l.sealed.number {
		if err := l.sendBatch(ctx, l.next()); err != nil {
			return err
		}
	}
	l.trimLog()
	return nil
}

// next returns the batch that follows confirmed. If that batch has been discarded, it returns one that replaces
// all the discarded ones, and records that their usage was lost.
func (l *lane) next() *batch {
	if l.confirmed.number >= l.forgotten.number {
		return l.log[l.confirmed.number-l.forgotten.number]
	}
	loss := &batch{report: l.forgotten, notes: map[string]interval{}}
	for b, w := range l.history {
		if w.number > l.confirmed.number {
			if l.confirmed.until <= w.served.to {
				w.served.from = max(w.served.from, l.confirmed.until)
			}
			loss.notes[lossField+b.String()] = w.served
		}
	}
	return loss
}

func (l *lane) sendBatch(ctx context.Context, b *batch) error {
	if l.waitingSince.IsZero() {
		l.waitingSince, l.waitingFrom = time.Now(), l.record.now().UnixMilli()
	}
	births := l.record.births()
	args := []any{
		nodeField + l.record.node, l.confirmed.number, b.report.String(), b.report.until, births,
		l.born.Load(), l.expected, flag(b.sent), len(b.notes),
	}
	for field, when := range b.notes {
		args = append(args, field, when.from, when.to)
	}
	keys, args := l.appendPages(args, b.changes)
	b.sent = true

	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	words, err := l.record.run(ctx, applyBatch, keys, args...)
	if err != nil {
		return err
	}
	reply, err := parseReply(words)
	if err != nil || reply.had.number > l.sealed.number {
		return fmt.Errorf("%s is corrupt: the reply to a batch was %q", l.key, words)
	}
	l.hear(b, reply)
	l.toldBirths.Store(births != "")
	return nil
}

// A reply is what the lane held just before a batch reached it.
type reply struct {
	had                    report
	latest, born, expected int64
}

func parseReply(words []string) (r reply, err error) {
	if len(words) == 0 {
		return r, errNoReply
	}
	if r.had, err = parseReport(words[0]); err == nil {
		_, err = fmt.Sscan(strings.Join(words[1:], " "), &r.latest, &r.born, &r.expected)
	}
	return r, err
}

func (l *lane) hear(b *batch, r reply) {
	if time.Since(l.waitingSince) > shortestOutage {
		// The outage may be older than this node. It began after the lane's latest write.
		l.noteTrouble(outageField, min(l.waitingFrom, cmp.Or(r.latest, l.waitingFrom)))
	}
	l.waitingSince = time.Time{}

	if r.had.number < l.confirmed.number {
		l.noteRollback(r)
	}
	if r.had.number == l.confirmed.number {
		l.confirmed, b.acknowledged = b.report, time.Now()
	} else {
		l.confirmed = r.had
	}
	l.stored.Store(l.confirmed.units)
	if l.born.Load() == 0 {
		l.born.Store(r.born)
	}
	l.expected = max(l.expected, r.expected)
}

func (l *lane) noteRollback(r reply) {
	// If the report is gone too, its time is 0: nothing says how far back the loss goes.
	l.noteTrouble(rollbackField, r.had.until)
	if r.had.number < l.forgotten.number {
		upTo := l.forgotten
		if l.confirmed.number < upTo.number {
			upTo = l.confirmed // The rest was counted at the last rollback.
		}
		l.record.lose(int64(upTo.units - r.had.units)) //nolint:gosec // The counts wrap together.
	}
}

func (l *lane) noteTrouble(kind string, from int64) {
	now := l.record.now().UnixMilli()
	widen(l.notes, kind+strconv.FormatInt(now/troubleStep.Milliseconds(), 10), interval{min(from, now), now})
}

// trimLog discards old batches. Call it when Redis has just confirmed every batch.
func (l *lane) trimLog() {
	for len(l.log) > 0 {
		b := l.log[0]
		if b.acknowledged.IsZero() {
			b.acknowledged = time.Now() // Its own reply was lost.
		}
		if time.Since(b.acknowledged) < l.record.keepFor && l.logBytes <= maxKeptBytes {
			return
		}
		for _, c := range b.changes {
			l.remember(c.at.book, b.served[c.at.book], b.report.number)
		}
		for field, when := range b.notes {
			if name, isLoss := strings.CutPrefix(field, lossField); isLoss {
				lost, _ := parseBook(name) // This node wrote the name.
				l.remember(lost, when, b.report.number)
			}
		}
		l.forgotten = b.report
		l.logBytes -= b.bytes
		l.log[0] = nil
		l.log = l.log[1:]
	}
}

func (l *lane) remember(b book, served interval, number int64) {
	if old, found := l.history[b]; found {
		served = interval{min(served.from, old.served.from), max(served.to, old.served.to)}
	}
	l.history[b] = written{served: served, number: number}
}

// appendPages returns the keys and the arguments that rows.lua takes. The changes are sorted by page.
func (l *lane) appendPages(args []any, changes []*change) (keys []string, _ []any) {
	keys = []string{l.key}
	for len(changes) > 0 {
		at, n := changes[0].at, 1
		for n < len(changes) && changes[n].at == at {
			n++
		}
		keys = append(keys, l.indexKey(at.book), l.pageKey(at))
		args = append(args, at.book.String(), at.number, n)
		for _, c := range changes[:n] {
			args = append(args, c.id, c.units)
		}
		changes = changes[n:]
	}
	return keys, args
}

// births lists when each lane was first written, or is empty until this node has heard from them all.
func (r *Record) births() string {
	var times []string
	for _, l := range r.lanes {
		born := l.born.Load()
		if born == 0 {
			return ""
		}
		times = append(times, strconv.FormatInt(born, 10))
	}
	return strings.Join(times, " ")
}
