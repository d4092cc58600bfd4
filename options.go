package tenantlimit

import (
	"context"
	"crypto/x509"
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/tenantlimit/tenantlimit/store"
)

// An Option configures [New].
type Option func(*options)

type options struct {
	tenantFunc      func(context.Context) (string, bool)
	certificateFunc func(*x509.Certificate) (string, bool)
	callFunc        func(context.Context, any, *Call)
	decisionFunc    func(context.Context, Call, Decision)
	trustedProxies  []netip.Prefix
	store           store.Store
	storeTimeout    time.Duration
	meterProvider   metric.MeterProvider
	maxSeries       int
	logger          *slog.Logger
	noHeaders       bool
	name            string
	maxKeys         int
}

// WithTenantFunc finds the tenant in what your authentication left in the
// context. It is asked when there is no [ContextWithTenant]. If it panics, the
// call is anonymous.
func WithTenantFunc(f func(ctx context.Context) (id string, ok bool)) Option {
	return func(o *options) { o.tenantFunc = f }
}

// WithCertificateFunc names the tenant of a verified client certificate. The
// default takes the first URI SAN (such as a SPIFFE ID), else the first DNS
// SAN, else the common name. With nil, certificates name no tenant.
//
// Behind a gateway or proxy the certificate is the proxy's: return false for it.
func WithCertificateFunc(f func(leaf *x509.Certificate) (id string, ok bool)) Option {
	return func(o *options) { o.certificateFunc = f }
}

// WithCallFunc lets f set a call's plan, cost, keys or reserves, from the
// authenticated context or the request. req is nil on streams, and the
// *http.Request in package httplimit. If f panics, the call stays as it was.
func WithCallFunc(f func(ctx context.Context, req any, c *Call)) Option {
	return func(o *options) { o.callFunc = f }
}

// WithDecisionFunc has f called with each decision on a call. It is also called for each stream
// message whose outcome is not [OutcomeAllowed]. It is for logs and audits of your
// own. f runs on the call's goroutine, so it must be quick and safe for concurrent
// use. A panic in it is counted, and goes no further.
func WithDecisionFunc(f func(ctx context.Context, c Call, d Decision)) Option {
	return func(o *options) { o.decisionFunc = f }
}

// WithTrustedProxies names the peers, such as your gateway, whose x-forwarded-for header is
// believed. A call's address is then the last one in that header that is not itself a trusted
// proxy. Without that header, forwarded or else x-real-ip is read. By default the address is always
// the peer's.
//
// If every address in the header is trusted, the leftmost is used. An address may have a port,
// brackets, quotes or an IPv6 zone. An entry that cannot be read makes the address unknown.
func WithTrustedProxies(proxies ...netip.Prefix) Option {
	return func(o *options) { o.trustedProxies = slices.Clone(proxies) }
}

// WithStore sets where usage is counted. The caller closes s, after the
// Limiter. The default is a [store.Memory] that the Limiter owns, which keeps no totals for billing.
//
// A rule with a unit needs a [store.Adjuster]. A period, or a concurrency cap with "fleet: true",
// needs a [store.Ledger]. Such a policy is an error if s lacks the interface. A file store also
// keeps the overrides.
func WithStore(s store.Store) Option { return func(o *options) { o.store = s } }

// WithStoreTimeout sets how long a call waits for a store of your own before it
// fails open. The default is 100 ms. The memory store never waits, and the
// Redis store has its own bound. Before it asks the store, a call may wait up to the same time for
// units that its tenant's earlier calls are giving back.
func WithStoreTimeout(d time.Duration) Option { return func(o *options) { o.storeTimeout = d } }

// WithMaxKeysPerRule bounds the counters that one tenant's callers can make under
// one rule or quota, by choosing methods, addresses or keys. Past the bound, the
// tenant's new keys share one counter. A key that later gets its own counter is charged to both for
// one window, and [Limiter.Usage] lists both. A key counts towards the bound for one to two windows
// after its last charge. Under a calendar period in a memory store, it counts for two to four
// periods. The default is 100,000, or a tenth of a memory store's counters if that is less. All
// tenants' keys together may fill half of a memory store. As that half fills, the bound is lowered
// to the room that is left.
//
// For [Limiter.Take], the tenant comes from the context. If that has no tenant, the bound is a
// quarter of a memory store, and on Redis there is no bound.
func WithMaxKeysPerRule(n int) Option { return func(o *options) { o.maxKeys = n } }

// WithName names this Limiter, to tell it apart from others in the process. The name is the value
// of the attribute ratelimit.limiter, which by default is left out.
//
// Gauges of limiters with the same name are kept apart as NAME#2, NAME#3 and so on. Each name
// takes 12 series of the [WithMaxSeries] cap for as long as the provider lives, so use a few fixed
// names. [New] fails if the cap has no room for another name.
func WithName(name string) Option { return func(o *options) { o.name = name } }

// WithMeterProvider sets where metrics go. The default is the global provider.
//
// Each collection of metrics spends at most 2 s asking the store for ratelimit.remaining, and
// leaves out what it has not heard by then. [Limiter.Close] ends the gauges, but the counters stay
// for a last export.
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(o *options) { o.meterProvider = p }
}

// WithMaxSeries caps the series of each instrument, at 32 or more. The default
// is 2,000, which is also the OpenTelemetry SDK's: raise the two together.
// Calls with no series of their own are counted together, so totals stay exact. A series lasts as long as the
// MeterProvider, and half of the cap is kept for the tenants that are refused most. Limiters on one
// provider share the cap.
func WithMaxSeries(n int) Option { return func(o *options) { o.maxSeries = n } }

// WithLogger sets where faults are logged. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(o *options) { o.logger = logger } }

// WithoutHeaders leaves out the x-ratelimit-* metadata, which is sent by
// default. Refusals still carry retry-after.
func WithoutHeaders() Option { return func(o *options) { o.noHeaders = true } }
