package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/admin"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

const example = "../../examples/limits.yaml"

type shell struct {
	t   *testing.T
	env map[string]string
}

// run expects an exit code, and returns both streams together.
func (s shell) run(code int, args ...string) string {
	s.t.Helper()
	var out strings.Builder
	require.Equal(s.t, code, run(s.t.Context(), args, func(name string) string { return s.env[name] }, &out, &out), "%q: %s", args, &out)
	return out.String()
}

func connect(t *testing.T) (shell, *harness.Limiter) {
	l := harness.New(t, `default: {limit: 3, window: 1h}`)
	return serve(t, l), l
}

func serve(t *testing.T, l *harness.Limiter, opts ...admin.Option) shell {
	const secret = "a-secret-for-tests"
	authorize, err := admin.BearerTokens(admin.Token{Name: "ops", Secret: secret, Access: admin.Write})
	require.NoError(t, err)
	h, err := admin.New(l.Limiter, authorize, append(opts, admin.WithLogger(l.Log.Logger()))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = h.Close() })
	mux := http.NewServeMux()
	mux.Handle("/limits/", h)
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return shell{t, map[string]string{"TENANTLIMIT_URL": server.URL + "/limits", "TENANTLIMIT_TOKEN": secret + "\n"}}
}

func TestCheck(t *testing.T) {
	sh, bad := shell{t: t}, filepath.Join(t.TempDir(), "bad.yaml")
	assert.Equal(t, example+" is valid (plans: 1, tenants: 5)\n", sh.run(0, "check", example))

	require.NoError(t, os.WriteFile(bad, []byte("default: {limit: 5, window: 60}\ntenants:\n  a: {plan: gold}\n"), 0o600))
	assert.Regexp(t, `^\S+bad.yaml:1: window: "60" has no unit.*\n\S+bad.yaml:3: tenants.a.plan: "gold" is unknown.*\n$`, sh.run(1, "check", bad))
	var v verdict
	require.NoError(t, json.Unmarshal([]byte(sh.run(1, "check", "--json", bad)), &v))
	assert.Len(t, v.Mistakes, 2)
	assert.Contains(t, sh.run(1, "check", bad+".missing"), "no such file")
}

func TestExplain(t *testing.T) {
	sh := shell{t: t}
	assert.Equal(t, `Tenant  globex
Plan    pro
Cost    5

RULE         BUDGET          FROM    NOTES
main         9000 per 1m     tenant
each-search  50 per 1s       plan    /shop.v1.Search/*, shadow: not enforced, for each method
daily        1000000 per 1d  plan    fixed
messages     1000 per 1s     plan
concurrency  200 in flight   plan    on each node
`, sh.run(0, "explain", example, "globex", "/shop.v1.Search/Query"))
	assert.Regexp(t, `NOTES\nall-logins +1000 per 1m +anonymous .*\nlogin +10 per 5m +anonymous .*standalone\n$`, sh.run(0, "explain", example, "--anonymous", "/auth.v1.Auth/Login"))
	assert.Contains(t, sh.run(0, "explain", example, "acme", "/shop.v1.Status/Get"), "exempt")
	assert.Regexp(t, `(?s)6000 per 1m.*does not list`, sh.run(0, "explain", example, "new", "--plan", "pro"))
	assert.Contains(t, sh.run(1, "explain", example, "new", "--plan", "gold"), `no plan "gold"`)
}

func TestAnOperatorsNight(t *testing.T) {
	sh, l := connect(t)
	acme := tenantlimit.Call{Tenant: "acme"}
	assert.Contains(t, sh.run(0, "top"), "No tenant has called")
	l.Offer(5, acme)
	assert.Contains(t, sh.run(0, "health"), "Throttling: 2 of 5 calls")
	assert.Regexp(t, `\nacme +5 +2 +0 +main +3 per 1h +default +3 +(1h|59m\d+s) +[\d.]+m?s\n`, sh.run(0, "top", "-n", "1"))

	assert.Regexp(t, `^acme: limit 10 until .* \[this node\]\n.*will not survive a restart`,
		sh.run(0, "set", "acme", "--limit", "010", "--for", "2h", "--reason", "launch day"))
	assert.Equal(t, 7, l.Offer(20, acme))
	assert.Regexp(t, `(?s)by ops: launch day\n.*main +10 per 1h +override +10 `, sh.run(0, "get", "acme"))
	assert.Regexp(t, `acme +limit 10 .* ops +launch day`, sh.run(0, "overrides"))

	assert.Contains(t, sh.run(0, "clear", "acme"), "override cleared")
	assert.Contains(t, sh.run(0, "clear", "acme"), "there was no override")
	sh.run(0, "reset", "acme")
	assert.Equal(t, 3, l.Offer(20, acme))

	sh.run(0, "set", "--block", "--", "-dash", "--for=1d", "-reason", "abuse")
	sh.run(0, "set", "--anonymous", "--block", "--for=1d", "--reason=abuse")
	assert.Zero(t, l.Offer(1, tenantlimit.Call{Tenant: "-dash"})+l.Offer(1, tenantlimit.Call{}))

	l.Set.ReportFailure(assert.AnError)
	assert.Regexp(t, `policy +FAILING`, sh.run(1, "health"))
}

func TestControlCharactersDoNotReachTheTerminal(t *testing.T) {
	sh, l := connect(t)
	const nasty = "a\x1b[2J\u009b\x7f\u202e\r\tb\nc"
	l.Offer(1, tenantlimit.Call{Tenant: nasty})
	for _, args := range [][]string{
		{"set", nasty, "--limit=1", "--for=1h", "--reason", nasty}, {"top"}, {"get", nasty}, {"overrides"}, {"explain", example, nasty}, {"clear", nasty},
	} {
		for _, out := range []string{sh.run(0, args...), sh.run(0, append(args, "--json")...)} {
			assert.False(t, strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), "%q", out)
			assert.NotContains(t, out, "\nc")
		}
	}
	var top adminapi.Top
	require.NoError(t, json.Unmarshal([]byte(sh.run(0, "top", "--json")), &top))
	assert.Equal(t, nasty, top.Tenants[0].Tenant)
}

func TestMistakes(t *testing.T) {
	sh, l := connect(t)
	for want, args := range map[string][]string{
		"Usage:":                nil,
		"is not a command":      {"list"},
		"FILE is missing":       {"check"},
		"TENANT is missing":     {"get"},
		"TENANT is empty":       {"reset", ""},
		`unexpected argument`:   {"set", "acme", "--reason", "two", "words"},
		"not defined: -limt":    {"set", "acme", "--limt", "5"},
		"write a whole number":  {"set", "acme", "--limit", "1,000"},
		"give one of them":      {"set", "acme", "--limit", "1", "--block"},
		"must be a full name":   {"explain", example, "acme", "Query"},
		"set TENANTLIMIT_URL o": {"top", "--url", "localhost"},
	} {
		assert.Contains(t, sh.run(2, args...), want)
	}
	assert.Contains(t, sh.run(1, "set", "acme", "--limit", "5", "--reason", "x"), "for: give either")
	assert.Contains(t, sh.run(1, "top", "--url", strings.TrimSuffix(sh.env["TENANTLIMIT_URL"], "limits")), "404 Not Found, but not as the admin handler")
	delete(sh.env, "TENANTLIMIT_TOKEN")
	assert.Contains(t, sh.run(1, "top"), "check TENANTLIMIT_TOKEN")
	assert.Empty(t, l.Set.Overrides())
	assert.Contains(t, sh.run(0, "set", "--help"), "Usage:")
}
