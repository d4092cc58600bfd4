package gateway

import (
	"reflect"
	goruntime "runtime"
	"strings"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
)

// exceptHealth applies m to every route but the mux's health endpoints. It decides
// when a route is registered, so nothing in a request can earn the exemption.
func exceptHealth(m runtime.Middleware) runtime.Middleware {
	return func(next runtime.HandlerFunc) runtime.HandlerFunc {
		if isHealth(next) {
			return next
		}
		return m(next)
	}
}

// isHealth reports whether runtime.WithHealthEndpointAt made h. The mux marks the
// route in no way, so the function's name is all there is to go by. Inlining
// changes what comes before this part of the name.
func isHealth(h runtime.HandlerFunc) bool {
	return strings.Contains(goruntime.FuncForPC(reflect.ValueOf(h).Pointer()).Name(), ".WithHealthEndpointAt.")
}
