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
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/store"
)

var (
	//go:embed quota.lua
	quotaLua string
	//go:embed counter.lua
	counterLua string
)

var (
	errCorrupt = errors.New("a counter's value was corrupt, so its usage is forgotten")
	// errCorruptSlots is damage that the script did not notice, and so has not cleared.
	errCorruptSlots = fmt.Errorf("%w", errCorrupt)
	errMalformed    = errors.New("the script's reply is malformed")
)

// An op is what a request does. The script runs those before opReset.
type op uint8

const (
	opTake op = iota
	opPeek
	opRefund
	opOverdraw
	// opSnapshot is a peek whose reply always has the slots.
	opSnapshot
	opResetQuota
	opGrant
	// opRenew only updates leases.
	opRenew
	// opRetryEnds sends pendingEnds again. The script treats it as opRenew. No caller waits for it, so it is
	// queued with the refunds.
	opRetryEnds
	// opReset deletes windows.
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
	// leases has the id, or zero, for each of costs. It is nil unless the key has a quota.
	leases []uint64
	// updates is nil, or has for each counter the changes to its leases. They come before the calls.
	updates [][]leaseUpdate
	// refunds has a row for each charge to take back, with an entry for each counter.
	refunds []refund
	// extra is how many further calls like the last to charge in advance, if there is room.
	extra int64

	// date is the node's time, which chooses spans. It is set when a request with a quota is encoded.
	date time.Time
}

// A refund is units to take back from one counter, and where they were charged.
type refund struct {
	units   int64
	receipt store.Receipt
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
	slots *slots

	// The rest is only for a quota.
	quota *quotaState
	held  int64 // This is what leases held before the request's calls. It is not part of free.
	// repeats has a byte for each call with a lease. The byte is 1 if that lease had already been taken.
	repeats []byte
}

// A script is Lua source, and the digest by which Redis caches it. Both are strings. They are stored as the
// interface values that the client takes, so that no call has to convert them.
type script struct{ source, digest any }

func newScript(source string) script { return script{source, redis.NewScript(source).Hash()} }

// args returns the command that runs s.
func (s script) args(cached bool, keys []any, argument []byte) []any {
	args := make([]any, 0, len(keys)+4)
	if cached {
		args = append(args, "evalsha", s.digest)
	} else {
		args = append(args, "eval", s.source)
	}
	args = append(args, len(keys))
	args = append(args, keys...)
	return append(args, argument)
}

// scripts holds two versions. Calls that have only windows run a shorter one, so that Redis need not define the
// quota functions for them.
type scripts struct{ windows, quotas script }

func newScripts(quotaSource, counterSource string) scripts {
	return scripts{windows: newScript(counterSource), quotas: newScript(quotaSource + counterSource)}
}

func (s *scripts) forKey(key *requestKey) script {
	if key.hasQuota {
		return s.quotas
	}
	return s.windows
}

// A command stops the client from sending it again after a lost reply, which would charge twice. Only a ping
// may be retried.
type command struct{ *redis.Cmd }

func (c command) NoRetry() bool { return c.Name() != "get" }

