package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"google.golang.org/grpc"
)

// shutdownTimeout bounds the wait for calls in flight, and then for the last
// export of metrics.
const shutdownTimeout = 5 * time.Second

// A server is a gRPC or HTTP server together with its listener.
type server struct {
	// serve returns nil once the server is stopped.
	serve func() error
	// stop lets calls finish until the context ends.
	stop func(context.Context)
}

// serve runs the servers until ctx ends or one of them fails, and then stops
// them in the order given.
func serve(ctx context.Context, servers ...server) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	var running sync.WaitGroup
	errs := make([]error, len(servers))
	for i, s := range servers {
		running.Go(func() {
			errs[i] = s.serve()
			cancel()
		})
	}
	<-ctx.Done()

	grace, endGrace := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer endGrace()
	for _, s := range servers {
		s.stop(grace)
	}
	running.Wait()
	return errors.Join(errs...)
}

func grpcServer(s *grpc.Server, l net.Listener) server {
	return server{
		serve: func() error { return except(grpc.ErrServerStopped, s.Serve(l)) },
		stop: func(ctx context.Context) {
			// A stream such as a health watch never ends by itself.
			cancel := context.AfterFunc(ctx, s.Stop)
			defer cancel()
			s.GracefulStop()
		},
	}
}

func httpServer(handler http.Handler, l net.Listener) server {
	s := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	return server{
		serve: func() error { return except(http.ErrServerClosed, s.Serve(l)) },
		stop: func(ctx context.Context) {
			if s.Shutdown(ctx) != nil {
				// The only error is from the listener, which Shutdown has closed.
				_ = s.Close()
			}
		},
	}
}

func except(expected, err error) error {
	if errors.Is(err, expected) {
		return nil
	}
	return err
}
