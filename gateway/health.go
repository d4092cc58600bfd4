package gateway

import (
	"fmt"
	"reflect"
	goruntime "runtime"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
)

// isHealth reports whether runtime.WithHealthEndpointAt made h. The mux marks the
// route in no way, so h is compared with the handler that a spare mux is given.
func isHealth(h runtime.HandlerFunc) (same bool) {
	compare := func(health runtime.HandlerFunc) runtime.HandlerFunc {
		same = sourceOf(health) == sourceOf(h)
		return health
	}
	runtime.NewServeMux(runtime.WithMiddlewares(compare), runtime.WithHealthzEndpoint(nil))
	return same
}

// sourceOf returns where h is written. Inlining copies a closure, so its address and name may vary.
func sourceOf(h runtime.HandlerFunc) string {
	entry := reflect.ValueOf(h).Pointer()
	return fmt.Sprint(goruntime.FuncForPC(entry).FileLine(entry))
}
