package pace

import (
	"strconv"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// readReply reads an attempt's error, which may be nil, and the limiter's headers, which values looks up.
//
// A status says whether it was made before a handler ran, but a handler may pass on another server's. The limiter
// gives that no retry-after. If the handler passes on the headers too, they come beside the limiter's own.
func readReply(err error, values func(key string) []string) reply {
	r := noReply
	remaining := values(wire.Remaining)
	if d, ok := wire.Unhandled(err); ok {
		if len(values(wire.RetryAfter)) == 1 && len(remaining) <= 1 {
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
