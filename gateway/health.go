package gateway

import (
	"net/http"
	"slices"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
)

// healthzPath is the path of [runtime.WithHealthzEndpoint].
const healthzPath = "/healthz"

// WithHealthPaths lists the paths whose GET routes are never limited, such as those given to
// [runtime.WithHealthEndpointAt]. They replace the default, which is "/healthz".
// A path counts only if it is the whole pattern of a route, with no wildcard.
func WithHealthPaths(paths ...string) Option {
	return func(p *inProcess) { p.healthPaths = slices.Clone(paths) }
}

// isHealth goes by the route that the mux chose, so no spelling of a path can take the exemption to another handler.
func (p *inProcess) isHealth(r *http.Request) bool {
	if r.Method != http.MethodGet || !slices.Contains(p.healthPaths, r.URL.Path) {
		return false
	}
	route, ok := runtime.HTTPPattern(r.Context())
	return ok && route.String() == r.URL.Path
}
