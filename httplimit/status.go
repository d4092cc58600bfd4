package httplimit

import (
	"errors"
	"net/http"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

// statusClientClosed is what nginx and grpc-gateway log for a client that has gone.
const statusClientClosed = 499

// undecidedStatuses are for requests on which no decision was made.
var undecidedStatuses = map[codes.Code]int{
	codes.InvalidArgument:  http.StatusBadRequest,
	codes.DeadlineExceeded: http.StatusGatewayTimeout,
	codes.Canceled:         statusClientClosed,
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// writeStatus sends err as grpc-gateway would.
func writeStatus(w http.ResponseWriter, err error) {
	code, body := responseTo(err)
	w.Header()["Content-Type"] = []string{"application/json"}
	w.WriteHeader(code)

	// Other responses share the body, so the writer gets a copy.
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = append((*buffer)[:0], body...)
	_, _ = w.Write(*buffer) // This fails only if the caller has gone.
}

func responseTo(err error) (code int, body string) {
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		return http.StatusTooManyRequests, refusal.JSON()
	}
	s := status.Convert(err)
	code, ok := undecidedStatuses[s.Code()]
	if !ok {
		code = http.StatusInternalServerError
	}
	encoded, _ := protojson.Marshal(s.Proto()) // The status has no details, and its text is valid.
	return code, string(encoded)
}
