package tenantlimit_test

import (
	"context"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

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
		assert.True(t, l.Decide(from(pair[0], "")).Allowed, pair[0])
		assert.False(t, l.Decide(from(pair[1], "")).Allowed, pair[1])
	}
	assert.Equal(t, map[string]int64{"allowed anonymous": 5, "denied each anonymous": 5}, l.Metric("ratelimit.decisions"))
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
		require.NoError(t, unary(ctx, server.Client(), "hi").err)
		assert.Equal(t, c.want, (<-got).String(), "%q", c.forwarded)
	}
}
