package gateway_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
	"github.com/tenantlimit/tenantlimit/policy"
)

// front puts a gateway before server, and returns its URL.
func front(t *testing.T, server *harness.Server, opts ...runtime.ServeMuxOption) string {
	mux := runtime.NewServeMux(append(opts, gateway.ServeMuxOption())...)
	require.NoError(t, testpb.RegisterEchoHandler(t.Context(), mux, server.Dial(gateway.DialOptions()...)))
	return listen(t, mux)
}

func listen(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL + "/test.v1.Echo/"
}

type response struct {
	code            int
	header, trailer http.Header
	body            string
}

func post(t *testing.T, url, text string, header ...string) response {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(`{"text": "`+text+`"}`))
	require.NoError(t, err)
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return response{resp.StatusCode, resp.Header, resp.Trailer, string(body)}
}

func (r response) expect(t *testing.T, code int, limit, remaining string) {
	t.Helper()
	assert.Equal(t, code, r.code, r.body)
	assert.Equal(t, []string{limit}, r.header.Values("X-RateLimit-Limit"))
	assert.Equal(t, []string{remaining}, r.header.Values("X-RateLimit-Remaining"))
	assert.Regexp(t, `^\d{10}$`, r.header.Get("X-RateLimit-Reset"))
	if code == http.StatusTooManyRequests {
		assert.Regexp(t, `^3(600|59\d)$`, strings.Join(r.header.Values("Retry-After"), ","))
		assert.Contains(t, r.body, "RATE_LIMIT_EXCEEDED")
	} else {
		assert.Empty(t, r.header.Get("Retry-After"))
	}
	for _, header := range []http.Header{r.header, r.trailer} {
		for key := range header {
			assert.NotRegexp(t, `(?i)^grpc-.*(ratelimit|retry|details)`, key)
		}
	}
}

func TestEveryKindOfRPCGetsBareHeaders(t *testing.T) {
	for _, method := range []string{"Unary", "Download", "Upload", "Chat"} {
		for _, te := range []string{"", "trailers"} {
			t.Run(method+" "+te, func(t *testing.T) {
				url := front(t, harness.Serve(t, harness.New(t, `default: {limit: 2, window: 1h}`).Limiter)) + method
				post(t, url, "one two", "TE", te).expect(t, http.StatusOK, "2", "1")
				post(t, url, "fail", "TE", te).expect(t, http.StatusServiceUnavailable, "2", "0")
				post(t, url, "hi", "TE", te).expect(t, http.StatusTooManyRequests, "2", "0")
				post(t, url, "hi", "Authorization", "acme").expect(t, http.StatusOK, "2", "1")
			})
		}
	}
}

func TestBesideTheUsersOwnHandlers(t *testing.T) {
	server := harness.Serve(t, harness.New(t, `default: {limit: 1, window: 1h}`).Limiter)
	server.Before = func(ctx context.Context, _ string) error { return grpc.SetHeader(ctx, metadata.Pairs("x-own", "kept")) }
	url := front(t, server,
		runtime.WithOutgoingHeaderMatcher(func(key string) (string, bool) { return key, strings.HasPrefix(key, "x-") }),
		runtime.WithErrorHandler(func(ctx context.Context, mux *runtime.ServeMux, m runtime.Marshaler, w http.ResponseWriter, r *http.Request, err error) {
			w.Header().Set("X-Handled", "mine")
			runtime.DefaultHTTPErrorHandler(ctx, mux, m, w, r, err)
		}))

	r := post(t, url+"Unary", "hi")
	r.expect(t, http.StatusOK, "1", "0")
	assert.Equal(t, "kept", r.header.Get("X-Own"))

	r = post(t, url+"Unary", "hi")
	r.expect(t, http.StatusTooManyRequests, "1", "0")
	assert.Equal(t, "mine", r.header.Get("X-Handled"))
}

func TestAStreamThatFailsAfterItsOwnHeaders(t *testing.T) {
	server := harness.Serve(t, harness.New(t, `default: {limit: 5, window: 1h}`).Limiter)
	server.Before = func(ctx context.Context, _ string) error {
		assert.NoError(t, grpc.SendHeader(ctx, metadata.Pairs("early", "yes")))
		return io.ErrUnexpectedEOF
	}
	post(t, front(t, server)+"Download", "hi").expect(t, http.StatusInternalServerError, "5", "4")
}

func TestOtherCallsOnTheConnectionKeepTheirMetadata(t *testing.T) {
	client := harness.Serve(t, harness.New(t, `default: {limit: 5, window: 1h}`).Limiter).Client(gateway.DialOptions()...)
	var header metadata.MD
	_, err := client.Unary(t.Context(), &testpb.Note{}, grpc.Header(&header))
	require.NoError(t, err)
	assert.Equal(t, []string{"4"}, header["x-ratelimit-remaining"])
}

