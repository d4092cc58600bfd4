package redistest

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// A Proxy is a bad network in front of a Server.
type Proxy struct {
	// Swallow drops all packets while it is set. A connection that has lost one
	// stays open, and never works again.
	Swallow atomic.Bool
	// LoseReply closes the connection in place of passing on the next reply.
	LoseReply atomic.Bool
}

// Proxy starts one, and returns a client that goes through it.
func (s *Server) Proxy() (*Proxy, *redis.Client) {
	p, listener := new(Proxy), listen(s.tb)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { p.relay(ctx, client, s.Addr) })
		}
	})
	s.tb.Cleanup(func() {
		_ = listener.Close()
		stop()
		running.Wait()
	})
	return p, Closing(s.tb, redis.NewClient(&redis.Options{Addr: listener.Addr().String()}))
}

func (p *Proxy) relay(ctx context.Context, client net.Conn, addr string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return
	}
	hangUp := func() { _, _ = client.Close(), server.Close() }
	defer context.AfterFunc(ctx, hangUp)()

	var dead atomic.Bool
	pump := func(from, to net.Conn) {
		defer hangUp()
		for buffer := make([]byte, 32<<10); ; {
			n, err := from.Read(buffer)
			if err != nil || from == server && p.LoseReply.CompareAndSwap(true, false) {
				return
			}
			if p.Swallow.Load() {
				dead.Store(true)
			}
			if !dead.Load() {
				// A failed write shows in the other direction's read.
				_, _ = to.Write(buffer[:n])
			}
		}
	}
	var both sync.WaitGroup
	both.Go(func() { pump(client, server) })
	pump(server, client)
	both.Wait()
}
