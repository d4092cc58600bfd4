// Package proxy shows how to limit an httputil.ReverseProxy. Copy this file.
package proxy

import (
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"net/url"
)

// To returns a proxy whose responses have the limiter's headers, and not the upstream's own.
// Put it inside httplimit.Middleware.
//
// A bare ReverseProxy adds the upstream's X-RateLimit-* values to those that are set
// already, and empties the whole header each time that it passes on a 1xx.
func To(upstream *url.URL) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ours := w.Header().Clone()
		proxy := &httputil.ReverseProxy{
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(upstream)
				r.SetXForwarded()
			},
			ModifyResponse: func(response *http.Response) error {
				for _, name := range []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset"} {
					response.Header.Del(name)
				}
				maps.Copy(w.Header(), ours)
				return nil
			},
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
				log.Print("proxy: ", err)
				maps.Copy(w.Header(), ours)
				w.WriteHeader(http.StatusBadGateway)
			},
		}
		proxy.ServeHTTP(w, r)
	})
}
