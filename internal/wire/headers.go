package wire

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit/internal/decision"
)

// maxPushback is the longest that a client with no deadline is told to sleep.
const maxPushback = time.Minute

// HasBudget reports whether d has numbers for the x-ratelimit-* headers.
func HasBudget(d *decision.Decision) bool {
	return d.Limit > 0 || d.Reason == decision.Blocked && !d.Allowed
}

// Metadata returns the retry-after and x-ratelimit-* values of d, or nil if there are none.
// d was made at unixNano. The x-ratelimit-* values are left out unless withBudget is set.
func Metadata(d *decision.Decision, unixNano int64, withBudget bool) metadata.MD {
	var numbers headerNumbers
	numbers.addDecision(d, unixNano, withBudget)
	return numbers.metadata()
}

// SetHeaders sets the values of [Metadata] in an HTTP response's header.
func SetHeaders(h http.Header, d *decision.Decision, unixNano int64, withBudget bool) {
	var numbers headerNumbers
	numbers.addDecision(d, unixNano, withBudget)
	numbers.writeTo(h, &httpKeys)
}

// Trailer is a refusal's [Metadata], with the pushback that drives a stock client's retries. It forbids
// a retry that would fail or do harm: a client told to wait past its deadline sleeps until then, and
// loses the status.
func Trailer(ctx context.Context, d *decision.Decision, unixNano int64, withBudget, replayable bool) metadata.MD {
	patience := maxPushback
	if deadline, ok := ctx.Deadline(); ok {
		patience = time.Until(deadline)
	}
	pushback := ceil(d.RetryAfter, time.Millisecond)
	if !replayable || d.Reason.Permanent() || d.RetryAfter > patience {
		pushback = -1
	}
	var numbers headerNumbers
	numbers.addDecision(d, unixNano, withBudget)
	numbers.add(pushbackHeader, pushback)
	return numbers.metadata()
}

// A header is one of the limiter's headers, however the transport spells its key.
type header uint8

const (
	limitHeader header = iota
	remainingHeader
	resetHeader
	retryAfterHeader
	pushbackHeader
	headerCount
)

var (
	grpcKeys = [headerCount]string{Limit, Remaining, Reset, RetryAfter, Pushback}
	httpKeys = [headerCount]string{HTTPLimit, HTTPRemaining, HTTPReset, HTTPRetryAfter}
)

// maxDigits is the length of the longest int64, with its sign.
const maxDigits = 20

// headerNumbers gathers one response's headers, so that their values take two allocations in all.
type headerNumbers struct {
	count   int
	headers [headerCount]header
	numbers [headerCount]int64
}

func (n *headerNumbers) add(h header, number int64) {
	n.headers[n.count] = h
	n.numbers[n.count] = number
	n.count++
}

func (n *headerNumbers) addDecision(d *decision.Decision, unixNano int64, withBudget bool) {
	if withBudget && HasBudget(d) {
		n.add(limitHeader, d.Limit)
		n.add(remainingHeader, d.Remaining)
		n.add(resetHeader, resetTime(unixNano, d.ResetAfter))
	}
	if d.Outcome == decision.Denied {
		n.add(retryAfterHeader, retrySeconds(d.RetryAfter, d.WaitOver))
	}
}

// resetTime returns the first Unix second that is no earlier than after past unixNano.
// Seconds and fractions are added apart, since the sum in nanoseconds could overflow.
func resetTime(unixNano int64, after time.Duration) int64 {
	now := time.Duration(unixNano)
	seconds := int64(now/time.Second + after/time.Second)
	return seconds + ceil(now%time.Second+after%time.Second, time.Second)
}

func (n *headerNumbers) metadata() metadata.MD {
	if n.count == 0 {
		return nil
	}
	md := metadata.MD{}
	n.writeTo(md, &grpcKeys)
	return md
}

// writeTo gives each header a slice that no other response has, and that an append cannot grow into its neighbour's.
func (n *headerNumbers) writeTo(headers map[string][]string, keys *[headerCount]string) {
	var ends [headerCount]int
	digits := make([]byte, 0, headerCount*maxDigits)
	for i, number := range n.numbers[:n.count] {
		digits = strconv.AppendInt(digits, number, 10)
		ends[i] = len(digits)
	}

	text := string(digits)
	values := make([]string, n.count)
	start := 0
	for i := range values {
		values[i] = text[start:ends[i]]
		headers[keys[n.headers[i]]] = values[i : i+1 : i+1]
		start = ends[i]
	}
}
