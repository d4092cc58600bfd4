package main

import (
	"context"
	"errors"
	"fmt"
	"net"
)

type listeners struct{ grpc, http, admin net.Listener }

// listen opens as many as it can, so close them even after an error.
func listen(ctx context.Context, c config) (ls listeners, err error) {
	open := func(flag, addr string) net.Listener {
		listener, listenErr := new(net.ListenConfig).Listen(ctx, "tcp", addr)
		if listenErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", flag, listenErr))
		}
		return listener
	}
	ls = listeners{open("-grpc", c.grpcAddr), open("-http", c.httpAddr), open("-admin", c.adminAddr)}
	return ls, err
}

func (ls listeners) close() {
	for _, listener := range []net.Listener{ls.grpc, ls.http, ls.admin} {
		if listener != nil {
			// A server that ran has already closed its listener.
			_ = listener.Close()
		}
	}
}

// reachable returns an address at which this machine can dial a listener. It
// differs only for a listener on every interface.
func reachable(addr net.Addr) string {
	if tcp, ok := addr.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		return fmt.Sprintf("localhost:%d", tcp.Port)
	}
	return addr.String()
}
