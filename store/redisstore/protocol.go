package redisstore

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/store"
)

var (
	//go:embed period.lua
	periodLua string
	//go:embed counter.lua
	counterLua string
)

// periodAlgorithm is how the script knows a counter that has a Period.
const periodAlgorithm = store.Fixed + 1

var (
	errCorrupt = errors.New("a counter's value was corrupt, so its usage is forgotten")
	// errCorruptSlots is damage that the script did not notice, and so has not cleared.
	errCorruptSlots = fmt.Errorf("%w", errCorrupt)
	errMalformed    = errors.New("the script's reply is malformed")
)

// An op is what a request does. The script knows the first six.
type op uint8

const (
	opTake op = iota
	opPeek
	opRefund
	opOverdraw
	// opSnapshot is a peek whose reply always has the slots.
	opSnapshot
	opResetPeriod
	// opReset deletes the counters that have no Period.
	opReset
	// opPing reads a key, to open a connection or to keep one from going idle.
	opPing
)

// A request is one command to Redis.
type request struct {
	op  op
	key *requestKey

	// costs has a row for each call, with a cost for each counter. A row of zeros is left out.
	costs []int64
	// refunds has a row for each charge to take back, in the same way.
	refunds []refund
	// extra is how many further calls like the last to lease, if there is room.
	extra int64
}

// A refund is a change to one counter, and where the charge was that it corrects.
type refund struct {
	used, reserved int64 // These are added to the counter, so they are usually negative.
	receipt        store.Receipt
}

func newRefund(c *store.Counter, receipt store.Receipt) refund {
	if c.Period != 0 && c.Reserve {
		return refund{used: c.Spent, reserved: -c.Cost - c.Spent, receipt: receipt}
	}
	return refund{used: -c.Cost, receipt: receipt}
}

// A reply is the answer to a request. After a fault it has no counts.
type reply struct {
	extra  int64
	counts []count
	err    error

	// Redis made the reply between these times, which are on this node's clock.
	sentAt, repliedAt time.Duration
}

// A count is what a request found in one counter, and how it left it.
type count struct {
	free       int64 // This is before the request's calls. It is negative in debt.
	resetAfter time.Duration
	receipt    store.Receipt
	// slots is nil unless one of the request's counters was left without room
	// for one of its calls, or the request was for a snapshot.
	slots   *slots
	periods *store.Periods // It is set for a peek at a counter that has a Period.
}

// A script is Lua, and the digest by which Redis caches it.
type script struct{ source, digest string }

func newScript(source string) script { return script{source, redis.NewScript(source).Hash()} }

// A command is not sent again after a lost reply, which would charge twice, unless it is a ping.
type command struct{ *redis.Cmd }

func (c command) NoRetry() bool { return c.Name() != "get" }

// command sends the whole script if Redis does not have it cached.
func (r *request) command(ctx context.Context, s script, cached bool, now func() time.Time) command {
	keys := r.key.redisKeys
	args := append(make([]any, 0, len(keys)+4), "evalsha", s.digest, len(keys))
	switch {
	case r.op == opPing:
		args = []any{"get"}
	case r.op == opReset:
		args = []any{"del"}
	case !cached:
		args = []any{"eval", s.source, len(keys)}
	}
	for i, key := range keys {
		if r.op != opReset || r.key.counters[i].Period == 0 {
			args = append(args, key)
		}
	}
	if r.runsScript() {
		args = append(args, r.encode(now))
	}
	return command{redis.NewCmd(ctx, args...)}
}

func (r *request) runsScript() bool { return r.op < opReset }

// Numbers go packed, and large ones as Lua's own doubles, which costs Redis
// less than parsing them.
var wire = binary.LittleEndian

