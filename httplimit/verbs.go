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
// If a request would have matched any other pattern that lacks a verb, the limiter logs that pattern once.
//
// A router may give a POST to the handler of another verb. grpc-gateway, for one, obeys
// X-HTTP-Method-Override, and runs the GET handler for a form that no POST route matches.
// Some routers take "get" for GET. The middleware cannot see the routes, so such a request meets the
// rules of its own verb and of each verb that it might be run as. A rule that is split by method counts it
// under each of those methods that the rule matches, and records it once. If the policy treats those verbs
// differently, the request has the highest of their costs, and spends the main budget even under a standalone rule.
// An exempt POST stays exempt as a form, unless a rule names the GET of the same path.
//
// If a middleware of yours changes the verb in any other way, as by a _method field, run it before this one.
func WithVerbs() Option { return func(m *middleware) { m.verbs = true } }

// addVerbs takes the results of namesOf. It returns r's method, and the other methods that a router might take r for.
// The aliases are those of the readings that have another verb and a clean path.
func (m *middleware) addVerbs(r *http.Request, name, literal string) (method string, readings, aliases []string) {
	methods := m.engine.Policy().Methods
	// The path /GET/static/a must not be taken for one that the pattern /GET/static/* covers.
	if verbless := methods.Find(strings.Clone(name)); verbless != &methods.Unlisted && !startsWithVerb(name) {
		if !verbless.Exempt {
			m.verbless.Warn(m.engine.Logger(), methods, verbless)
		} else if name == literal && methods.StaysExempt(verbless, spelling.Readings(name, r.URL)) {
			return name, nil, nil
		}
	}
	method = withVerb(r.Method, name)
	if literal != name {
		readings = append(readings, withVerb(r.Method, literal))
	}
	runAs := func(verb string, mayStayExempt bool) {
		alias, more := m.readingsAs(verb, r)
		if mayStayExempt && m.isExemptForm(method, more) {
			return
		}
		readings = append(readings, more...)
		aliases = append(aliases, alias)
	}
	verb := strings.ToUpper(r.Method)
	if verb != r.Method {
		runAs(verb, false)
	}
	if verb != http.MethodPost {
		return method, readings, aliases
	}
	if override := r.Header.Get("X-Http-Method-Override"); override != "" {
		runAs(strings.ToUpper(override), false)
	}
	if isForm(r) {
		runAs(http.MethodGet, true)
	}
	return method, readings, aliases
}

// readingsAs returns the method that r would have with this verb, and every method that it might then be taken for.
func (m *middleware) readingsAs(verb string, r *http.Request) (method string, readings []string) {
	other := r.Clone(r.Context())
	other.Method = verb
	name, literal := m.namesOf(other)
	r.Body = other.Body // The user's function may have replaced it.

	method = withVerb(verb, name)
	readings = append(spelling.Readings(method, r.URL), method)
	if literal != name {
		readings = append(readings, withVerb(verb, literal))
	}
	return method, readings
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

// withVerbOf is for a request whose method the user's function has changed from name to renamed. It returns
// renamed with the verb of alias. If renamed has lost its verb, every verb has that one method, so it is returned as it is.
func withVerbOf(alias, renamed, name string) string {
	verb, path := spelling.CutFirst(renamed)
	if ownVerb, _ := spelling.CutFirst(name); verb != ownVerb {
		return renamed
	}
	aliasVerb, _ := spelling.CutFirst(alias)
	return withVerb(aliasVerb, path)
}

// startsWithVerb reports whether the first segment of a name is all capital letters.
func startsWithVerb(name string) bool {
	first, _ := spelling.CutFirst(name)
	return first != "" && !strings.ContainsFunc(first, func(c rune) bool { return c < 'A' || c > 'Z' })
}

func isForm(r *http.Request) bool {
	mediaType, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	mediaType = strings.ToLower(strings.TrimSpace(mediaType))
	return mediaType == "application/x-www-form-urlencoded"
}
