package httplimit

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/tenantlimit/tenantlimit"
)

var errGaveWay = errors.New("httplimit: the request gave way to admitted ones")

// An upload is a request with a body, on an HTTP/2 connection.
//
// A connection's requests share one flow-control window, which net/http gives back only as bodies are read.
// By default, one unread body can fill it. Requests that wait for a place would then stall the admitted ones,
// whose places they wait for. Reading a part of a body is no help, since the client sends as much again.
//
// So while an admitted request is reading, the waiting ones on its connection are read into memory. If that runs
// out and the admitted ones stall, a waiting request gives way: it is refused for capacity.
type upload struct {
	limiter  *tenantlimit.Limiter
	original *http.Request
	writer   http.ResponseWriter
	conn     *connection
	tenant   string

	// These are not pointers, so that an upload is the one allocation that any request's copy would be.
	wait    waitContext
	body    admittedBody
	request http.Request
}

func isUpload(r *http.Request) bool {
	return r.ProtoMajor == 2 && r.ContentLength != 0 && r.Body != nil && r.Body != http.NoBody
}

// hasWindowForEveryStream reports whether r's server is set up so that unread bodies cannot fill a connection's window.
func hasWindowForEveryStream(r *http.Request) bool {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	if server == nil || server.HTTP2 == nil {
		return false
	}
	streams, perStream := server.HTTP2.MaxConcurrentStreams, server.HTTP2.MaxReceiveBufferPerStream
	return streams > 0 && perStream > 0 && server.HTTP2.MaxReceiveBufferPerConnection/perStream >= streams
}

// startUpload returns nil if r can stall no other request. The methods that serve calls allow for that.
func startUpload(l *tenantlimit.Limiter, w http.ResponseWriter, r *http.Request, tenant string) *upload {
	if !isUpload(r) || hasWindowForEveryStream(r) {
		return nil
	}
	u := &upload{limiter: l, original: r, writer: w, conn: joinConnection(r), tenant: tenant}
	u.wait.Context = r.Context()
	u.wait.upload = u
	return u
}

// waitContext returns the context in which to ask for a permit.
func (u *upload) waitContext(r *http.Request) context.Context {
	if u == nil {
		return r.Context()
	}
	return &u.wait
}

// giveWay ends the request's wait for a place. It reports false if the request can only be waiting for the store.
func (u *upload) giveWay() bool {
	if u.limiter.CapacityStatus().Waiting == 0 {
		return false
	}
	u.wait.cancel(errGaveWay)
	return true
}

// settle returns the request's answer, given the limiter's. To the limiter, a request that gave way has gone.
func (u *upload) settle(d tenantlimit.Decision) tenantlimit.Decision {
	if u == nil || u.wait.ahead == nil || d.Allowed {
		return d
	}
	u.wait.ahead.drop(errRefused)
	gaveWay := errors.Is(context.Cause(u.wait.waiting), errGaveWay)
	if !gaveWay || d.Outcome == tenantlimit.OutcomeDenied {
		return d
	}
	// This is the limiter's own refusal for capacity, whose waits are spread so that callers do not return together.
	wait := time.Second/2 + rand.N(time.Second)
	return tenantlimit.Decision{
		Outcome:    tenantlimit.OutcomeDenied,
		Reason:     tenantlimit.ReasonCapacity,
		Rule:       "capacity",
		Limit:      int64(u.limiter.CapacityStatus().Places),
		RetryAfter: wait,
		ResetAfter: wait,
	}
}

// copyRequest ends the wait, and returns the handler's copy of r.
func (u *upload) copyRequest(ctx context.Context, r *http.Request) *http.Request {
	if u == nil {
		return r.WithContext(ctx)
	}
	u.wait.end()
	u.request = *r.WithContext(ctx)
	u.body = admittedBody{r.Body, u.conn}
	u.request.Body = &u.body
	if ahead := u.wait.ahead; ahead != nil {
		u.body.ReadCloser = ahead
		u.request.Trailer = ahead.handlersTrailer
	}
	return &u.request
}

// finish gives the original request whatever was read ahead and is still unread, for outer middleware.
func (u *upload) finish() {
	if u == nil {
		return
	}
	u.wait.end() // The limiter's callbacks may have panicked before copyRequest.
	if ahead := u.wait.ahead; ahead != nil {
		ahead.end()
		u.wait.cancel(nil)
		if ahead.hasChunks() {
			u.original.Body = ahead
		}
	}
	u.conn.leave()
}

func (u *upload) startReadAhead() *readAhead {
	a := &readAhead{
		source:          u.original.Body,
		control:         http.NewResponseController(u.writer),
		conn:            u.conn,
		tenant:          u.tenant,
		trailer:         u.original.Trailer,
		handlersTrailer: u.original.Trailer.Clone(),
		stop:            make(chan struct{}),
		done:            make(chan struct{}),
	}
	go a.fill(u.giveWay)
	return a
}

// An admittedBody tells its connection when it is being read.
type admittedBody struct {
	io.ReadCloser
	conn *connection
}

func (b *admittedBody) Read(p []byte) (int, error) {
	b.conn.beginRead()
	defer b.conn.endRead()
	return b.ReadCloser.Read(p)
}

// A waitContext starts to read ahead when Done is first called, which the limiter does only to wait
// for a place or for a remote store. It is cancelled if the request gives way.
type waitContext struct {
	context.Context
	upload *upload

	mu    sync.Mutex
	ended bool
	// These are nil unless the call has waited. They do not change after end.
	waiting context.Context
	cancel  context.CancelCauseFunc
	ahead   *readAhead
}

func (c *waitContext) Done() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting == nil && !c.ended {
		c.waiting, c.cancel = context.WithCancelCause(c.Context)
		c.ahead = c.upload.startReadAhead()
	}
	return c.currentLocked().Done()
}

func (c *waitContext) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.currentLocked().Err()
}

func (c *waitContext) currentLocked() context.Context {
	if c.waiting != nil {
		return c.waiting
	}
	return c.Context
}

// end lets no more reads ahead begin.
func (c *waitContext) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ahead != nil && !c.ended {
		close(c.ahead.stop)
	}
	c.ended = true
}
