package redisstore

import (
	"context"
	_ "embed"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tenantlimit/tenantlimit/store"
)

//go:embed counter.lua
var counterLua string

var errCorrupt = errors.New("a counter's value was corrupt, so its usage is forgotten")

// An op is what a request does. The script knows the first three.
type op uint8

const (
	opTake op = iota
	opPeek
	opReturn
	opReset
)

// A request is one command to Redis.
type request struct {
	op         op
	requestKey *requestKey
	calls      int // identical ones

	extra  int64  // further calls to lease, if there is room
	unused int64  // calls to give back
	from   *lease // that they were leased in
}

// A reply is the script's answer.
type reply struct {
	admitted int // the first so many of the calls
	extra    int64
	counts   []count
}

// A count is a counter as a request left it.
type count struct {
	charged                int // calls, leased ones included; fewer for a shadow counter that is full
	remaining              int64
	retryAfter, resetAfter time.Duration
	born, stamp            int64 // say where the charge is, for giving it back
}

// A script is Lua, and the digest by which Redis caches it.
type script struct{ source, digest string }

func newScript(source string) script { return script{source, redis.NewScript(source).Hash()} }

// once is a command that go-redis does not send again after a lost reply, which
// would charge twice.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// command sends the whole script if Redis does not have it cached.
func (r *request) command(ctx context.Context, s script, cached bool) once {
	args := make([]any, 0, len(r.requestKey.keys)+4)
	switch {
	case r.op == opReset:
		args = append(args, "del")
	case cached:
		args = append(args, "evalsha", s.digest, len(r.requestKey.keys))
	default:
		args = append(args, "eval", s.source, len(r.requestKey.keys))
	}
	for _, key := range r.requestKey.keys {
		args = append(args, key)
	}
	if r.op != opReset {
		args = append(args, r.encode())
	}
	return once{redis.NewCmd(ctx, args...)}
}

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

func (r *request) encode() []byte {
	b := append(make([]byte, 0, 17+42*len(r.requestKey.counters)), byte(r.op))
	for _, n := range [...]int64{int64(r.calls), r.extra, micros(r.requestKey.hold), r.unused} {
		b = wire.AppendUint32(b, uint32(n))
	}
	for i, c := range r.requestKey.counters {
		var shadow byte
		if c.Shadow {
			shadow = 1
		}
		var leased count
		if r.unused > 0 && r.from.counts[i].charged > 0 {
			leased = r.from.counts[i]
		}
		b = append(appendDoubles(b, c.Limit, micros(c.Window), c.Cost), byte(c.Algorithm), shadow)
		b = appendDoubles(b, leased.born, leased.stamp)
	}
	return b
}

func micros(d time.Duration) int64 { return (d + time.Microsecond - 1).Microseconds() }

func (r *request) decode(cmd *redis.Cmd) (reply, error) {
	if cmd.Err() != nil || r.op == opReset {
		return reply{}, cmd.Err()
	}
	const headerSize, countSize = 9, 44
	text, _ := cmd.Text()
	if len(text) != headerSize+countSize*len(r.requestKey.keys) {
		return reply{}, fmt.Errorf("the script's reply has the wrong length, %d", len(text))
	}
	b := []byte(text)
	if b[8] != 0 {
		return reply{}, errCorrupt
	}
	counts := make([]count, len(r.requestKey.keys))
	for i := range counts {
		b := b[headerSize+i*countSize:]
		counts[i] = count{
			charged:    int(wire.Uint32(b)),
			remaining:  max(double(b[4:]), 0),
			retryAfter: time.Duration(double(b[12:])) * time.Microsecond,
			resetAfter: time.Duration(double(b[20:])) * time.Microsecond,
			born:       double(b[28:]),
			stamp:      double(b[36:]),
		}
	}
	return reply{admitted: int(wire.Uint32(b)), extra: int64(wire.Uint32(b[4:])), counts: counts}, nil
}

// results answers the nth call, counting from zero, when the reply is age old.
// Calls on the lease follow those that were admitted.
func (r *reply) results(n int, age time.Duration, counters []store.Counter, results []store.Result) {
	for i := range r.counts {
		c, result := &r.counts[i], &results[i]
		result.Remaining, result.RetryAfter, result.ResetAfter = c.remaining, 0, max(c.resetAfter-age, 0)
		if n < c.charged {
			result.Remaining += int64(c.charged-1-n) * counters[i].Cost
		} else if c.retryAfter > 0 {
			result.RetryAfter = max(c.retryAfter-age, time.Microsecond)
		}
		result.Allowed = result.RetryAfter == 0
	}
}
