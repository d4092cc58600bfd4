package tenantlimit_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

// issue signs a certificate with parent, or with itself if parent is nil.
func issue(t *testing.T, template *x509.Certificate, parent *tls.Certificate) tls.Certificate {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	require.NoError(t, err)
	template.NotAfter = time.Now().Add(time.Hour)
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: private}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, public, parent.PrivateKey)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private, Leaf: leaf}
}

func TestTenantOfATLSCall(t *testing.T) {
	ca := issue(t, &x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, IsCA: true, BasicConstraintsValid: true}, nil)
	roots := x509.NewCertPool()
	roots.AddCert(ca.Leaf)
	serverCert := issue(t, &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, &ca)

	subject := pkix.Name{CommonName: "common", Organization: []string{"org"}}
	dns, spiffe := []string{"dns.example"}, []*url.URL{{Scheme: "spiffe", Host: "example", Path: "/acme"}}
	byOrganization := tenantlimit.WithCertificateFunc(func(c *x509.Certificate) (string, bool) { return c.Subject.Organization[0], true })
	found := func(id string, ok bool) tenantlimit.Option {
		return tenantlimit.WithTenantFunc(func(context.Context) (string, bool) { return id, ok })
	}

	for name, c := range map[string]struct {
		uris       []*url.URL
		dns        []string
		unverified bool
		token      string
		option     tenantlimit.Option
		want       string
	}{
		"URI SAN":                  {uris: spiffe, dns: dns, want: "spiffe://example/acme named"},
		"DNS SAN":                  {dns: dns, want: "dns.example named"},
		"common name":              {want: "common named"},
		"unverified":               {uris: spiffe, unverified: true, want: "anonymous"},
		"own certificate function": {option: byOrganization, want: "org named"},
		"certificates turned off":  {option: tenantlimit.WithCertificateFunc(nil), want: "anonymous"},
		"the context comes first":  {token: "token", option: found("func", true), want: "token named"},
		"then the function":        {option: found("func", true), want: "func named"},
		"the function finds none":  {option: found("func", false), want: "common named"},
		"the function panics":      {option: tenantlimit.WithTenantFunc(func(context.Context) (string, bool) { panic("boom") }), want: "anonymous"},
	} {
		t.Run(name, func(t *testing.T) {
			var opts []tenantlimit.Option
			if c.option != nil {
				opts = append(opts, c.option)
			}
			clientAuth, signer := tls.RequireAndVerifyClientCert, &ca
			if c.unverified {
				clientAuth, signer = tls.RequireAnyClientCert, nil
			}
			l := harness.New(t, `default: {limit: 5, window: 1h}`, opts...)
			server := harness.Serve(t, l.Limiter, grpc.Creds(credentials.NewTLS(&tls.Config{
				Certificates: []tls.Certificate{serverCert}, ClientCAs: roots, ClientAuth: clientAuth,
			})))
			cert := issue(t, &x509.Certificate{Subject: subject, URIs: c.uris, DNSNames: c.dns}, signer)
			client := server.Client(grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
				RootCAs:              roots,
				GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil },
			})))
			ctx := t.Context()
			if c.token != "" {
				ctx = harness.As(t, c.token)
			}
			require.NoError(t, harness.Unary(ctx, client, "hi").Err)
			require.NoError(t, harness.Download(ctx, client, "hi").Err)
			assert.Equal(t, map[string]int64{"allowed " + c.want: 2}, l.Metric("ratelimit.decisions"))
		})
	}
}

func TestAPanickingTenantFuncIsCountedAndLoggedOnce(t *testing.T) {
	l := harness.New(t, `default: {limit: 5, window: 1h}`, tenantlimit.WithTenantFunc(func(context.Context) (string, bool) { panic("boom") }))
	for range 3 {
		assert.Empty(t, l.Identify(t.Context(), "/a.B/C", nil).Tenant)
	}
	assert.Equal(t, map[string]int64{"": 3}, l.Metric("ratelimit.callback.panics"))
	assert.Len(t, l.Log.Lines("boom"), 1)
}

func TestMetadataNeverNamesATenant(t *testing.T) {
	server := harness.Serve(t, harness.New(t, `default: {limit: 3, window: 1h}`).Limiter)
	for i := range 10 {
		ctx := metadata.AppendToOutgoingContext(t.Context(), "x-tenant-id", fmt.Sprint(i), "x-forwarded-for", fmt.Sprint("192.0.2.", i))
		harness.Unary(ctx, server.Client(), "hi")
	}
	assert.EqualValues(t, 3, server.Calls.Load())
}

const byAddress = `default: {limit: 99, window: 1h, rules: [{name: each, per: address, limit: 1, window: 1h}]}`

func TestAddressesThatShareACounter(t *testing.T) {
	l := harness.New(t, byAddress)
	for _, pair := range [][2]string{
		{"192.0.2.1", "::ffff:192.0.2.1"},
		{"192.0.2.2", "192.0.2.2"},
		{"2001:db8:0:1::1", "2001:db8:0:1:ffff::2"},
		{"2001:db8:0:2::1", "2001:db8:0:2::1%eth0"},
		{"unknown", "also unknown"},
	} {
		assert.True(t, l.Decide(from(pair[0])).Allowed, pair[0])
		assert.False(t, l.Decide(from(pair[1])).Allowed, pair[1])
	}
	assert.Equal(t, map[string]int64{"allowed anonymous": 5, "denied each anonymous": 5}, l.Metric("ratelimit.decisions"))
}

