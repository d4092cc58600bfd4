// Package uploads has what tests need to send large requests over one HTTP/2 connection.
package uploads

import (
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// FourPlaces is a policy under which a call is refused only if the server has stalled.
const FourPlaces = `
default: {limit: 1000000, window: 1h}
capacity: {concurrency: 4, wait: 10s, streams: [/test.v1.Echo/Upload]}`

// WindowForEveryStream is the configuration that docs/http.md gives.
func WindowForEveryStream() *http.HTTP2Config {
	return &http.HTTP2Config{MaxConcurrentStreams: 60, MaxReceiveBufferPerStream: 64 << 10, MaxReceiveBufferPerConnection: 60 * 64 << 10}
}

// Serve starts an HTTP/2 server, with TLS or without, whose Client uses one connection. config may be nil.
func Serve(t *testing.T, handler http.Handler, useTLS bool, config *http.HTTP2Config) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, 2, r.ProtoMajor)
		if r.URL.Path != "/connect" {
			handler.ServeHTTP(w, r)
		}
	}))
	var connections atomic.Int64
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.Config.HTTP2 = config
	if useTLS {
		server.EnableHTTP2 = true
		server.StartTLS()
	} else {
		h2c := new(http.Protocols)
		h2c.SetUnencryptedHTTP2(true)
		server.Config.Protocols = h2c
		server.Start()
		server.Client().Transport = &http.Transport{Protocols: h2c}
	}
	transport := server.Client().Transport.(*http.Transport)
	// A client may answer its first request before it offers that connection to the next, which would then dial.
	transport.MaxConnsPerHost = 1
	// A client goes on counting a stream for a moment after its response has arrived. With many
	// callers the count can reach the server's limit, and by default the client then dials again.
	transport.HTTP2 = &http.HTTP2Config{StrictMaxConcurrentRequests: true}
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
		assert.EqualValues(t, 1, connections.Load(), "connections")
	})

	// Callers that start together would each dial.
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/connect", nil)
	require.NoError(t, err)
	response, err := server.Client().Do(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return server
}

// Run has each of the callers make its calls in turn, and counts the results. A caller stops at one that is not want.
func Run[Result comparable](callers, calls int, want Result, call func(caller int) Result) map[Result]int {
	var mu sync.Mutex
	results := map[Result]int{}
	var running sync.WaitGroup
	for caller := range callers {
		running.Go(func() {
			for range calls {
				result := call(caller)
				mu.Lock()
				results[result]++
				mu.Unlock()
				if result != want {
					return
				}
			}
		})
	}
	running.Wait()
	return results
}
