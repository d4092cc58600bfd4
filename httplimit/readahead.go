package httplimit

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"
)

// stalledAfter is how long a connection's admitted requests may get no data, while a waiting one
// cannot be read ahead, before that one is taken to be the cause.
const stalledAfter = 20 * time.Millisecond

var errRefused = errors.New("httplimit: the body of a refused request was dropped")

// longAgo is a deadline that has passed.
var longAgo = time.Unix(1, 0)

// A readAhead moves a waiting request's body into memory, and later gives it back in order.
//
// Only fill reads the source until done is closed, and only Read does afterwards. fill's last read may
// go on after stop, for as long as the client sends nothing, so only a Read that needs it waits for it.
type readAhead struct {
	source  io.ReadCloser
	control *http.ResponseController
	conn    *connection
	tenant  string
	// net/http fills in trailer as the source ends, which may be while the handler looks at its own.
	trailer, handlersTrailer http.Header

	stop chan struct{} // It is closed when the request's wait is over.
	done chan struct{} // It is closed when fill has returned.
	// giveWay is closed to end the request's wait, if the admitted ones are stalled and there is no memory to read into.
	giveWay chan struct{}

	ending sync.Once

	mu      sync.Mutex
	chunks  [][]byte // Each has what is unread of a chunk. Only the last may have room for more.
	charged int      // This many chunks are owed to the budget.
	reading bool     // fill is in a read of the source.
	err     error    // It comes after the chunks.
}

func startReadAhead(u *upload) *readAhead {
	a := &readAhead{
		source:          u.original.Body,
		control:         http.NewResponseController(u.writer),
		conn:            u.conn,
		tenant:          u.tenant,
		trailer:         u.original.Trailer,
		handlersTrailer: u.original.Trailer.Clone(),
		stop:            make(chan struct{}),
		done:            make(chan struct{}),
		giveWay:         make(chan struct{}),
	}
	go a.fill()
	return a
}

// fill reads the body for as long as admitted requests need the connection's window.
func (a *readAhead) fill() {
	defer close(a.done)
	var room []byte
	for first := true; ; first = false {
		a.conn.awaitRead(a.stop)
		if len(room) == 0 {
			if !a.awaitMemory(first) {
				return
			}
			room = a.addChunk()
		}
		n, more := a.readInto(room)
		if !more {
			return
		}
		room = room[n:]
	}
}

// awaitMemory takes a chunk from the budget. It returns false if the request's wait is over first, or if it gives way.
func (a *readAhead) awaitMemory(first bool) bool {
	stalled := false
	for !isClosed(a.stop) {
		if memory.take(a.tenant, first) {
			return true
		}
		// In a flood, waiting to see a stall for each request would keep the connection stalled.
		if stalled || a.conn.isFlooded() {
			close(a.giveWay)
			return false
		}
		a.conn.awaitRead(a.stop)
		before, reading := a.conn.progress()
		select {
		case <-time.After(stalledAfter):
		case <-a.stop:
		}
		after, _ := a.conn.progress()
		stalled = reading && after == before
	}
	return false
}

func (a *readAhead) addChunk() []byte {
	chunk := make([]byte, chunkSize)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.chunks = append(a.chunks, chunk[:0])
	a.charged++
	return chunk
}

// readInto reads once into the room at the end of the last chunk, and reports whether to go on.
func (a *readAhead) readInto(room []byte) (n int, more bool) {
	a.mu.Lock()
	a.reading = !isClosed(a.stop)
	stopped := !a.reading
	a.mu.Unlock()
	if stopped {
		return 0, false
	}

	n, err := readRecovering(a.source, room)

	a.mu.Lock()
	defer a.mu.Unlock()
	last := &a.chunks[len(a.chunks)-1]
	*last = (*last)[:len(*last)+n]
	a.reading = false
	a.err = err
	return n, err == nil
}

// readRecovering keeps a panic in another middleware's body from ending the process: net/http recovers only in handlers.
func readRecovering(source io.Reader, p []byte) (n int, err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("httplimit: panic while reading the request's body: %v", recovered)
		}
	}()
	return source.Read(p)
}

// Read may be called once stop is closed.
func (a *readAhead) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := a.readChunks(p)
	if n == 0 && err == nil {
		<-a.done
		n, err = a.readChunks(p)
	}
	if n == 0 && err == nil {
		n, err = a.source.Read(p)
	}
	if errors.Is(err, io.EOF) {
		maps.Copy(a.handlersTrailer, a.trailer)
	}
	return n, err
}

func (a *readAhead) readChunks(p []byte) (int, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// The last chunk stays, since fill may be reading into it.
	for len(a.chunks) > 1 && len(a.chunks[0]) == 0 {
		a.chunks[0] = nil
		a.chunks = a.chunks[1:]
		a.giveBackLocked(1)
	}
	if len(a.chunks) == 0 || len(a.chunks[0]) == 0 {
		return 0, a.err
	}
	n := copy(p, a.chunks[0])
	a.chunks[0] = a.chunks[0][n:]
	return n, nil
}

func (a *readAhead) hasChunks() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.chunks) > 0
}

func (a *readAhead) Close() error {
	a.drop(http.ErrBodyReadAfterClose)
	return a.source.Close()
}

// drop frees what was read ahead. If any was, later reads fail with err.
func (a *readAhead) drop(err error) {
	a.end()
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.chunks) > 0 {
		a.chunks = nil
		a.err = err
	}
}

// end waits for fill, and settles with the budget. It cuts short a read that waits for the client.
// Only the first call does anything, since the writer must not be used once the handler has returned.
func (a *readAhead) end() { a.ending.Do(a.endOnce) }

func (a *readAhead) endOnce() {
	a.mu.Lock()
	reading := a.reading
	a.mu.Unlock()
	if reading {
		// A deadline is better than Close, which another middleware's body may not allow during a read.
		if err := a.control.SetReadDeadline(longAgo); err != nil {
			_ = a.source.Close() // Nothing needs the rest of the body.
		}
	}
	<-a.done

	a.mu.Lock()
	defer a.mu.Unlock()
	a.giveBackLocked(a.charged)
}

func (a *readAhead) giveBackLocked(chunks int) {
	chunks = min(chunks, a.charged)
	if chunks > 0 {
		a.charged -= chunks
		memory.giveBack(a.tenant, chunks)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