func appendDoubles(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = wire.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

func double(b []byte) int64 { return int64(math.Float64frombits(wire.Uint64(b))) }

func oneIf(flag bool) byte {
	if flag {
		return 1
	}
	return 0
}

func micros(d time.Duration) int64 { return (d + time.Microsecond - 1).Microseconds() }

func duration(b []byte) time.Duration { return time.Duration(double(b)) * time.Microsecond }

// encode writes a header, then each counter's budget and refunds, then the
// calls. Neighbours with equal costs make one run.
func (r *request) encode(now func() time.Time) []byte {
	width := len(r.key.counters)
	b := append(make([]byte, 0, 13+30*width+24*len(r.refunds)), byte(r.op))
	b = wire.AppendUint32(b, uint32(r.extra))
	b = wire.AppendUint32(b, uint32(micros(r.key.hold)))
	for i, c := range r.key.counters {
		if c.Period != 0 {
			c.Algorithm = periodAlgorithm
		}
		refunds := r.refundsTo(i)
		b = append(appendDoubles(b, c.Limit, micros(c.Window)), byte(c.Algorithm), oneIf(c.Shadow))
		b = wire.AppendUint32(b, uint32(len(refunds)))
		if c.Period != 0 {
			b = appendPeriod(b, &c, r.key.labels[i], refunds, now())
			continue
		}
		for _, f := range refunds {
			b = appendDoubles(b, -f.used, f.receipt.Generation, f.receipt.Stamp)
		}
	}

	var previous []int64
	var callsAt int
	for costs := range slices.Chunk(r.costs, width) {
		if costs[0] == 0 {
			continue
		}
		if !slices.Equal(costs, previous) {
			previous, callsAt = costs, len(b)
			b = appendDoubles(wire.AppendUint32(b, 0), costs...)
		}
		wire.PutUint32(b[callsAt:], wire.Uint32(b[callsAt:])+1)
	}
	return b
}

// refundsTo returns one counter's refunds, oldest first.
func (r *request) refundsTo(counter int) (refunds []refund) {
	for i := counter; i < len(r.refunds); i += len(r.key.counters) {
		refunds = append(refunds, r.refunds[i])
	}
	slices.SortFunc(refunds, func(a, b refund) int { return cmp.Compare(a.receipt.Stamp, b.receipt.Stamp) })
	return refunds
}

func (r *request) decode(cmd command) (reply, error) {
	if errors.Is(cmd.Err(), redis.Nil) && r.op == opPing {
		return reply{}, nil
	}
	if cmd.Err() != nil || !r.runsScript() {
		return reply{}, cmd.Err()
	}
	const headerSize, countSize = 5, 36
	text, _ := cmd.Text()
	b := []byte(text)
	switch {
	case len(b) < headerSize:
		return reply{}, errMalformed
	case b[4] != 0:
		return reply{}, errCorrupt
	}
	decoded := reply{extra: int64(wire.Uint32(b)), counts: make([]count, len(r.key.counters))}
	b = b[headerSize:]
	for i := range decoded.counts {
		if len(b) < countSize || len(b) < countSize+int(wire.Uint32(b[32:])) {
			return reply{}, errMalformed
		}
		c, packed := &decoded.counts[i], b[countSize:][:wire.Uint32(b[32:])]
		c.free, c.resetAfter = double(b), duration(b[8:])
		c.receipt = store.Receipt{Generation: double(b[16:]), Stamp: double(b[24:])}
		if len(packed) > 0 {
			c.slots = decodeSlots(packed, r.key.counters[i].Limit, c.resetAfter)
			if c.slots == nil {
				return reply{}, errCorruptSlots
			}
		}
		b = b[countSize+len(packed):]
		if r.key.counters[i].Period == 0 {
			continue
		}
		if len(b) < periodSize {
			return reply{}, errMalformed
		}
		if r.op == opPeek {
			c.periods = decodePeriods(b, time.Time{}) // The script has brought them up to date.
		}
		b = b[periodSize:]
	}
	return decoded, nil
}

// decodeSlots reads what is free, when the base expires, the open slot's units,
// and then the closed slots. It returns nil if they do not add up.
func decodeSlots(b []byte, limit int64, resetAfter time.Duration) *slots {
	const headerSize = 24
	if len(b) < headerSize {
		return nil
	}
	s := &slots{free: double(b)}
	last, open := slot{expiry: duration(b[8:])}, double(b[16:])
	for b = b[headerSize:]; len(b) > 0; {
		gap, gapSize := binary.Uvarint(b)
		units, unitsSize := binary.Uvarint(b[max(gapSize, 0):])
		if gapSize <= 0 || unitsSize <= 0 {
			return nil
		}
		last = slot{last.expiry + time.Duration(gap)*time.Microsecond, last.total + int64(units)}
		s.queue, b = append(s.queue, last), b[gapSize+unitsSize:]
	}
	if s.free+last.total+open != limit || len(s.queue) > 0 && last.expiry > resetAfter {
		return nil
	}
	s.queue = append(s.queue, slot{resetAfter, last.total + open})
	return s
}

// results returns a row for each of the request's calls, or none after a fault.
func (r *reply) results(req *request) []store.Result {
	width := len(r.counts)
	if width == 0 {
		return nil
	}
	results := make([]store.Result, len(req.costs))
	for at := 0; at < len(results); at += width {
		if req.costs[at] > 0 {
			r.next(req.op, req.key.counters, req.costs[at:][:width], results[at:][:width])
		}
	}
	return results
}

// next fills in the results of the next call in the request, and takes what the
// script charged for it off the counts.
func (r *reply) next(op op, counters []store.Counter, costs []int64, results []store.Result) {
	admitted := op == opTake
	for i, c := range r.counts {
		if op == opTake && !counters[i].Shadow && c.free < costs[i] {
			admitted = false
		}
	}
	for i := range r.counts {
		c := &r.counts[i]
		result := store.Result{Allowed: c.free >= costs[i], ResetAfter: c.resetAfter, Periods: c.periods}
		wanted := costs[i]
		switch {
		case op == opOverdraw:
			c.free, wanted = c.free-costs[i], 1
		case admitted && result.Allowed:
			c.free, result.Receipt = c.free-costs[i], c.receipt
		}
		result.Remaining, result.Overdraft = max(c.free, 0), max(-c.free, 0)
		if !result.Allowed {
			result.RetryAfter = max(c.slots.wait(wanted), time.Microsecond)
		}
		results[i] = result
	}
}
