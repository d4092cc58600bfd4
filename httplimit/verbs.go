package httplimit

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/tenantlimit/tenantlimit/internal/spelling"
)

// WithVerbs puts a request's verb before its method, as in "/GET/v1/export". HEAD counts
// as GET, since it runs the same handler. Every pattern for HTTP must then start with a verb,
// except under exempt, where a pattern with no verb, such as "/healthz", covers every verb.
//
// A router may give a POST to the handler of another verb. grpc-gateway, for one, obeys
// X-HTTP-Method-Override, and runs the GET handler for a form that no POST route matches.
// The middleware cannot see the routes, so such a request meets the rules of POST and of each
// verb that it might be run as. If the policy treats those verbs differently, the request has the
// highest of their costs, and spends the main budget even under a standalone rule.
// An exempt POST stays exempt as a form, unless a rule names the GET of the same path.
func WithVerbs() Option { return func(m *middleware) { m.verbs = true } }

// addVerbs takes the results of namesOf. It returns r's method, and the other methods that a router might take r for.
func (m *middleware) addVerbs(r *http.Request, name, literal string) (method string, readings []string) {
	if name == literal && m.isExemptForEveryVerb(name, r.URL) {
		return name, nil
	}
	method = withVerb(r.Method, name)
	if literal != name {
		readings = append(readings, withVerb(r.Method, literal))
	}
	if r.Method != http.MethodPost {
		return method, readings
	}
	if override := r.Header.Get("X-Http-Method-Override"); override != "" {
		readings = append(readings, m.readingsAs(strings.ToUpper(override), r)...)
	}
	if isForm(r) {
		asGet := m.readingsAs(http.MethodGet, r)
		if !m.isExemptForm(method, asGet) {
			readings = append(readings, asGet...)
		}
	}
	return method, readings
}

// readingsAs returns every method that r might be taken for if it had this verb.
func (m *middleware) readingsAs(verb string, r *http.Request) []string {
	other := r.Clone(r.Context())
	other.Method = verb
	name, literal := m.namesOf(other)
	r.Body = other.Body // The user's function may have replaced it.

	method := withVerb(verb, name)
	readings := append(spelling.Readings(method, r.URL), method)
	if literal != name {
		readings = append(readings, withVerb(verb, literal))
	}
	return readings
}

// isExemptForEveryVerb reports whether the policy exempts a name that has no verb, however a router reads its path.
func (m *middleware) isExemptForEveryVerb(name string, u *url.URL) bool {
	methods := m.engine.Policy().Methods
	named := methods.Find(strings.Clone(name)) // Find may keep the name.
	// The path /GET/static/a must not gain the exemption of the pattern /GET/static/*.
	if !named.Exempt || startsWithVerb(name) {
		return false
	}
	for _, reading := range spelling.Readings(name, u) {
		if !methods.WithReading(named, named, reading).Exempt {
			return false
		}
	}
	return true
}

// isExemptForm reports whether a form keeps the exemption of its POST, as a webhook needs to.
func (m *middleware) isExemptForm(post string, asGet []string) bool {
	methods := m.engine.Policy().Methods
	if !methods.Find(post).Exempt {
		return false
	}
	for _, get := range asGet {
		if hasRule := len(methods.Find(get).Patterns) > 0; hasRule {
			return false
		}
	}
	return true
}

func withVerb(verb, name string) string {
	if verb == http.MethodHead {
		verb = http.MethodGet
	}
	// Over HTTP/2, a verb may have a slash in it.
	prefix := "/" + url.PathEscape(verb)
	if name = strings.TrimPrefix(name, "/"); name == "" {
		return prefix
	}
	return prefix + "/" + name
}

// startsWithVerb reports whether the first segment of a name is all capital letters.
func startsWithVerb(name string) bool {
	first, _, _ := strings.Cut(strings.TrimPrefix(name, "/"), "/")
	return first != "" && !strings.ContainsFunc(first, func(c rune) bool { return c < 'A' || c > 'Z' })
}

func isForm(r *http.Request) bool {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	mediaType = strings.ToLower(strings.TrimSpace(mediaType))
	return mediaType == "application/x-www-form-urlencoded"
}
