package httplimit_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
)

// An exchange is a request, and what its handler does. The verb is GET if it is empty.
type exchange struct {
	only            string // This is the one protocol that can carry it, if any.
	verb, body      string
	header, trailer http.Header
	chunked         bool
	// raw replaces the request with these bytes, and rest follows once the handler has started.
	raw, rest string
	hangsUp   bool
	// outerReads has the outer middleware read what the handler has left of the body.
	outerReads bool
	handle     func(*trial, http.ResponseWriter, *http.Request)
}

const (
	post             = http.MethodPost
	rawPost          = "POST /items/7/a HTTP/1.1\r\nHost: test\r\n"
	rawChunked       = rawPost + "Transfer-Encoding: chunked\r\n\r\n"
	rewrittenAddress = "192.0.2.1:1"
)

var (
	medium, large = strings.Repeat("m", 100<<10), strings.Repeat("l", 1<<20)
	upload        = "--b\r\nContent-Disposition: form-data; name=\"f\"; filename=\"f\"\r\n\r\n" + strings.Repeat("u", 5000) + "\r\n--b--\r\n"

	expect    = http.Header{"Expect": {"100-continue"}}
	h2c       = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"h2c"}}
	multipart = http.Header{"Content-Type": {"multipart/form-data; boundary=b"}}
	form      = http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
)

var exchanges = map[string]exchange{
	"GET":                 {handle: echo},
	"HEAD":                {verb: http.MethodHead, handle: sendFile},
	"OPTIONS":             {verb: http.MethodOptions, handle: echo},
	"DELETE":              {verb: http.MethodDelete, handle: ignore},
	"an unknown verb":     {verb: "PURGE", body: "small", handle: echo},
	"HTTP 1.0":            {only: http1, raw: "POST /items/7/a HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi", handle: echo},
	"Connection: close":   {only: http1, verb: post, body: "small", header: http.Header{"Connection": {"close"}}, handle: ignore},
	"small":               {verb: post, body: "small", handle: echo},
	"small, unread":       {verb: post, body: "small", handle: ignore},
	"small, read outside": {verb: post, body: "small", outerReads: true, handle: ignore},
	"small, closed":       {verb: post, body: "small", handle: closeBody},
	"small, too large":    {verb: post, body: "small", handle: readThreeBytes},
	"large":               {verb: http.MethodPut, body: large, handle: echo},
	"large, unread":       {only: http1, verb: post, body: large, handle: ignore},
	"chunked":             {verb: post, body: "small", chunked: true, handle: echo},
	"chunked, medium":     {verb: post, body: medium, chunked: true, handle: echo},
	"chunked, unread":     {verb: post, body: medium, chunked: true, handle: ignore},
	"chunked, malformed":  {only: http1, raw: rawChunked + "2\r\nhi\r\nzz\r\n", handle: echo},
	"slow":                {only: http1, raw: rawPost + "Content-Length: 4\r\n\r\nsl", rest: "ow", handle: echo},
	"slow, unread":        {only: http1, raw: rawPost + "Content-Length: 4\r\n\r\nsl", rest: "ow", handle: ignore},
	"slow, past a deadline": {only: http1, raw: rawPost + "Content-Length: 4\r\n\r\nsl", handle: func(tr *trial, w http.ResponseWriter, r *http.Request) {
		tr.note("deadline", http.NewResponseController(w).SetReadDeadline(time.Now()))
		echo(tr, w, r)
	}},
	"100-continue":         {verb: post, body: "small", header: expect, handle: echo},
	"100-continue, unread": {verb: post, body: "small", header: expect, handle: ignore},
	"trailers":             {verb: post, body: "small", chunked: true, trailer: http.Header{"Sum": {"1"}}, handle: echoWithTrailers},
	"trailers unannounced": {only: http1, raw: rawChunked + "2\r\nhi\r\n0\r\nSum: 1\r\n\r\n", handle: echoWithTrailers},
	"trailers, slow":       {only: http1, raw: rawChunked + "2\r\nhi\r\n", rest: "0\r\nSum: 1\r\n\r\n", handle: echoWithTrailers},
	"a form":               {verb: post, body: "a=1", header: form, handle: parseForm},
	"an upload":            {verb: post, body: upload, header: multipart, handle: parseForm},
	"an upload that panics": {only: http2, verb: post, body: upload, header: multipart, handle: func(tr *trial, w http.ResponseWriter, r *http.Request) {
		parseForm(tr, w, r)
		panic("boom")
	}},
	"a rewritten request": {handle: func(_ *trial, _ http.ResponseWriter, r *http.Request) {
		r.Method, r.Host, r.RemoteAddr, r.URL = http.MethodPatch, "other", rewrittenAddress, r.URL.JoinPath("c")
		r.Header.Set("Added", "1")
	}},
	"a panic": {handle: func(*trial, http.ResponseWriter, *http.Request) { panic("boom") }},
	"an abort": {only: http1, handle: func(tr *trial, w http.ResponseWriter, r *http.Request) {
		flush(tr, w, r)
		panic(http.ErrAbortHandler)
	}},
	"early hints": {handle: func(_ *trial, w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", "</a.css>; rel=preload")
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(http.StatusCreated)
	}},
	"flushes":              {handle: flush},
	"a file":               {handle: sendFile},
	"the writer":           {handle: tryWriter},
	"a hijack":             {only: http1, handle: hijack},
	"h2c: flushes":         {only: http1, header: h2c, handle: flush},
	"h2c: a file":          {only: http1, header: h2c, handle: sendFile},
	"h2c: the writer":      {only: http1, header: h2c, handle: tryWriter},
	"h2c: a body":          {only: http1, header: h2c, verb: post, body: "small", handle: echo},
	"h2c: a hijack":        {only: http1, header: h2c, handle: hijack},
	"a hang-up":            {hangsUp: true, handle: awaitHangUp},
	"a hang-up, with body": {verb: post, body: "small", hangsUp: true, handle: awaitHangUp},
	"a hang-up, mid-body":  {only: http1, raw: rawPost + "Content-Length: 4\r\n\r\nsl", hangsUp: true, handle: awaitHangUp},
}

