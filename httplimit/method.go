package httplimit

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/spelling"
)

// WithMethodFunc names a request's method, as in "/shop.v1.Search/Query". The default
// is its path. A final slash is dropped from the name.
//
// If a path has "//", "." or ".." in it, f is called twice: with the request as it came,
// and with a copy whose path is clean. The request meets the rules of both names.
func WithMethodFunc(f func(*http.Request) string) Option { return func(m *middleware) { m.method = f } }

// WithVerbs puts a request's verb before its method, as in "/GET/v1/export". HEAD counts
// as GET, since it runs the same handler. Every pattern for HTTP then starts with a verb, so
// gRPC health is exempt here only if the policy lists it, as in "/POST/grpc.health.v1.Health/Check".
func WithVerbs() Option { return func(m *middleware) { m.verbs = true } }

func (m *middleware) callOf(r *http.Request) engine.Call {
	literal := m.nameOf(r)
	name := literal
	if clean := spelling.Clean(r.URL.Path); clean != r.URL.Path {
		cleaned := withPath(r, clean)
		name = m.nameOf(cleaned)
		// The user's function may have read the body, and put a new one in its place.
		r.Body = cleaned.Body
	}
	// The limiter may keep a method's name, and a path shares its memory with the
	// whole request line, which the caller can make very long.
	c := m.identify(r, strings.Clone(name))
	call := engine.Call{
		Tenant: c.Tenant, Method: c.Method, Plan: c.Plan, Cost: c.Cost,
		Address: c.Address, Stream: c.Stream, Extras: engine.ExtrasOf(&c),
	}
	if literal != name {
		call.Extras.AddReading(literal)
	}
	return call
}

func (m *middleware) nameOf(r *http.Request) string {
	name := m.method(r)
	if m.verbs {
		verb := r.Method
		if verb == http.MethodHead {
			verb = http.MethodGet
		}
		// Over HTTP/2, a verb may have a slash in it.
		name = "/" + url.PathEscape(verb) + "/" + strings.TrimPrefix(name, "/")
	}
	return spelling.TrimSlash(name)
}

func withPath(r *http.Request, path string) *http.Request {
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = path, ""
	r.RequestURI = r.URL.RequestURI()
	return r
}
