package httplimit

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/tenantlimit/tenantlimit/internal/engine"
)

func asksForUpgrade(r *http.Request) bool {
	return r.ProtoMajor == 1 && (len(r.Header["Upgrade"]) > 0 || r.Method == http.MethodConnect)
}

// watchUpgrade has a connection give back its place in the capacity once it is
// upgraded. Any client can send the header, so the header alone earns nothing:
// what counts is that the handler takes the connection over.
func watchUpgrade(w http.ResponseWriter, r *http.Request, permit *engine.Permit) http.ResponseWriter {
	if !asksForUpgrade(r) {
		return w
	}
	return &upgradeWriter{w, http.NewResponseController(w), permit}
}

// An upgradeWriter has every exported method of net/http's own writer for HTTP/1.
type upgradeWriter struct {
	http.ResponseWriter
	*http.ResponseController
	permit *engine.Permit
}

func (w *upgradeWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := w.ResponseController.Hijack()
	if err == nil {
		w.permit.ReleasePlaces()
	}
	return conn, buffer, err
}

// Flush drops the error, since an http.Flusher has no way to report it.
func (w *upgradeWriter) Flush() { _ = w.FlushError() }

func (w *upgradeWriter) FlushError() error { return w.ResponseController.Flush() }

func (w *upgradeWriter) ReadFrom(r io.Reader) (int64, error) {
	if inner, ok := w.ResponseWriter.(io.ReaderFrom); ok {
		return inner.ReadFrom(r)
	}
	return io.Copy(w.ResponseWriter, r)
}

func (w *upgradeWriter) WriteString(s string) (int, error) {
	return io.WriteString(w.ResponseWriter, s)
}

// CloseNotify is deprecated, but some frameworks assume that every writer has it.
func (w *upgradeWriter) CloseNotify() <-chan bool {
	if inner, ok := w.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return inner.CloseNotify()
	}
	return nil
}

func (w *upgradeWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
