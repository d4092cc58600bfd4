package httplimit

import (
	"net/http"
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

func (m *middleware) callOf(r *http.Request) engine.Call {
	name, literal := m.namesOf(r)
	var readings, aliases []string
	if m.verbs {
		name, readings, aliases = m.addVerbs(r, name, literal)
	} else if literal != name {
		readings = []string{literal}
	}
	// The limiter may keep a method's name, and a path shares its memory with the
	// whole request line, which the caller can make very long.
	c := m.identify(r, strings.Clone(name))
	call := engine.Call{
		Tenant: c.Tenant, Method: c.Method, Plan: c.Plan, Cost: c.Cost,
		Address: c.Address, Stream: c.Stream, Extras: engine.ExtrasOf(c),
	}
	for _, reading := range readings {
		call.Extras.AddReading(reading)
	}
	for _, alias := range aliases {
		if call.Method != name {
			alias = withVerbOf(alias, call.Method, name)
		}
		call.Extras.AddAlias(alias)
	}
	return call
}

// namesOf returns r's method by its clean path, and by its path as it came. Neither has a verb.
func (m *middleware) namesOf(r *http.Request) (name, literal string) {
	literal = spelling.TrimSlash(m.method(r))
	clean := spelling.Clean(r.URL.Path)
	if clean == r.URL.Path {
		return literal, literal
	}
	cleaned := withPath(r, clean)
	name = spelling.TrimSlash(m.method(cleaned))
	// The user's function may have read the body, and put a new one in its place.
	r.Body = cleaned.Body
	return name, literal
}

func withPath(r *http.Request, path string) *http.Request {
	r = r.Clone(r.Context())
	r.URL.Path, r.URL.RawPath = path, ""
	r.RequestURI = r.URL.RequestURI()
	return r
}
