package httplimit

import (
	"io"
	"net/http"
	"time"

	"github.com/tenantlimit/tenantlimit/internal/decision"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/hold"
)

// A client starts to send a body without waiting for an answer. So callers that retry large uploads at once
// take nearly all of their connection, and of their own process's time, from the few that are admitted.
// Such a flood's refusals are delayed, and their bodies are cut off meanwhile.
const (
	// largeBody is the length from which a refused body costs far more than its refusal.
	largeBody = 64 << 10
	// floodDelay keeps a stream for no longer than the default wait for a place does.
	floodDelay = 250 * time.Millisecond
)

// delayFlood delays a refusal if it is part of such a flood, and returns it with what is then left of its waits.
func (u *upload) delayFlood(d decision.Decision) decision.Decision {
	r := u.original
	if 0 <= r.ContentLength && r.ContentLength < largeBody {
		return d
	}
	u.conn.countRefusal()
	// A limiter further out may have given the request a place, which it would keep all the while.
	admittedFurtherOut := engine.PermitOf(r.Context()) != nil
	if !u.conn.isFlooded() || d.WaitOver || admittedFurtherOut {
		return d
	}
	delay := hold.Limit(r.Context(), r, min(d.RetryAfter, floodDelay))
	if delay <= 0 || !u.cutOffBody() {
		return d
	}
	start := time.Now()
	select {
	case <-time.After(delay):
	case <-r.Context().Done():
	}
	return d.After(time.Since(start))
}

// cutOffBody gives the connection back all of its window that the body has taken, and will take. It reports whether it could.
//
// Past a read deadline, net/http drops what arrives, and renews the connection's window but not the stream's.
// So the client soon stops sending. What came earlier must still be read: Close would leave that in the window.
func (u *upload) cutOffBody() bool {
	if err := http.NewResponseController(u.writer).SetReadDeadline(longAgo); err != nil {
		return false
	}
	_, _ = io.Copy(io.Discard, u.original.Body) // This ends in the deadline's error.
	return true
}