func inProcess(t *testing.T, echo *harness.Echo, opts ...runtime.ServeMuxOption) string {
	mux := runtime.NewServeMux(opts...)
	require.NoError(t, testpb.RegisterEchoHandlerServer(t.Context(), mux, echo))
	return listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mux.ServeHTTP(w, r.WithContext(tenantlimit.ContextWithTenant(r.Context(), r.Header.Get("Authorization"))))
	}))
}

func TestInProcess(t *testing.T) {
	l, echo := harness.New(t, "default: {limit: 2, window: 1h}\nexempt: [/test.v1.Echo/Unary]"), new(harness.Echo)
	url := inProcess(t, echo, gateway.InProcess(l.Limiter)) + "Unary"
	post(t, url, "hi").expect(t, http.StatusOK, "2", "1")
	post(t, url, "fail").expect(t, http.StatusServiceUnavailable, "2", "0")
	post(t, url, "hi").expect(t, http.StatusTooManyRequests, "2", "0")
	post(t, url, "hi", "Authorization", "acme").expect(t, http.StatusOK, "2", "1")
	assert.EqualValues(t, 3, echo.Calls.Load())

	named := gateway.WithMethodFunc(func(r *http.Request) string { return r.URL.Path })
	assert.Equal(t, http.StatusOK, post(t, inProcess(t, echo, gateway.InProcess(l.Limiter, named))+"Unary", "hi").code, "exempt, once it has a name")
}

func TestAHandlersOwnRefusalIsA429(t *testing.T) {
	l := harness.New(t, `default: {limit: 99, window: 1m}`)
	take := func(ctx context.Context, user string) error {
		d, _ := l.Take(ctx, user, 1, tenantlimit.Quota{Name: "mails", Budget: policy.PerHour(1)})
		return d.Err()
	}
	server := harness.Serve(t, l.Limiter)
	server.Before = take
	handleErrors := runtime.WithErrorHandler(gateway.ErrorHandler(l.Limiter, runtime.DefaultHTTPErrorHandler))

	for user, url := range map[string]string{
		"unary":      front(t, server) + "Unary",
		"stream":     front(t, server) + "Download",
		"in-process": inProcess(t, &harness.Echo{Before: take}, gateway.InProcess(l.Limiter), handleErrors) + "Unary",
	} {
		assert.Equal(t, http.StatusOK, post(t, url, user).code)
		post(t, url, user).expect(t, http.StatusTooManyRequests, "1", "0")
	}
}

func TestAClientCannotChooseItsAddress(t *testing.T) {
	l := harness.New(t, `default: {limit: 99, window: 1h, rules: [{name: each, per: address, limit: 1, window: 1h}]}`,
		tenantlimit.WithTrustedProxies(netip.MustParsePrefix("127.0.0.1/32")))
	mux := runtime.NewServeMux(gateway.ServeMuxOption())
	require.NoError(t, testpb.RegisterEchoHandler(t.Context(), mux, harness.Serve(t, l.Limiter).Dial(gateway.DialOptions()...)))
	url := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Every client here is really on loopback, so a header supplies its address.
		r.RemoteAddr = r.Header.Get("Real") + ":1234"
		mux.ServeHTTP(w, r)
	})) + "Unary"

	post(t, url, "hi", "Real", "192.0.2.1", "X-Forwarded-For", "1.1.1.1").expect(t, http.StatusOK, "1", "0")
	post(t, url, "hi", "Real", "192.0.2.1", "X-Forwarded-For", "2.2.2.2").expect(t, http.StatusTooManyRequests, "1", "0")
	post(t, url, "hi", "Real", "192.0.2.1", "Grpc-Metadata-X-Forwarded-For", "3.3.3.3").expect(t, http.StatusTooManyRequests, "1", "0")
	post(t, url, "hi", "Real", "192.0.2.2").expect(t, http.StatusOK, "1", "0")
}

func TestAnotherServicesRefusalKeepsTheCallersHeaders(t *testing.T) {
	upstream := harness.Serve(t, harness.New(t, `default: {limit: 0, window: 1h}`).Limiter).Client()
	passOn := func(ctx context.Context, _ string) error {
		_, err := upstream.Unary(ctx, &testpb.Note{})
		return err
	}
	l := harness.New(t, `default: {limit: 9, window: 1h}`)
	server := harness.Serve(t, l.Limiter)
	server.Before = passOn
	handleErrors := runtime.WithErrorHandler(gateway.ErrorHandler(l.Limiter, runtime.DefaultHTTPErrorHandler))

	for tenant, url := range map[string]string{
		"dialing":    front(t, server, handleErrors),
		"in-process": inProcess(t, &harness.Echo{Before: passOn}, gateway.InProcess(l.Limiter), handleErrors),
	} {
		r := post(t, url+"Unary", "hi", "Authorization", tenant)
		assert.Equal(t, http.StatusTooManyRequests, r.code, tenant)
		assert.Equal(t, "9", r.header.Get("X-RateLimit-Limit"), tenant)
		assert.Equal(t, "8", r.header.Get("X-RateLimit-Remaining"), tenant)
		assert.Empty(t, r.header.Get("Retry-After"), tenant)
	}
}
