package redistest

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Proxy is a bad network in front of a Server.
type Proxy struct {
	// Swallow drops all packets while it is set. A connection that has lost one
	// stays open, and never works again.
	Swallow atomic.Bool
	// LoseReply closes the connection in place of passing on the next reply.
	LoseReply atomic.Bool

	// Addr is where the proxy listens.
	Addr string

	roundTrip atomic.Int64
}

// SetRoundTrip holds each reply back for d from now on.
func (p *Proxy) SetRoundTrip(d time.Duration) { p.roundTrip.Store(int64(d)) }

// Proxy starts one, and returns a client that goes through it.
func (s *Server) Proxy() (*Proxy, *redis.Client) {
	p, listener := new(Proxy), listen(s.tb)
	p.Addr = listener.Addr().String()
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { p.Serve(ctx, listener, s.Addr) })
	s.tb.Cleanup(func() {
		stop()
		running.Wait()
	})
	return p, Closing(s.tb, redis.NewClient(&redis.Options{Addr: p.Addr}))
}

// Serve relays the listener's connections to addr until ctx ends, and then closes them all.
func (p *Proxy) Serve(ctx context.Context, listener net.Listener, addr string) {
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var running sync.WaitGroup
	defer running.Wait()
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		running.Go(func() { p.relay(ctx, client, addr) })
	}
}

func (p *Proxy) relay(ctx context.Context, client net.Conn, addr string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return
	}
	hangUp := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(ctx, hangUp)()

	type packet struct {
		data []byte
		due  time.Time
	}
	replies := make(chan packet, 64)
	var dead atomic.Bool
	pump := func(from net.Conn, pass func([]byte)) {
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if err != nil || from == server && p.LoseReply.CompareAndSwap(true, false) {
				return
			}
			if p.Swallow.Load() {
				dead.Store(true)
			}
			if !dead.Load() {
				pass(buffer[:n])
			}
		}
	}
	// A write that fails shows in the other direction's read.
	var running sync.WaitGroup
	running.Go(func() {
		defer hangUp()
		pump(client, func(data []byte) { _, _ = server.Write(data) })
	})
	running.Go(func() {
		defer hangUp()
		for reply := range replies {
			time.Sleep(time.Until(reply.due))
			_, _ = client.Write(reply.data)
		}
	})
	pump(server, func(data []byte) {
		replies <- packet{slices.Clone(data), time.Now().Add(time.Duration(p.roundTrip.Load()))}
	})
	close(replies)
	running.Wait()
}
