// Package connect shows how to limit a connect-go server. Copy this file: the
// library does not depend on connect.
package connect

import (
	"errors"
	"net/http"
	"slices"

	"connectrpc.com/connect"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
)

// Limit returns a middleware for connect's handlers, whose paths are their
// procedures' names. It refuses in whichever protocol the client spoke, before
// the request is decoded. The procedures in streams take no place in the capacity
// unless the policy lists them.
func Limit(limiter *tenantlimit.Limiter, streams ...string) func(http.Handler) http.Handler {
	errorWriter := connect.NewErrorWriter()
	return httplimit.Middleware(limiter,
		httplimit.WithIdentifyFunc(func(r *http.Request, procedure string) tenantlimit.Call {
			call := limiter.Identify(r.Context(), procedure, r)
			call.Stream = slices.Contains(streams, procedure)
			return call
		}),
		httplimit.WithRefusalFunc(func(w http.ResponseWriter, r *http.Request, err error) {
			_ = errorWriter.Write(w, r, Error(err)) // This fails only if the caller has gone.
		}),
	)
}

// Error turns a gRPC status into connect's error, with its details. A handler
// uses it on [tenantlimit.Decision.Err].
func Error(err error) *connect.Error {
	s := status.Convert(err)
	converted := connect.NewError(connect.Code(s.Code()), errors.New(s.Message()))
	for _, packed := range s.Proto().GetDetails() {
		if detail, err := connect.NewErrorDetail(packed); err == nil {
			converted.AddDetail(detail)
		}
	}
	return converted
}