func digest(b []byte) string { return fmt.Sprintf("%d bytes, %x", len(b), sha256.Sum256(b)) }

func ignore(*trial, http.ResponseWriter, *http.Request) {}

func echo(tr *trial, w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	tr.note("body", digest(body), err != nil, r.Trailer)
	_, _ = w.Write(body)
}

func echoWithTrailers(tr *trial, w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Trailer", "Sum")
	echo(tr, w, r)
	w.Header().Set("Sum", r.Trailer.Get("Sum"))
}

func closeBody(tr *trial, w http.ResponseWriter, r *http.Request) {
	tr.note("close", r.Body.Close())
	echo(tr, w, r)
}

func readThreeBytes(tr *trial, w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 3)
	echo(tr, w, r)
}

// parseForm has any upload written to a file.
func parseForm(tr *trial, _ http.ResponseWriter, r *http.Request) {
	tr.note("form", r.ParseMultipartForm(1))
	if file, _, err := r.FormFile("f"); err == nil {
		defer file.Close()
		tr.files = append(tr.files, file.(*os.File).Name())
	}
}

func flush(tr *trial, w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, "one")
	w.(http.Flusher).Flush()
	_, _ = io.WriteString(w, "two")
	tr.note("flush", http.NewResponseController(w).Flush())
}

// sendFile reaches sendfile through the writer's ReadFrom.
func sendFile(tr *trial, w http.ResponseWriter, r *http.Request) {
	_, readsFrom := w.(io.ReaderFrom)
	tr.note("ReadFrom", readsFrom)
	http.ServeFile(w, r, "exchanges_test.go")
}

func tryWriter(tr *trial, w http.ResponseWriter, _ *http.Request) {
	for method := range reflect.TypeOf(w).Methods() {
		if method.Name != "Unwrap" {
			tr.note("methods", method.Name)
		}
	}
	control, later := http.NewResponseController(w), time.Now().Add(time.Minute)
	tr.note("controller", control.SetReadDeadline(later), control.SetWriteDeadline(later), control.EnableFullDuplex(), control.Flush())
}

// hijack switches to a protocol that sends one line back.
func hijack(tr *trial, w http.ResponseWriter, _ *http.Request) {
	conn, buffer, err := w.(http.Hijacker).Hijack()
	if assert.NoError(tr.t, err) {
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
		line, _ := buffer.ReadString('\n')
		_, _ = io.WriteString(conn, line)
	}
}

func awaitHangUp(tr *trial, _ http.ResponseWriter, r *http.Request) {
	// Over HTTP/2, a hang-up may overtake the body.
	if body, err := io.ReadAll(r.Body); r.ProtoMajor == 1 {
		tr.note("body", digest(body), err)
	}
	<-r.Context().Done()
	tr.note("context", r.Context().Err())
}
