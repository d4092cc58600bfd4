package gateway_test

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// The requests are handed straight to the mux, so these addresses are only text.
func TestEverySpellingAndCarrierOfAnAddress(t *testing.T) {
	const v4, v6, claimed, proxy = "192.0.2.1", "2001:db8::1", "198.51.100.9", "203.0.113.1"
	cases := []struct{ remote, header, value, want string }{
		{remote: v4 + ":1234", want: v4},
		{remote: v4, want: v4},
		{remote: " " + v4, want: v4},
		{remote: "::ffff:" + v4, want: v4},
		{remote: v6, want: v6},
		{remote: "[" + v6 + "]", want: v6},
		{remote: "[" + v6 + "]:1234", want: v6},
		{remote: v6 + "%eth0", want: v6},
		{remote: "[" + v6 + "%eth0]:1234", want: v6},

		{proxy, "X-Forwarded-For", v4, v4},
		{proxy + ":1234", "X-Forwarded-For", claimed + ", " + v4 + ":80, " + proxy, v4},
		{proxy + ":1234", "X-Forwarded-For", "[" + v6 + "]:80", v6},
		{proxy + ":1234", "X-Real-IP", v4, v4},
		{proxy, "X-Real-IP", v6, v6},
		{proxy + ":1234", "Forwarded", "for=" + claimed + ", proto=https;For=" + v4, v4},
		{proxy + ":1234", "Forwarded", `for="[` + v6 + `]:80";proto=https, for=` + proxy, v6},
		{proxy + ":1234", "Forwarded", "for=" + claimed + ", for=_hidden", netip.Addr{}.String()},

		// A quoted string may hold separators, and a client may leave one open before its proxy's entry.
		{proxy, "Forwarded", "for=" + v4 + `;host="a,for=` + claimed + `;b"`, v4},
		{proxy, "Forwarded", `host="a;for=` + claimed + `;b";for=` + v4, v4},
		{proxy, "Forwarded", "for=" + v4 + `;host="a\",for=` + claimed + `;b\\"`, v4},
		{proxy, "Forwarded", "for=" + claimed + `;host="a, for=` + v4 + `;host="b"`, v4},
		{proxy, "Forwarded", `for="\` + v4 + `"`, v4},
		{proxy, "Forwarded", "for=" + v4 + ", ,for=" + proxy + ",", v4},
		{proxy, "X-Forwarded-For", v4 + ",, " + proxy + ", ", v4},

		// What a client that is not a trusted proxy claims counts for nothing.
		{v4, "X-Forwarded-For", claimed, v4},
		{v4, "X-Real-IP", claimed, v4},
		{v4, "Forwarded", "for=" + claimed, v4},
		{v4, "Grpc-Metadata-X-Real-IP", claimed, v4},
		{v4, "Grpc-Metadata-X-Forwarded-For", claimed, v4},
	}

	l := harness.New(t, `default: {limit: 999, window: 1h}`,
		tenantlimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.1/32"), netip.MustParsePrefix(proxy+"/32")))
	seen := make(chan netip.Addr, 1)
	defer l.Observe(func(c tenantlimit.Call, _ tenantlimit.Decision) { seen <- c.Address })()
	dialing, direct := runtime.NewServeMux(gateway.ServeMuxOption()), runtime.NewServeMux(gateway.InProcess(l.Limiter))
	require.NoError(t, testpb.RegisterEchoHandler(t.Context(), dialing, harness.Serve(t, l.Limiter).Dial(gateway.DialOptions()...)))
	require.NoError(t, testpb.RegisterEchoHandlerServer(t.Context(), direct, new(harness.Echo)))

	for name, mux := range map[string]http.Handler{"dialing": dialing, "in process": direct} {
		for _, c := range cases {
			r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/test.v1.Echo/Unary", strings.NewReader("{}"))
			r.RemoteAddr = c.remote
			if c.header != "" {
				r.Header.Set(c.header, c.value)
			}
			header, w := r.Header.Clone(), httptest.NewRecorder()
			mux.ServeHTTP(w, r)

			require.Equal(t, http.StatusOK, w.Code, w.Body)
			assert.Equal(t, c.want, (<-seen).String(), "%s: %+v", name, c)
			assert.Equal(t, header, r.Header, "the caller's request is left as it was")
			assert.Equal(t, c.remote, r.RemoteAddr)
		}
	}
}
