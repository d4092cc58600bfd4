package tenantlimit

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/tenantlimit/tenantlimit/internal/text"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

const (
	// errorReason tells a refusal from an oversize message, which has the same code.
	errorReason = "RATE_LIMIT_EXCEEDED"
	errorDomain = "tenantlimit"

	// maxPushback is the longest that a client with no deadline is told to sleep.
	maxPushback = time.Minute
)

// Err returns nil if the call is allowed. For a refusal it returns the status
// that the interceptors return: codes.ResourceExhausted with RetryInfo,
// QuotaFailure and ErrorInfo. If no decision was made, the code is Internal.
func (d Decision) Err() error {
	if d.Allowed {
		return nil
	}
	if d.Outcome != OutcomeDenied {
		return status.Error(codes.Internal, "tenantlimit: no decision was made")
	}
	rule, message := text.Label(d.Rule), d.message()
	refusal := status.New(codes.ResourceExhausted, message)
	info := map[string]string{
		"rule":         rule,
		"reason":       d.Reason.String(),
		"limit":        strconv.FormatInt(d.Limit, 10),
		"remaining":    strconv.FormatInt(d.Remaining, 10),
		"resetAfterMs": strconv.FormatInt(ceil(d.ResetAfter, time.Millisecond), 10),
	}
	if d.Pool != "" {
		info["pool"] = text.Label(d.Pool)
	}
	detailed, err := refusal.WithDetails(
		&errdetails.RetryInfo{RetryDelay: durationpb.New(d.RetryAfter)},
		&errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{{
			Subject: rule, Description: message, QuotaId: rule, QuotaValue: d.Limit,
		}}},
		&errdetails.ErrorInfo{Reason: errorReason, Domain: errorDomain, Metadata: info},
	)
	if err != nil {
		detailed = refusal
	}
	return &wire.Refusal{Status: detailed}
}

func (d Decision) message() string {
	rule := text.Printable(text.Label(d.Rule))
	switch d.Reason {
	case ReasonConcurrency:
		return fmt.Sprintf("too many calls in flight: the limit is %d", d.Limit)
	case ReasonCapacity:
		if d.Pool != "" {
			return fmt.Sprintf("the server is full in pool %s: retry in %ss", text.Printable(text.Label(d.Pool)), d.retrySeconds())
		}
		return fmt.Sprintf("the server is full: retry in %ss", d.retrySeconds())
	case ReasonBlocked:
		return "calls are blocked by rule " + rule
	case ReasonCostTooLarge:
		return fmt.Sprintf("the call costs more than the whole limit of %d under rule %s", d.Limit, rule)
	default:
		return fmt.Sprintf("rate limit exceeded under rule %s: retry in %ss", rule, d.retrySeconds())
	}
}

// FromError reports whether err is a rate-limit refusal, and returns as much of
// the Decision as it carries. [Decision.RetryAfter] says how long to wait, and is
// a second if err does not. It works in a client, and on wrapped errors.
func FromError(err error) (d Decision, ok bool) {
	s, _ := status.FromError(err)
	if s.Code() != codes.ResourceExhausted {
		return Decision{}, false
	}
	d = Decision{Outcome: OutcomeDenied, Reason: ReasonRate}
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.RetryInfo:
			d.RetryAfter = detail.GetRetryDelay().AsDuration()
		case *errdetails.ErrorInfo:
			ok = ok || detail.GetReason() == errorReason
			if detail.GetDomain() == errorDomain {
				d.readInfo(detail.GetMetadata())
			}
		}
	}
	if !ok {
		return Decision{}, false
	}
	if d.RetryAfter <= 0 {
		d.RetryAfter = time.Second
	}
	return d, true
}

func (d *Decision) readInfo(info map[string]string) {
	number := func(key string) int64 {
		n, _ := strconv.ParseInt(info[key], 10, 64) // What is unreadable stays zero.
		return n
	}
	d.Rule, d.Limit, d.Remaining = info["rule"], number("limit"), number("remaining")
	d.Pool = info["pool"]
	d.ResetAfter = time.Duration(number("resetAfterMs")) * time.Millisecond
	if i := slices.Index(reasonNames[:], info["reason"]); i > 0 {
		d.Reason = Reason(i)
	}
}

// Metadata returns the retry-after and x-ratelimit-* values for a decision just
// made, or nil if there are none. The interceptors send them; this is for other
// transports.
func (l *Limiter) Metadata(d Decision) metadata.MD {
	var budget budgetHeaders
	if l.hasHeaders(&d) {
		budget.fill(&d)
	}
	md := budget.metadata()
	if d.Outcome == OutcomeDenied {
		md = metadata.Join(md, metadata.Pairs(wire.RetryAfter, d.retrySeconds()))
	}
	return md
}

// SetHeaders sets the values of [Limiter.Metadata] in an HTTP response's header.
func (l *Limiter) SetHeaders(header http.Header, d Decision) {
	if l.hasHeaders(&d) {
		var budget budgetHeaders
		budget.fill(&d)
		header[wire.HTTPLimit], header[wire.HTTPRemaining], header[wire.HTTPReset] = budget[0:1:1], budget[1:2:2], budget[2:3:3]
	}
	if d.Outcome == OutcomeDenied {
		header.Set(wire.RetryAfter, d.retrySeconds())
	}
}

func (l *Limiter) hasHeaders(d *Decision) bool {
	return !l.options.noHeaders && (d.Limit > 0 || d.Reason == ReasonBlocked && !d.Allowed)
}

// budgetHeaders has the x-ratelimit-* values: the limit, what remains, and the time of the reset.
type budgetHeaders [3]string

func (h *budgetHeaders) fill(d *Decision) {
	reset := time.Now().Add(d.ResetAfter + time.Second - 1).Unix()
	// The three values share one string, which saves two allocations on every call.
	limit := strconv.AppendInt(make([]byte, 0, 64), d.Limit, 10)
	remaining := strconv.AppendInt(limit, d.Remaining, 10)
	all := string(strconv.AppendInt(remaining, reset, 10))
	*h = budgetHeaders{all[:len(limit)], all[len(limit):len(remaining)], all[len(remaining):]}
}

// metadata returns nil if h was never filled.
func (h *budgetHeaders) metadata() metadata.MD {
	if h[0] == "" {
		return nil
	}
	return metadata.MD{wire.Limit: h[0:1:1], wire.Remaining: h[1:2:2], wire.Reset: h[2:3:3]}
}

// refusalTrailer adds the pushback that drives a stock client's retries. It
// forbids a retry that would fail or do harm: a client told to wait past its
// deadline sleeps until then, and loses the status.
func (l *Limiter) refusalTrailer(ctx context.Context, d Decision, replayable bool) metadata.MD {
	patience := maxPushback
	if deadline, ok := ctx.Deadline(); ok {
		patience = time.Until(deadline)
	}
	pushback := ceil(d.RetryAfter, time.Millisecond)
	if !replayable || d.Reason.permanent() || d.RetryAfter > patience {
		pushback = -1
	}
	md := l.Metadata(d)
	md[wire.Pushback] = []string{strconv.FormatInt(pushback, 10)}
	return md
}

func (d Decision) retrySeconds() string {
	if d.RetryAfter == waitOver {
		return "0"
	}
	return fmt.Sprint(max(ceil(d.RetryAfter, time.Second), 1))
}

func ceil(d, unit time.Duration) int64 { return int64((d + unit - 1) / unit) }
