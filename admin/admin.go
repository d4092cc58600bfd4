package admin

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/activity"
	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/policy"
)

// A Handler serves the admin routes. It looks only at the last segment of a
// path, so it can be mounted under any prefix that ends in a slash. The prefix
// itself is the status page.
type Handler struct {
	options
	limiter      *tenantlimit.Limiter
	authorize    Authorizer
	engine       *engine.Engine
	activity     *activity.Log
	stopWatching func()
	node         string
	// nodeChanges orders the changes of overrides that are not shared, so that each knows what it ended.
	nodeChanges sync.Mutex
}

// An Option configures [New].
type Option func(*options)

type options struct {
	shared SharedOverrides
	logger *slog.Logger
}

// SharedOverrides keeps overrides for a fleet, as a redisoverrides.Store does. It
// must put them in force on the limiter's policy.Set.
type SharedOverrides interface {
	SetOverride(ctx context.Context, o policy.Override) error
	// ClearOverride takes the arguments of [policy.Set.ClearOverride].
	ClearOverride(ctx context.Context, tenant, by string, targets ...policy.Target) (found bool, err error)
	// Err reports at once why this node's overrides may be out of date.
	Err() error
}

// WithSharedOverrides sends changes to every node. By default an override is on
// this node only, and ends with the process unless the limiter's store is a filestore.
func WithSharedOverrides(s SharedOverrides) Option { return func(o *options) { o.shared = s } }

// WithLogger sets where resets, grants and clears of the shadow list are logged. The
// default is [slog.Default]. Overrides go to the policy.Set's logger.
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// New returns a Handler for limiter, and starts counting each tenant's recent
// calls. Call [Handler.Close] when done.
func New(limiter *tenantlimit.Limiter, authorize Authorizer, opts ...Option) (*Handler, error) {
	switch {
	case limiter == nil:
		return nil, errors.New("admin: the limiter is nil")
	case authorize == nil:
		return nil, errors.New("admin: an authorizer is required: see BearerTokens")
	}
	h := &Handler{limiter: limiter, authorize: authorize, engine: engine.Of(limiter)}
	h.activity, h.stopWatching = h.engine.Watch()
	for _, opt := range opts {
		opt(&h.options)
	}
	// The host name is only a label, so an error is ignored.
	h.node, _ = os.Hostname()
	return h, nil
}

// Close stops the counting. It may be called more than once, and returns nil.
func (h *Handler) Close() error {
	h.stopWatching()
	return nil
}

// A route answers one method on one last segment.
type route func(h *Handler, w http.ResponseWriter, r *request) *failure

// jsonRoute returns a route that takes these parameters and no others.
func jsonRoute[T adminapi.Reply](answer func(*Handler, *request) (*T, *failure), parameters ...string) route {
	return func(h *Handler, w http.ResponseWriter, r *request) *failure {
		if failed := r.parse(parameters); failed != nil {
			return failed
		}
		reply, failed := answer(h, r)
		if failed == nil {
			writeJSON(w, http.StatusOK, *reply)
		}
		return failed
	}
}

var callParameters = []string{"tenant", "anonymous", "method", "plan", "address", keyParameter}

// ruleParameters choose one of a call's budgets.
var ruleParameters = append([]string{"rule"}, callParameters...)

var routes = map[string]map[string]route{
	"":          {http.MethodGet: (*Handler).page},
	"health":    {http.MethodGet: jsonRoute((*Handler).getHealth)},
	"top":       {http.MethodGet: jsonRoute((*Handler).getTop, "by", "n")},
	"tenant":    {http.MethodGet: jsonRoute((*Handler).getTenant, callParameters...)},
	"overrides": {http.MethodGet: jsonRoute((*Handler).getOverrides)},
	"peaks":     {http.MethodGet: jsonRoute((*Handler).getPeaks)},
	"totals":    {http.MethodGet: (*Handler).totals},
	"override": {
		http.MethodPut:    jsonRoute((*Handler).setOverride, "tenant", "anonymous", "rule", keyParameter, thisNodeParameter),
		http.MethodDelete: jsonRoute((*Handler).clearOverride, "tenant", "anonymous", "rule", keyParameter, thisNodeParameter),
	},
	"shadow": {http.MethodGet: jsonRoute((*Handler).getShadow, "rule"), http.MethodDelete: jsonRoute((*Handler).clearShadow)},
	"reset":  {http.MethodPost: jsonRoute((*Handler).reset, ruleParameters...)},
	"grant":  {http.MethodPost: jsonRoute((*Handler).grant, ruleParameters...)},
}

var sameOrigin = http.NewCrossOriginProtection()

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'")
	if failed := h.serve(w, r); failed != nil {
		writeJSON(w, failed.Status, *failed)
	}
}

func (h *Handler) serve(w http.ResponseWriter, r *http.Request) *failure {
	method, need := r.Method, Write
	if method == http.MethodGet || method == http.MethodHead {
		method, need = http.MethodGet, Read
	}
	if r.URL.Query().Get(keyValuesParameter) == "true" {
		need = Write
	}
	if sameOrigin.Check(r) != nil {
		return fail(http.StatusForbidden, "a change cannot come from another origin")
	}
	who, err := h.authorize(r, need)
	switch {
	case errors.Is(err, ErrForbidden):
		return fail(http.StatusForbidden, "these credentials do not allow that")
	case err != nil:
		// This challenge makes a browser ask for credentials.
		w.Header().Add("WWW-Authenticate", `Basic realm="tenantlimit"`)
		w.Header().Add("WWW-Authenticate", "Bearer")
		return fail(http.StatusUnauthorized, "credentials are missing or wrong")
	}

	methods := routes[r.URL.Path[strings.LastIndexByte(r.URL.Path, '/')+1:]]
	if methods == nil {
		return fail(http.StatusNotFound, "there is no such route: the status page's address ends in a slash")
	}
	if methods[method] == nil {
		w.Header().Set("Allow", strings.Join(slices.Sorted(maps.Keys(methods)), ", "))
		return fail(http.StatusMethodNotAllowed, "this route takes "+w.Header().Get("Allow"))
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return badField("query", err.Error())
	}
	return methods[method](h, w, &request{Request: r, who: who, query: query})
}
