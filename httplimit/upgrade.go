package httplimit

import (
	"bufio"
	"net"
	"net/http"

	"github.com/tenantlimit/tenantlimit"
)

// watchUpgrade has a connection give back its place in the capacity once it is
// upgraded. Any client can send the header, so the header alone earns nothing:
// what counts is that the handler takes the connection over. Only a request that
// asks for an upgrade has its ResponseWriter wrapped.
func watchUpgrade(w http.ResponseWriter, r *http.Request, permit *tenantlimit.Permit) http.ResponseWriter {
	if len(r.Header["Upgrade"]) == 0 && r.Method != http.MethodConnect {
		return w
	}
	return &upgradeWriter{w, permit}
}

type upgradeWriter struct {
	http.ResponseWriter
	permit *tenantlimit.Permit
}

func (w *upgradeWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.permit.ReleasePlace()
	}
	return conn, buffer, err
}

func (w *upgradeWriter) Flush() {
	_ = http.NewResponseController(w.ResponseWriter).Flush() // An http.Flusher has no way to report it.
}

func (w *upgradeWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
