package pace

import (
	"strconv"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// readReply reads an attempt's error, which may be nil, and the limiter's headers, which values looks up.
//
// A status says whether it was made before a handler ran, but a handler may pass on another server's. The limiter
// gives that no retry-after. In case the handler passes on the headers too, it also marks the call as admitted.
func readReply(err error, values func(key string) []string) reply {
	r := noReply
	remaining := values(wire.Remaining)
	if d, ok := wire.Unhandled(err); ok {
		handled := len(values(wire.Admitted)) > 0
		if !handled && len(values(wire.RetryAfter)) == 1 && len(remaining) <= 1 {
			r.refusal = &d
		}
		return r
	}
	if len(remaining) == 1 {
		if n, err := strconv.ParseInt(remaining[0], 10, 64); err == nil {
			r.remaining = n
		}
	}
	return r
}
