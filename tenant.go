package tenantlimit

import (
	"context"
	"crypto/x509"
	"net/http"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/tenantlimit/tenantlimit/internal/address"
	"github.com/tenantlimit/tenantlimit/internal/engine"
	"github.com/tenantlimit/tenantlimit/internal/spelling"
)

type tenantKey struct{}

// ContextWithTenant says whose call ctx belongs to. Call it once the caller is
// authenticated. An empty id makes the call anonymous.
func ContextWithTenant(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, tenantKey{}, id)
}

// TenantFromContext returns the id given to [ContextWithTenant].
func TenantFromContext(ctx context.Context) (id string, ok bool) {
	id, ok = ctx.Value(tenantKey{}).(string)
	return id, ok
}

// Identify returns the Call that the interceptors would admit for an RPC. If req
// is an *http.Request, the caller's address and certificate come from that.
func (l *Limiter) Identify(ctx context.Context, method string, req any) Call {
	var c engine.Call
	l.identify(ctx, method, req, &c)
	return publicCall(&c)
}

// identify fills in c, which starts empty.
func (l *Limiter) identify(ctx context.Context, method string, req any, c *engine.Call) {
	c.Method = method
	var p *peer.Peer
	r, overHTTP := req.(*http.Request)
	if overHTTP {
		c.Address = address.OfRequest(r, l.options.trustedProxies)
		for _, reading := range spelling.Readings(method, r.URL) {
			c.Extras.AddReading(reading)
		}
	} else {
		p, _ = peer.FromContext(ctx)
		c.Address = address.OfCaller(ctx, p, l.options.trustedProxies)
	}

	if id, ok := TenantFromContext(ctx); ok {
		c.Tenant = id
	} else {
		if overHTTP && r.TLS != nil {
			p = &peer.Peer{AuthInfo: credentials.TLSInfo{State: *r.TLS}}
		}
		l.engine.Guard(func() { c.Tenant = l.findTenant(ctx, p) })
	}
	if f := l.options.callFunc; f != nil {
		l.engine.Guard(func() {
			edited := publicCall(c)
			f(ctx, req, &edited)
			edited.copyTo(c)
		})
	}
}

// tenantOfCall returns the tenant of the call that ctx belongs to, or "".
func tenantOfCall(ctx context.Context) string {
	if p := engine.PermitOf(ctx); p != nil {
		return p.Call.Tenant
	}
	tenant, _ := TenantFromContext(ctx)
	return tenant
}

func (l *Limiter) findTenant(ctx context.Context, p *peer.Peer) string {
	if f := l.options.tenantFunc; f != nil {
		if id, ok := f(ctx); ok {
			return id
		}
	}
	if l.options.certificateFunc == nil || p == nil {
		return ""
	}
	// PeerCertificates names nobody: a client can put any certificate there if
	// the server only requests one.
	info, plain := p.AuthInfo.(credentials.TLSInfo)
	state := &info.State
	if len(state.VerifiedChains) == 0 || len(state.VerifiedChains[0]) == 0 {
		// Some credentials, such as go-spiffe's, wrap the details of TLS in a type of their own.
		wrapped := !plain && p.AuthInfo != nil && p.AuthInfo.AuthType() == info.AuthType()
		if len(state.PeerCertificates) > 0 || wrapped {
			l.warnUnverified.Do(l.reportUnverified)
		}
		return ""
	}
	if id, ok := l.options.certificateFunc(state.VerifiedChains[0][0]); ok {
		return id
	}
	return ""
}

func (l *Limiter) reportUnverified() {
	l.engine.Logger().Warn("tenantlimit: a client's certificate has no chain that crypto/tls verified, " +
		"so its calls are anonymous; if your credentials verify it themselves, as go-spiffe's do, name the tenant with WithTenantFunc")
}

func certificateName(leaf *x509.Certificate) (string, bool) {
	switch {
	case len(leaf.URIs) > 0:
		return leaf.URIs[0].String(), true
	case len(leaf.DNSNames) > 0:
		return leaf.DNSNames[0], true
	}
	return leaf.Subject.CommonName, true
}
