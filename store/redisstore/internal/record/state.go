package record

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// These start the fields of a lane's state. Times are Unix milliseconds, by the clock of the node that wrote them.
const (
	nodeField     = "node:"     // and a node's name: its [report]
	bookField     = "book:"     // and a book: how many rows were ever made in it
	lossField     = "loss:"     // and a book: an interval in which some of its usage was lost
	outageField   = "outage:"   // and a number: an interval in which a node could not reach the lane
	rollbackField = "rollback:" // and a number: an interval whose writes Redis lost
	expiredField  = "expired:"  // and a book: when Redis's clock and a node's first agreed that its time was up
)

// The other fields are:
//
//	born      when the lane was first written
//	births    every lane's born, which shows when another lane has been lost whole
//	batches   how many batches were applied
//	latest    the time in the latest report
//	joined    how many nodes have ever had a report here
//	fresh     how many of those had never written to the lane before
//	expected  how many nodes are known to have written. It is above joined if Redis lost every trace of one.
//	imported  whether the lane has rows from the first format, which count as one node's

const (
	// silenceLimit is how long a node that has not closed may be silent before rows are final without it.
	silenceLimit = time.Hour
	// reportSlack is how old a live node's report may be when an outage starts, allowing for clocks that differ a little.
	reportSlack = 2 * checkEvery
)

// A report is how far a node has got in one lane.
type report struct {
	number int64  // its last batch
	until  int64  // it has sent all that it served before this time
	units  uint64 // the sum of its batches, which may wrap
	closed bool

	heard int64 // when the report came, in Unix seconds by Redis's clock; apply.lua adds it
}

func (r report) String() string { return fmt.Sprint(r.number, r.until, r.units, r.closed) }

func parseReport(s string) (r report, err error) {
	if s != "" {
		_, err = fmt.Sscan(s, &r.number, &r.until, &r.units, &r.closed, &r.heard)
	}
	return r, err
}

// A state is what a lane knows besides its rows.
type state struct {
	born, batches    int64
	joined, expected int64
	births           []string

	nodes     map[string]report
	books     map[book]int64
	expired   map[book]int64
	losses    map[book]interval
	troubles  map[string]interval // outages and rollbacks, by field
	rollbacks []interval
}

// A plain read might go to a replica. A script goes to the primary.
var readHash = redis.NewScript(`return redis.call('HGETALL', KEYS[1])`)

func (l *lane) readState(ctx context.Context) (*state, error) {
	fields, err := l.record.run(ctx, readHash, []string{l.key})
	if err != nil {
		return nil, err
	}
	s := &state{
		nodes: map[string]report{}, books: map[book]int64{}, expired: map[book]int64{},
		losses: map[book]interval{}, troubles: map[string]interval{},
	}
	for i := 0; i+1 < len(fields); i += 2 {
		if err := s.set(fields[i], fields[i+1]); err != nil {
			return nil, fmt.Errorf("field %q of %s is corrupt: %w", fields[i], l.key, err)
		}
	}
	return s, nil
}

func (s *state) set(field, value string) (err error) {
	colon := strings.IndexByte(field, ':')
	kind, name := field[:colon+1], field[colon+1:]
	var b book
	if kind == bookField || kind == lossField || kind == expiredField {
		if b, err = parseBook(name); err != nil {
			return err
		}
	}
	switch kind {
	case nodeField:
		s.nodes[name], err = parseReport(value)
	case bookField:
		s.books[b], err = strconv.ParseInt(value, 10, 64)
	case expiredField:
		s.expired[b], err = strconv.ParseInt(value, 10, 64)
	case lossField:
		s.losses[b], err = parseInterval(value)
	case outageField:
		s.troubles[field], err = parseInterval(value)
	case rollbackField:
		s.troubles[field], err = parseInterval(value)
		s.rollbacks = append(s.rollbacks, s.troubles[field])
	}
	switch field {
	case "births":
		s.births = strings.Fields(value)
	case "born":
		s.born, err = strconv.ParseInt(value, 10, 64)
	case "batches":
		s.batches, err = strconv.ParseInt(value, 10, 64)
	case "joined":
		s.joined, err = strconv.ParseInt(value, 10, 64)
	case "expected":
		s.expected, err = strconv.ParseInt(value, 10, 64)
	}
	return err
}

func parseInterval(s string) (i interval, err error) {
	_, err = fmt.Sscan(s, &i.from, &i.to)
	return i, err
}

// settled returns the time before which every node has sent all that it served.
func (s *state) settled(now time.Time) int64 {
	until := now.UnixMilli()
	for _, node := range s.nodes {
		if !node.closed && node.until > now.Add(-silenceLimit).UnixMilli() {
			until = min(until, node.until)
		}
	}
	return until
}

// gaps returns the intervals whose usage may be missing. They belong to nodes that have not reported since an
// outage or a rollback, and so may have died with usage unsent.
func (s *state) gaps() (gaps []interval) {
	for _, trouble := range s.troubles {
		for _, node := range s.nodes {
			if !node.closed && trouble.from-reportSlack.Milliseconds() <= node.until && node.until < trouble.to {
				gaps = append(gaps, interval{node.until, trouble.to})
			}
		}
	}
	if s.joined < s.expected {
		gaps = append(gaps, s.rollbacks...)
	}
	return gaps
}
