package flood

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/gateway"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/testpb"
)

// A front is what stands between both tenants and the server.
type front int

const (
	direct       front = iota
	viaGateway         // It has one connection to a gRPC server.
	viaProxy           // It has a pool of connections to an HTTP/1 server.
	viaBareProxy       // It is the same, and adds no forwarding headers.
)

const proxyConnections = 32

// serve prints its address, and passes calls to upstream until the process ends.
func (f front) serve(upstream string) error {
	if f == viaGateway {
		conn, err := grpc.NewClient(upstream, append(gateway.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
		if err != nil {
			return err
		}
		mux := runtime.NewServeMux(gateway.ServeMuxOption())
		if err := testpb.RegisterEchoHandler(context.Background(), mux, conn); err != nil {
			return err
		}
		return serveHTTP(mux)
	}
	return serveHTTP(&httputil.ReverseProxy{
		Transport: &http.Transport{MaxConnsPerHost: proxyConnections, MaxIdleConnsPerHost: proxyConnections},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "http", Host: upstream})
			if f == viaProxy {
				r.SetXForwarded()
			}
		},
	})
}

func serveHTTP(handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	return listenAnd(server.Serve)
}

func serveLimitedHTTP(name string, l load) error {
	limiter, err := newLimiter(name, l)
	if err != nil {
		return err
	}
	limited := httplimit.Middleware(limiter)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	return serveHTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		limited.ServeHTTP(w, r.WithContext(tenantlimit.ContextWithTenant(r.Context(), r.Header.Get("Authorization"))))
	}))
}

// httpClient keeps its connections until ctx ends.
func httpClient(ctx context.Context, addr string) client {
	transport := &http.Transport{MaxIdleConnsPerHost: 1024}
	context.AfterFunc(ctx, transport.CloseIdleConnections)
	return func(ctx context.Context, tenant string, note *testpb.Note) error {
		var body io.Reader
		if text := note.GetText(); text != "" {
			body = strings.NewReader(`{"text": "` + text + `"}`)
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+addr+testpb.Echo_Unary_FullMethodName, body)
		if err != nil {
			return err
		}
		req.Header.Set("Authorization", tenant)
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if _, err := io.Copy(io.Discard, resp.Body); err != nil {
			return err
		}
		if resp.StatusCode != http.StatusOK {
			return errors.New(resp.Status)
		}
		return nil
	}
}