// command returns the command for r. It includes the script's source unless cached is set.
func (r *request) command(ctx context.Context, s script, cached bool, now func() time.Time) command {
	switch r.op {
	case opPing:
		return command{redis.NewCmd(ctx, "get", r.key.redisKeys[0])}
	case opReset:
		args := []any{"del"}
		for i, key := range r.key.redisKeys {
			if !isQuota(r.key.counters[i]) {
				args = append(args, key)
			}
		}
		return command{redis.NewCmd(ctx, args...)}
	default:
		if r.key.hasQuota {
			r.date = now()
		}
		return command{redis.NewCmd(ctx, s.args(cached, r.key.scriptKeys, r.encode())...)}
	}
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

// encode writes a header, then each counter's budget and refunds, then the calls.
func (r *request) encode() []byte {
	width := len(r.key.counters)
	b := append(make([]byte, 0, r.encodedSize()), byte(r.op))
	b = wire.AppendUint32(b, uint32(width))
	b = wire.AppendUint32(b, uint32(r.extra))
	b = wire.AppendUint32(b, uint32(micros(r.key.hold)))
	lastKey := width
	for i, c := range r.key.counters {
		if isQuota(c) {
			c.Algorithm = quotaAlgorithm
		}
		refunds := r.refundsTo(i)
		b = append(appendDoubles(b, c.Limit, micros(c.Window)), byte(c.Algorithm), oneIf(c.Shadow))
		b = wire.AppendUint32(b, uint32(len(refunds)))
		b = appendTTL(b, c.Window)
		switch c.Kind {
		case store.Periodic:
			lastKey++
			b = appendQuota(b, &c, lastKey, r.date, r.updatesTo(i))
		case store.InFlight:
			b = appendQuota(b, &c, 0, r.date, r.updatesTo(i))
		case store.Rolling:
		}
		for _, f := range refunds {
			b = appendDoubles(b, f.units, f.receipt.Generation, f.receipt.Stamp)
		}
	}
	return r.appendCalls(b)
}

// appendTTL writes the expiry of a window's key just after a charge, in milliseconds, as text that ends in a
// zero byte. It includes the margin of 2 ms that the script adds to other expiries.
func appendTTL(b []byte, window time.Duration) []byte {
	b = strconv.AppendInt(b, micros(window)/1000+2, 10)
	return append(b, 0)
}

// encodedSize is what encode usually needs: enough for one run of calls, and no updates of leases.
func (r *request) encodedSize() int {
	perCounter := 42
	if r.key.hasQuota {
		perCounter += 73
	}
	return 17 + perCounter*len(r.key.counters) + 24*len(r.refunds)
}

// appendCalls writes runs of calls: how many, and then each counter's cost, with the lease's
// id if it is a quota. Neighbours make one run if they have equal costs and no leases.
func (r *request) appendCalls(b []byte) []byte {
	width := len(r.key.counters)
	var runCosts []int64
	var callsAt int
	for at := 0; at < len(r.costs); at += width {
		costs := r.costs[at:][:width]
		if costs[0] == 0 {
			continue
		}
		alone := r.leases != nil && slices.Max(r.leases[at:][:width]) != 0
		if alone || !slices.Equal(costs, runCosts) {
			runCosts, callsAt = costs, len(b)
			b = wire.AppendUint32(b, 0)
			for i, cost := range costs {
				b = appendDoubles(b, cost)
				if isQuota(r.key.counters[i]) {
					b = wire.AppendUint64(b, r.leaseAt(at+i))
				}
			}
		}
		wire.PutUint32(b[callsAt:], wire.Uint32(b[callsAt:])+1)
		if alone {
			runCosts = nil
		}
	}
	return b
}

// leaseAt returns the id that goes with costs[at], or zero.
func (r *request) leaseAt(at int) uint64 {
	if r.leases == nil {
		return 0
	}
	return r.leases[at]
}

func (r *request) updatesTo(counter int) []leaseUpdate {
	if r.updates == nil {
		return nil
	}
	return r.updates[counter]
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
	const headerSize = 5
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
		var err error
		if c := &r.key.counters[i]; isQuota(*c) {
			decoded.counts[i], b, err = decodeQuota(b, c, r.date)
		} else {
			decoded.counts[i], b, err = decodeWindow(b, c.Limit)
		}
		if err != nil {
			return reply{}, err
		}
	}
	return decoded, nil
}

// decodeWindow reads one window's part of a reply, and returns the rest of b.
func decodeWindow(b []byte, limit int64) (c count, rest []byte, err error) {
	const size = 36
	if len(b) < size || len(b) < size+int(wire.Uint32(b[32:])) {
		return count{}, nil, errMalformed
	}
	packed := b[size:][:wire.Uint32(b[32:])]
	c.free, c.resetAfter = double(b), duration(b[8:])
	c.receipt = store.Receipt{Generation: double(b[16:]), Stamp: double(b[24:])}
	if len(packed) > 0 {
		c.slots = decodeSlots(packed, limit, c.resetAfter)
		if c.slots == nil {
			return count{}, nil, errCorruptSlots
		}
	}
	return c, b[size+len(packed):], nil
}

// decodeSlots reads, in order: the free units, the time until the base timestamp expires, the open slot's
// units, and the closed slots. counter.lua defines those. It returns nil if they do not add up.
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
