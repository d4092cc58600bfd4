package httplimit_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/httplimit"
	"github.com/tenantlimit/tenantlimit/internal/testkit/harness"
)

// TestTheMiddlewareChangesNothingButItsHeaders plays each exchange against a bare server and a
// limited one, and compares all that the client, the handler and an outer middleware saw.
func TestTheMiddlewareChangesNothingButItsHeaders(t *testing.T) {
	t.Cleanup(func() {
		// Over HTTP/2, a handler that has panicked may still be unwinding after its server has closed.
		assert.EventuallyWithT(t, func(c *assert.CollectT) {
			var stacks strings.Builder
			require.NoError(c, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
			assert.NotContains(c, stacks.String(), "tenantlimit/httplimit.", "a goroutine was left behind")
		}, 5*time.Second, time.Millisecond)
	})
	for name, e := range exchanges {
		for _, protocol := range []string{http1, http2} {
			if e.only != "" && e.only != protocol {
				continue
			}
			t.Run(name+" over "+protocol, func(t *testing.T) {
				t.Parallel()
				want := play(t, e, protocol, bare)
				require.Contains(t, want, "handler", "the request reached its handler")
				assert.Equal(t, want, play(t, e, protocol, admittedAtOnce), "admitted at once")
				assert.Equal(t, want, play(t, e, protocol, admittedAfterWaiting), "admitted after waiting")
			})
		}
	}
}

const http1, http2 = "h1", "h2"

type setup int

const (
	bare setup = iota
	admittedAtOnce
	admittedAfterWaiting
)

// A trial is one playing of an exchange.
type trial struct {
	t *testing.T
	// handling is closed when the handler starts, and handled when the outer middleware returns.
	handling, handled chan struct{}

	mu    sync.Mutex
	seen  map[string]string
	files []string
}

func (tr *trial) note(what string, values ...any) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.seen[what] += fmt.Sprintln(values...)
}

func (tr *trial) noteRequest(who string, r *http.Request) {
	tr.note(who, r.Method, r.URL, r.RequestURI, r.Proto, r.Host, r.Header, r.ContentLength, r.TransferEncoding, r.Close, r.Trailer,
		r.Pattern, r.PathValue("id"), r.PathValue("rest"), r.Form, r.PostForm, r.MultipartForm != nil, r.RemoteAddr == rewrittenAddress)
}

func (tr *trial) noteResponse(status int, header http.Header) {
	header = header.Clone()
	maps.DeleteFunc(header, func(name string, _ []string) bool { return name == "Date" || strings.HasPrefix(name, "X-Ratelimit-") })
	tr.note("response", status, header)
}

func (tr *trial) noteFinalResponse(response *http.Response) {
	tr.noteResponse(response.StatusCode, response.Header)
	body, err := io.ReadAll(response.Body)
	tr.note("response", digest(body), err != nil, response.TransferEncoding, response.Close, response.Trailer)
}

func play(t *testing.T, e exchange, protocol string, s setup) map[string]string {
	tr := &trial{t: t, seen: map[string]string{}, handling: make(chan struct{}), handled: make(chan struct{})}
	mux := http.NewServeMux()
	mux.HandleFunc("/items/{id}/{rest...}", func(w http.ResponseWriter, r *http.Request) {
		close(tr.handling)
		tr.noteRequest("handler", r)
		e.handle(tr, w, r)
	})
	server := httptest.NewUnstartedServer(tr.outer(e, limit(t, s, mux)))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Start()
	defer server.Close()

	if protocol == http1 {
		tr.sendHTTP1(server, e)
	} else {
		tr.sendHTTP2(server, e)
	}
	<-tr.handled
	server.Close()
	// Go 1.26 has removed an upload's files by now. Over HTTP/2, Go 1.27 leaves them, even with no middleware.
	for _, name := range tr.files {
		wasLeft := os.Remove(name) == nil
		tr.note("a file was left behind", wasLeft)
	}
	return tr.seen
}

