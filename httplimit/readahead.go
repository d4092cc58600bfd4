package httplimit

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// readAheadAfter spares the body of a request that does not wait, and so of most that are refused.
	readAheadAfter = 10 * time.Millisecond
	maxReadAhead   = 64 << 10
)

// plainBody is the type of an HTTP/1 body that nothing has wrapped. No other is read ahead: a wrapper may
// send "100 Continue", or write to the response's header while the handler does.
var plainBody = func() reflect.Type {
	sample, _ := http.ReadRequest(bufio.NewReader(strings.NewReader("PUT / HTTP/1.1\r\nContent-Length: 1\r\n\r\n")))
	return reflect.TypeOf(sample.Body)
}()

// A readAhead reads a small body while its request waits. Over HTTP/1, net/http notices
// that a client has hung up only once the body has been read. Nil reads nothing.
type readAhead struct {
	io.ReadCloser
	timer   *time.Timer
	stopped atomic.Bool
	reading sync.WaitGroup
	// net/http fills in trailer as the body ends, which may be while the handler reads its own.
	trailer, handlersTrailer http.Header

	mu     sync.Mutex
	buffer bytes.Buffer
	err    error
}

func startReadAhead(r *http.Request) *readAhead {
	// A handler that takes the connection may look for the body there. One for h2c reads the body first.
	mayHijack := asksForUpgrade(r) && r.Header.Get("Upgrade") != "h2c"
	if reflect.TypeOf(r.Body) != plainBody || r.ContentLength > maxReadAhead || mayHijack {
		return nil
	}
	a := &readAhead{ReadCloser: r.Body, trailer: r.Trailer, handlersTrailer: r.Trailer.Clone()}
	a.reading.Add(1)
	a.timer = time.AfterFunc(readAheadAfter, a.fill)
	return a
}

func (a *readAhead) fill() {
	defer a.reading.Done()
	chunk := make([]byte, 4<<10)
	for total := 0; total <= maxReadAhead && a.err == nil && !a.stopped.Load(); {
		n, err := a.ReadCloser.Read(chunk)
		total += n
		a.mu.Lock()
		a.buffer.Write(chunk[:n])
		a.err = err
		a.mu.Unlock()
	}
}

// stop starts no more reads, and has the copy r give back what was read. It does not wait for a slow client.
func (a *readAhead) stop(r *http.Request) {
	if a == nil {
		return
	}
	if a.timer.Stop() {
		a.reading.Done()
		return
	}
	a.stopped.Store(true)
	r.Body, r.Trailer = a, a.handlersTrailer
}

// finish lets the last read end, since net/http allows none after the handler has returned. The
// original request r gets what the handler left unread, but only of a whole body: net/http tells
// by the type of an unfinished one whether the connection can be used again.
func (a *readAhead) finish(r *http.Request) {
	if a == nil || !a.stopped.Load() {
		return
	}
	a.reading.Wait()
	a.mu.Lock()
	defer a.mu.Unlock()
	if errors.Is(a.err, io.EOF) && a.buffer.Len() > 0 {
		r.Body = a
	}
}

// Read gives what was read ahead without waiting for the read that may be under way.
func (a *readAhead) Read(p []byte) (n int, err error) {
	n, err = a.readBuffer(p)
	if n == 0 && err == nil {
		a.reading.Wait()
		n, err = a.readBuffer(p)
	}
	if n == 0 && err == nil {
		n, err = a.ReadCloser.Read(p)
	}
	if errors.Is(err, io.EOF) {
		maps.Copy(a.handlersTrailer, a.trailer)
	}
	return n, err
}

func (a *readAhead) readBuffer(p []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.buffer.Len() == 0 {
		return 0, a.err
	}
	return a.buffer.Read(p)
}

func (a *readAhead) Close() error {
	a.reading.Wait()
	a.mu.Lock()
	a.buffer.Reset()
	a.err = nil
	a.mu.Unlock()
	return a.ReadCloser.Close()
}
