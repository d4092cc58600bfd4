package spiffe_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"net/url"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/spiffegrpc/grpccredentials"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/spiffetls/tlsconfig"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/examples/spiffe"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

const limits = `default: {limit: 1, window: 1h}`

var domain = spiffeid.RequireTrustDomainFromString("shop.test")

// issue returns an SVID for path that ca has signed. With no ca, it returns a new authority.
func issue(t *testing.T, ca *x509svid.SVID, path string) *x509svid.SVID {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	id := spiffeid.RequireFromPath(domain, path)
	template := &x509.Certificate{URIs: []*url.URL{id.URL()}, NotAfter: time.Now().Add(time.Hour), KeyUsage: x509.KeyUsageDigitalSignature}
	if ca == nil {
		template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
		ca = &x509svid.SVID{Certificates: []*x509.Certificate{template}, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Certificates[0], key.Public(), ca.PrivateKey)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return &x509svid.SVID{ID: id, Certificates: []*x509.Certificate{certificate}, PrivateKey: key}
}

// serve returns a function that calls a server which trusts ca.
func serve(t *testing.T, l *harness.Limiter, ca *x509svid.SVID) (call func(*x509svid.SVID) codes.Code) {
	bundle := x509bundle.FromX509Authorities(domain, ca.Certificates)
	members := tlsconfig.AuthorizeMemberOf(domain)
	server := harness.Serve(t, l.Limiter, grpc.Creds(grpccredentials.MTLSServerCredentials(issue(t, ca, "/server"), bundle, members)))
	return func(caller *x509svid.SVID) codes.Code {
		client := server.Client(grpc.WithTransportCredentials(grpccredentials.MTLSClientCredentials(caller, bundle, members)))
		_, err := client.Unary(t.Context(), &testpb.Note{})
		return status.Code(err)
	}
}

func TestByDefaultCallersAreAnonymousWithOneWarning(t *testing.T) {
	l, ca := harness.New(t, limits), issue(t, nil, "")
	call := serve(t, l, ca)
	assert.Equal(t, codes.OK, call(issue(t, ca, "/acme")))
	assert.Equal(t, codes.ResourceExhausted, call(issue(t, ca, "/globex")))

	assert.Equal(t, map[string]int64{"allowed anonymous": 1, "denied main anonymous": 1}, l.Metric("ratelimit.decisions"))
	assert.Len(t, l.Log.Lines("WithTenantFunc"), 1)
}

func TestTheRecipeNamesEachCaller(t *testing.T) {
	l, ca := harness.New(t, limits, tenantlimit.WithTenantFunc(spiffe.Tenant)), issue(t, nil, "")
	call := serve(t, l, ca)
	assert.Equal(t, codes.Unavailable, call(issue(t, issue(t, nil, ""), "/acme")), "another authority's SVID spends nothing")
	assert.Equal(t, codes.OK, call(issue(t, ca, "/acme")))
	assert.Equal(t, codes.ResourceExhausted, call(issue(t, ca, "/acme")))
	assert.Equal(t, codes.OK, call(issue(t, ca, "/globex")))

	assert.EqualValues(t, 1, l.Metric("ratelimit.decisions")["allowed spiffe://shop.test/globex named"])
	assert.Empty(t, l.Log.Lines("WithTenantFunc"))
}
