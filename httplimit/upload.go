package httplimit

import (
	"context"
	"io"
	"net/http"
)

// An upload is a request with a body, on an HTTP/2 connection.
//
// A connection's requests share one flow-control window, which net/http gives back only as bodies are read.
// By default, one unread body can fill it. Requests that wait for a place would then stall the admitted ones,
// whose places they wait for. Reading a part of a body is no help, since the client sends as much again.
//
// So while an admitted request is reading, the waiting ones on its connection are read into memory. If that runs
// out and the admitted ones stall, a waiting request gives way: it is refused for capacity.
type upload struct {
	original *http.Request
	writer   http.ResponseWriter
	conn     *connection
	tenant   string
	ahead    *readAhead // It is nil unless the request has waited.

	// These are not pointers, so that an upload is the one allocation that any request's copy would be.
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

// startUpload is for a request of which isUpload is true. The caller must finish it.
func startUpload(w http.ResponseWriter, r *http.Request, tenant string) *upload {
	return &upload{original: r, writer: w, conn: joinConnection(r), tenant: tenant}
}

// Waiting starts to read ahead. The engine calls it each time that the request has to wait for a place.
func (u *upload) Waiting() (giveUp <-chan struct{}) {
	if hasWindowForEveryStream(u.original) {
		return nil
	}
	if u.ahead == nil {
		u.ahead = startReadAhead(u)
	}
	return u.ahead.giveWay
}

// endWait lets no more reads ahead begin. It may be called more than once.
func (u *upload) endWait() {
	if u.ahead != nil && !isClosed(u.ahead.stop) {
		close(u.ahead.stop)
	}
}

// refuse frees what was read ahead.
func (u *upload) refuse() {
	u.endWait()
	if u.ahead != nil {
		u.ahead.drop(errRefused)
	}
}

// copyRequest ends the wait, and returns the handler's copy of the request.
func (u *upload) copyRequest(ctx context.Context) *http.Request {
	u.endWait()
	u.request = *u.original.WithContext(ctx)
	u.body = admittedBody{u.original.Body, u.conn}
	u.request.Body = &u.body
	if u.ahead != nil {
		u.body.ReadCloser = u.ahead
		u.request.Trailer = u.ahead.handlersTrailer
	}
	return &u.request
}

// finish gives the original request whatever was read ahead and is still unread, for outer middleware.
func (u *upload) finish() {
	u.endWait() // The limiter's callbacks may have panicked.
	if u.ahead != nil {
		u.ahead.end()
		if u.ahead.hasChunks() {
			u.original.Body = u.ahead
		}
	}
	u.conn.leave()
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