func TestEachClientOfATranslatorHasItsIPv4AddressesBudget(t *testing.T) {
	l := harness.New(t, byAddress)
	allowed := func(address string) bool {
		ctx := peer.NewContext(t.Context(), &peer.Peer{Addr: &net.TCPAddr{IP: net.ParseIP(address)}})
		return l.Decide(l.Identify(ctx, "", nil)).Allowed
	}
	assert.True(t, allowed("64:ff9b::192.0.2.1"))
	assert.True(t, allowed("64:ff9b::192.0.2.2"))
	assert.False(t, allowed("192.0.2.1"))
	assert.False(t, l.Decide(tenantlimit.Call{Address: netip.MustParseAddr("64:ff9b::c000:202%eth0")}).Allowed)
	assert.True(t, allowed("64:ff9b:0:1::192.0.2.1"), "it is outside the prefix")
}

func TestForwardedForCountsOnlyFromTrustedProxies(t *testing.T) {
	const proxies, strangers = "127.0.0.1/32", "192.0.2.0/24"
	for _, c := range []struct {
		trusted   string
		forwarded []string
		want      string
	}{
		{strangers, []string{"1.1.1.1"}, "127.0.0.1"},
		{proxies, nil, "127.0.0.1"},
		{proxies, []string{"1.1.1.1"}, "1.1.1.1"},
		{proxies, []string{"6.6.6.6, 1.1.1.1"}, "1.1.1.1"},
		{proxies, []string{"6.6.6.6", "1.1.1.1"}, "1.1.1.1"},
		{proxies, []string{"6.6.6.6, 1.1.1.1:443", "10.0.0.1,10.0.0.2"}, "1.1.1.1"},
		{proxies, []string{"[2001:db8::1]:443"}, "2001:db8::1"},
		{proxies, []string{"10.0.0.1"}, "10.0.0.1"},
		{proxies, []string{"6.6.6.6, nonsense"}, "invalid IP"},
	} {
		l := harness.New(t, byAddress, tenantlimit.WithTrustedProxies(netip.MustParsePrefix(c.trusted), netip.MustParsePrefix("10.0.0.0/8")))
		server, got := harness.Serve(t, l.Limiter), make(chan netip.Addr, 1)
		server.Before = func(ctx context.Context, _ string) error {
			got <- l.Identify(ctx, "", nil).Address
			return nil
		}
		ctx := metadata.NewOutgoingContext(t.Context(), metadata.MD{"x-forwarded-for": c.forwarded})
		require.NoError(t, harness.Unary(ctx, server.Client(), "hi").Err)
		assert.Equal(t, c.want, (<-got).String(), "%q", c.forwarded)
	}
}

// A textAddr is a peer's address that is known only as text, as under net/http.
type textAddr string

func (textAddr) Network() string  { return "tcp" }
func (a textAddr) String() string { return string(a) }

func TestEverySpellingAndCarrierOfAnAddress(t *testing.T) {
	l := harness.New(t, byAddress, tenantlimit.WithTrustedProxies(netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("::ffff:172.16.0.0/108")))
	identify := func(peerAddress net.Addr, pairs ...string) string {
		ctx := metadata.NewIncomingContext(peer.NewContext(t.Context(), &peer.Peer{Addr: peerAddress}), metadata.Pairs(pairs...))
		return l.Identify(ctx, "", nil).Address.String()
	}
	proxy, stranger := textAddr("10.0.0.1:443"), textAddr("198.51.100.1:443")
	for want, spellings := range map[string][]string{
		"192.0.2.1":   {"192.0.2.1", "192.0.2.1:443", " 192.0.2.1\t", "::ffff:192.0.2.1", "[::ffff:192.0.2.1]:443"},
		"2001:db8::1": {"2001:db8::1", "2001:DB8:0:0:0:0:0:1", "[2001:db8::1]", "[2001:db8::1]:443", "2001:db8::1%eth0", "[2001:db8::1%eth0]:443"},
		"invalid IP":  {"unknown", "_hidden", "example.com:443", "192.0.2"},
	} {
		for _, spelling := range spellings {
			assert.Equal(t, want, identify(textAddr(spelling)), spelling)
			for header, value := range map[string]string{
				"x-forwarded-for": "203.0.113.6, " + spelling + ", 10.0.0.2",
				"x-real-ip":       spelling,
				"forwarded":       `for=203.0.113.6, proto=https; For="` + spelling + `";by=10.0.0.9, for=10.0.0.2`,
			} {
				assert.Equal(t, want, identify(proxy, header, value), "%s: %s", header, value)
				assert.Equal(t, "198.51.100.1", identify(stranger, header, value), "%s: %s", header, value)
			}
		}
	}

	client := net.ParseIP("192.0.2.1")
	for _, a := range []net.Addr{&net.TCPAddr{IP: client, Port: 1}, &net.UDPAddr{IP: client, Port: 1}, &net.IPAddr{IP: client}} {
		assert.Equal(t, "192.0.2.1", identify(a), "%T", a)
	}
	assert.Equal(t, "192.0.2.1", identify(textAddr("172.16.0.1"), "x-real-ip", "192.0.2.1"), "a proxy's range may be written as IPv6")
	assert.Equal(t, "192.0.2.1", identify(proxy, "x-real-ip", "203.0.113.6", "forwarded", "for=203.0.113.6", "x-forwarded-for", "192.0.2.1"),
		"a client cannot outrank its proxy's x-forwarded-for")
}

// from returns an anonymous call from an address, which may be invalid.
func from(address string) tenantlimit.Call {
	a, _ := netip.ParseAddr(address)
	return tenantlimit.Call{Address: a}
}
