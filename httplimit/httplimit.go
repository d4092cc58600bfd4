// Package httplimit limits a net/http server, with the same limiter, policy and
// budgets as a gRPC one.
//
// A request's method, as the policy knows it, is its decoded and cleaned path.
// Authenticate in a middleware that runs earlier and calls
// [tenantlimit.ContextWithTenant], or let a client certificate name the tenant.
// The function given to [tenantlimit.WithCallFunc] gets the *http.Request as its req.
package httplimit

import (
	"net/http"
	"strconv"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/fairqueue"
	"github.com/tenantlimit/tenantlimit/internal/patterncheck"
	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// An Option configures [Middleware].
type Option func(*middleware)

type middleware struct {
	engine   *engine.Engine
	method   func(*http.Request) string
	verbs    bool
	verbless patterncheck.VerblessLog
	identify func(r *http.Request, method string) tenantlimit.Call
	refuse   func(http.ResponseWriter, *http.Request, error)
}

// WithIdentifyFunc replaces [tenantlimit.Limiter.Identify] in making a request's
// Call, as when some requests are streams.
func WithIdentifyFunc(f func(r *http.Request, method string) tenantlimit.Call) Option {
	return func(m *middleware) { m.identify = f }
}

// WithRefusalFunc writes the response to a request that is not let through. The
// limiter's headers are already set. err is a gRPC status, and
// [tenantlimit.FromError] gives its Decision, unless the caller has gone or its
// reserve was out of range. The default is a 429 with the status as JSON, as
// grpc-gateway would send it.
func WithRefusalFunc(f func(w http.ResponseWriter, r *http.Request, err error)) Option {
	return func(m *middleware) { m.refuse = f }
}

// Middleware limits each request. A handler can use [tenantlimit.Charge] on the
// request's context.
//
// A path that routers may read in several ways, such as //a or /a%2Fb, meets the rules of every
// reading at the highest cost, never skips the main budget, and always takes a place. An upgraded
// connection counts towards its tenant's concurrency until the handler returns. Only a request that
// asks for an upgrade has its ResponseWriter wrapped, in one with the same methods and Unwrap.
// Like any wrapper, it keeps [http.MaxBytesReader] from closing the connection.
//
// The handler gets a copy of the request. When it returns, the original gets the copy's
// pattern, path values, forms, verb, URL, host and remote address.
//
// Over HTTP/2, a request that waits for a place has its body read into memory while admitted requests
// on its connection are reading theirs, since they share a flow-control window. The process keeps
// at most 128 MB in this way. A request that does not fit is refused if it stalls the admitted ones.
// If a connection has more than ten large uploads refused in a second, the rest are answered
// after up to 250 ms, and their bodies are dropped.
func Middleware(l *tenantlimit.Limiter, opts ...Option) func(http.Handler) http.Handler {
	m := &middleware{
		engine:   engine.Of(l),
		method:   func(r *http.Request) string { return r.URL.Path },
		identify: func(r *http.Request, method string) tenantlimit.Call { return l.Identify(r.Context(), method, r) },
		refuse:   func(w http.ResponseWriter, _ *http.Request, err error) { writeStatus(w, err) },
	}
	for _, opt := range opts {
		opt(m)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { m.serve(w, r, next) })
	}
}

func (m *middleware) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	permit := new(engine.Permit)
	permit.Call = m.callOf(r)
	shareTrailer(r)
	var upload *upload
	var onWait fairqueue.Waiter
	if isUpload(r) {
		upload = startUpload(w, r, permit.Call.Tenant)
		defer upload.finish()
		onWait = upload
	}
	err := m.engine.Acquire(r.Context(), permit, onWait)
	defer permit.Release()
	if !permit.Decision.Allowed {
		m.turnAway(w, r, permit, upload, err)
		return
	}

	m.engine.NoteConnection(r.Context(), &permit.Call, r)
	if isTightest(w.Header(), &permit.Decision) {
		wire.SetHeaders(w.Header(), &permit.Decision, permit.UnixNano(), m.engine.Headers())
	}
	if len(r.Header[wire.HTTPPaced]) > 0 {
		w.Header().Set(wire.HTTPAdmitted, "1")
	}
	var inner *http.Request
	if upload != nil {
		inner = upload.copyRequest(permit.Context())
	} else {
		inner = r.WithContext(permit.Context())
	}
	defer copyBack(r, inner)
	next.ServeHTTP(watchUpgrade(w, r, permit), inner)
}

// turnAway answers a request that was not allowed. upload may be nil. cause is why no decision was made, if none was.
func (m *middleware) turnAway(w http.ResponseWriter, r *http.Request, permit *engine.Permit, upload *upload, cause error) {
	ctx := r.Context()
	if upload != nil {
		upload.refuse()
		r = upload.copyRequest(ctx)
	}
	if permit.Decision.Outcome != decision.Denied {
		m.refuse(w, r, wire.Undecided(cause))
		return
	}

	d := permit.Hold(ctx, r)
	if upload != nil {
		d = upload.delayFlood(d)
	}
	// A hold has shortened the waits, so they run from a later time.
	stated := permit.UnixNano() + int64(permit.Decision.ResetAfter-d.ResetAfter)
	wire.SetHeaders(w.Header(), &d, stated, m.engine.Headers())
	if engine.PermitOf(ctx) != nil {
		delete(w.Header(), wire.HTTPAdmitted) // A limiter further out admitted the request, but only to this one.
	}
	m.refuse(w, r, m.engine.Refusals.Refusal(&d))
}

// isTightest reports whether d leaves less than any limiter further out has announced.
func isTightest(header http.Header, d *decision.Decision) bool {
	announced := header[wire.HTTPRemaining]
	if len(announced) == 0 {
		return true
	}
	remaining, err := strconv.ParseInt(announced[0], 10, 64)
	return err != nil || d.Remaining < remaining
}

// Refuse writes the default response for a Decision that a handler got, as from
// [tenantlimit.Limiter.Take] or [tenantlimit.Charge], and that does not allow.
func Refuse(w http.ResponseWriter, l *tenantlimit.Limiter, d tenantlimit.Decision) {
	l.SetHeaders(w.Header(), d)
	writeStatus(w, d.Err())
}
