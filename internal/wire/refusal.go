package wire

import (
	"errors"
	"strconv"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/text"
)

const (
	// errorReason tells a refusal from an oversize message, which has the same code.
	errorReason = "RATE_LIMIT_EXCEEDED"
	errorDomain = "tenantlimit"
)

// The keys of an ErrorInfo's metadata.
const (
	limitKey      = "limit"
	poolKey       = "pool"
	reasonKey     = "reason"
	remainingKey  = "remaining"
	resetAfterKey = "resetAfterMs"
	ruleKey       = "rule"
	unhandledKey  = "unhandled"
	windowKey     = "windowMs"
)

// A Refusal is the error for a refusal that was made in this process. Another
// service's refusal, which a handler may pass on, has the same status but says
// nothing about this caller's budget.
//
// Many calls may share one, so it must not be changed. Its status and its JSON are each
// made when first asked for, since a transport needs only one of them.
type Refusal struct {
	// Announced is set if the trailer is taken care of. Metadata appends, so a
	// second limiter further out in the chain must not write it again.
	Announced bool

	facts facts

	statusOnce sync.Once
	status     *status.Status
	jsonOnce   sync.Once
	json       string
}

// Err returns nil if d allows the call, and a *Refusal with d's exact waits if it denies it.
// If no decision was made, the code is Internal.
func Err(d *decision.Decision) error {
	switch {
	case d.Allowed:
		return nil
	case d.Outcome != decision.Denied:
		return status.Error(codes.Internal, "tenantlimit: no decision was made")
	default:
		return &Refusal{facts: factsOf(d)}
	}
}

func (r *Refusal) Error() string { return r.GRPCStatus().String() }

// GRPCStatus returns codes.ResourceExhausted with RetryInfo, QuotaFailure and ErrorInfo.
func (r *Refusal) GRPCStatus() *status.Status {
	r.statusOnce.Do(func() { r.status = r.facts.status() })
	return r.status
}

// JSON returns the status as protojson would write it.
func (r *Refusal) JSON() string {
	r.jsonOnce.Do(func() { r.json = r.facts.json() })
	return r.json
}

// Unwrap returns the plain error for the status, so that errors.Is works as it does on those.
func (r *Refusal) Unwrap() error { return r.GRPCStatus().Err() }

// Decision returns as much of the decision as r carries.
func (r *Refusal) Decision() decision.Decision {
	f := &r.facts
	return decision.Decision{
		Outcome: decision.Denied, Reason: f.reason, Rule: f.rule, Pool: f.pool,
		Limit: f.limit, Remaining: f.remaining,
		RetryAfter: f.retryAfter, ResetAfter: f.resetAfter, Window: f.window, WaitOver: f.waitOver,
	}
}

// facts are all that a refusal's status says.
type facts struct {
	limit, remaining       int64
	retryAfter, resetAfter time.Duration
	window                 time.Duration
	rule, pool             string
	reason                 decision.Reason
	waitOver               bool
	// unhandled says that the call was refused before any handler ran, so it is safe to send again.
	unhandled bool
}

func factsOf(d *decision.Decision) facts {
	return facts{
		limit: d.Limit, remaining: d.Remaining,
		retryAfter: d.RetryAfter, resetAfter: d.ResetAfter, window: d.Window,
		rule: d.Rule, pool: d.Pool,
		reason: d.Reason, waitOver: d.WaitOver,
	}
}

func (f *facts) message() string {
	switch f.reason {
	case decision.Concurrency:
		return "too many calls in flight: the limit is " + decimal(f.limit)
	case decision.Blocked:
		return "calls are blocked by rule " + shown(f.rule)
	case decision.CostTooLarge:
		return "the call costs more than the whole limit of " + decimal(f.limit) + " under rule " + shown(f.rule)
	}
	seconds := decimal(retrySeconds(f.retryAfter, f.waitOver))
	switch {
	case f.reason != decision.Capacity:
		return "rate limit exceeded under rule " + shown(f.rule) + ": retry in " + seconds + "s"
	case f.pool != "":
		return "the server is full in pool " + shown(f.pool) + ": retry in " + seconds + "s"
	default:
		return "the server is full: retry in " + seconds + "s"
	}
}

// An infoEntry is one key of an ErrorInfo's metadata. It is left out if its value is empty.
type infoEntry struct{ key, value string }

// info returns the ErrorInfo's metadata, in the order of its keys.
func (f *facts) info() [8]infoEntry {
	var unhandled, window string
	if f.unhandled {
		unhandled = "true"
	}
	if f.window > 0 {
		window = decimal(ceil(f.window, time.Millisecond))
	}
	return [...]infoEntry{
		{limitKey, decimal(f.limit)},
		{poolKey, text.Label(f.pool)},
		{reasonKey, f.reason.String()},
		{remainingKey, decimal(f.remaining)},
		{resetAfterKey, decimal(ceil(f.resetAfter, time.Millisecond))},
		{ruleKey, text.Label(f.rule)},
		{unhandledKey, unhandled},
		{windowKey, window},
	}
}

func shown(name string) string { return text.Printable(text.Label(name)) }

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// FromError reports whether err is a rate-limit refusal, and returns as much of the decision as its
// status carries. RetryAfter is a second if the status gives no wait. It works on wrapped errors.
func FromError(err error) (decision.Decision, bool) {
	s, _ := status.FromError(err)
	if s.Code() != codes.ResourceExhausted {
		return decision.Decision{}, false
	}
	d := decision.Decision{Outcome: decision.Denied, Reason: decision.Rate}
	isRefusal := false
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.RetryInfo:
			d.RetryAfter = detail.GetRetryDelay().AsDuration()
		case *errdetails.ErrorInfo:
			isRefusal = isRefusal || detail.GetReason() == errorReason
			if detail.GetDomain() == errorDomain {
				readInfo(&d, detail.GetMetadata())
			}
		}
	}
	if !isRefusal {
		return decision.Decision{}, false
	}
	if d.RetryAfter <= 0 {
		d.RetryAfter = time.Second
	}
	// A status cannot tell a wait that is over from one of a nanosecond.
	if own, ok := errors.AsType[*Refusal](err); ok {
		d.WaitOver = own.facts.waitOver
	}
	return d, true
}

// Unhandled is [FromError] for a refusal whose status says that it was made before any handler ran.
// That is true of the server that made it, which need not be the one that returned it.
func Unhandled(err error) (decision.Decision, bool) {
	for _, detail := range status.Convert(err).Details() {
		info, ok := detail.(*errdetails.ErrorInfo)
		if ok && info.GetDomain() == errorDomain && info.GetMetadata()[unhandledKey] == "true" {
			return FromError(err)
		}
	}
	return decision.Decision{}, false
}

func readInfo(d *decision.Decision, info map[string]string) {
	number := func(key string) int64 {
		n, _ := strconv.ParseInt(info[key], 10, 64) // What is unreadable stays zero.
		return n
	}
	d.Rule = info[ruleKey]
	d.Pool = info[poolKey]
	d.Limit = number(limitKey)
	d.Remaining = number(remainingKey)
	d.ResetAfter = time.Duration(number(resetAfterKey)) * time.Millisecond
	d.Window = time.Duration(number(windowKey)) * time.Millisecond
	if reason := decision.ReasonNamed(info[reasonKey]); reason != 0 {
		d.Reason = reason
	}
}