func limit(t *testing.T, s setup, next http.Handler) http.Handler {
	if s == bare {
		return next
	}
	l := harness.New(t, onePlace)
	if s == admittedAfterWaiting {
		release := takeThePlace(t, l)
		go func() {
			defer release()
			assert.Eventually(t, func() bool { return l.CapacityStatus().Waiting == 1 }, 5*time.Second, time.Millisecond)
		}()
	}
	t.Cleanup(func() { assert.Zero(t, l.CapacityStatus().InUse, "a place was left taken") })
	return httplimit.Middleware(l.Limiter)(next)
}

const onePlace = "default: {limit: 99, window: 1h}\ncapacity: {concurrency: 1, wait: 30s}"

func takeThePlace(t *testing.T, l *harness.Limiter) (release func()) {
	d, release, err := l.Admit(t.Context(), tenantlimit.Call{Tenant: "another"})
	require.NoError(t, err)
	require.True(t, d.Allowed)
	return release
}

// outer looks at the request afterwards, as tracing and logging do. It answers /again itself.
func (tr *trial) outer(e exchange, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/again" {
			return
		}
		ctx := r.Context()
		defer func() {
			panicked := recover()
			tr.noteRequest("outer", r)
			tr.note("outer", panicked, r.Context() == ctx)
			close(tr.handled)
			if panicked != nil {
				panic(panicked)
			}
		}()
		next.ServeHTTP(w, r)
		if e.outerReads {
			echo(tr, w, r)
		}
	})
}

func (tr *trial) newRequest(ctx context.Context, server *httptest.Server, e exchange) *http.Request {
	r, err := http.NewRequestWithContext(ctx, e.verb, server.URL+"/items/7/a/b?q=1", strings.NewReader(e.body))
	require.NoError(tr.t, err)
	r.Host, r.Trailer = "test", e.trailer
	maps.Copy(r.Header, e.header)
	if e.chunked {
		r.ContentLength = -1
	}
	return r
}

// sendHTTP1 uses one connection of its own, so that no pool decides whether that is used again.
func (tr *trial) sendHTTP1(server *httptest.Server, e exchange) {
	r := tr.newRequest(tr.t.Context(), server, e)
	var request bytes.Buffer
	require.NoError(tr.t, r.Write(&request))
	if e.raw != "" {
		request = *bytes.NewBufferString(e.raw)
	}
	conn := dial(tr.t, server)
	defer conn.Close()
	var writing sync.WaitGroup
	writing.Go(func() {
		_, _ = request.WriteTo(conn)
		if e.rest != "" {
			<-tr.handling
			_, _ = io.WriteString(conn, e.rest)
		}
	})
	if e.hangsUp {
		<-tr.handling
		return
	}

	reader := bufio.NewReader(conn)
	for {
		response, err := http.ReadResponse(reader, r)
		if err != nil {
			tr.note("response", "none")
			return
		}
		if response.StatusCode >= http.StatusOK || response.StatusCode == http.StatusSwitchingProtocols {
			tr.noteFinalResponse(response)
			_ = response.Body.Close()
			break
		}
		tr.noteResponse(response.StatusCode, response.Header)
	}
	writing.Wait()
	_, _ = io.WriteString(conn, "GET /again HTTP/1.1\r\nHost: test\r\n\r\n")
	next, _ := reader.ReadString('\n')
	tr.note("next on the connection", next)
}

func dial(t *testing.T, server *httptest.Server) net.Conn {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (tr *trial) sendHTTP2(server *httptest.Server, e exchange) {
	transport := &http.Transport{Protocols: new(http.Protocols), ExpectContinueTimeout: time.Minute}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	traced := httptrace.WithClientTrace(tr.t.Context(), &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) { tr.note("connection reused", info.Reused) },
		Got1xxResponse: func(status int, header textproto.MIMEHeader) error {
			tr.noteResponse(status, http.Header(header))
			return nil
		},
	})
	ctx, cancel := context.WithCancel(traced)
	defer cancel()
	if e.hangsUp {
		go func() {
			<-tr.handling
			cancel()
		}()
	}
	again, err := http.NewRequestWithContext(traced, http.MethodGet, server.URL+"/again", nil)
	require.NoError(tr.t, err)
	for _, r := range []*http.Request{tr.newRequest(ctx, server, e), again} {
		response, err := transport.RoundTrip(r)
		if err != nil {
			tr.note("response", "none")
			continue
		}
		tr.noteFinalResponse(response)
		_ = response.Body.Close()
	}
}
