package hold

import (
	"context"
	"net/http"
	"reflect"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
)

// assumedStreams is the least limit on a connection's streams that RFC 9113 recommends.
const assumedStreams = 100

// A connection is the one that a call came on. Other tenants may share it, so held
// calls must leave it some streams, and must not keep it open when its server stops.
type connection struct {
	// id is set if nothing is known of the connection's streams but those that are held.
	id         string
	maxStreams int

	transport *transport   // It is set for grpc-go's own server.
	shutdown  *atomic.Bool // It is set for net/http's.
}

func connOf(ctx context.Context, req any) connection {
	r, _ := req.(*http.Request)
	c := connection{maxStreams: assumedStreams}
	if r != nil {
		c.id = r.RemoteAddr
	} else if t := transportOf(ctx); t != nil {
		return connection{transport: t}
	} else if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		c.id = p.Addr.String()
	}
	if r != nil && r.ProtoMajor < 2 {
		c.id = "" // The connection carries this request alone.
	}
	if server, ok := ctx.Value(http.ServerContextKey).(*http.Server); ok {
		c.shutdown = shutdownOf(server)
		if server.HTTP2 != nil && server.HTTP2.MaxConcurrentStreams > 0 {
			c.maxStreams = server.HTTP2.MaxConcurrentStreams
		}
	}
	return c
}

// needsStreams reports whether the connection is running out of streams, or is waiting for them to end.
func (c connection) needsStreams() bool {
	if t := c.transport; t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		return !t.drainEvent.IsNil() || crowded(t.activeStreams.Len(), t.maxStreams)
	}
	return c.shutdown != nil && c.shutdown.Load()
}

// crowded reports whether less than a quarter of the streams are free.
func crowded(streams, limit int) bool { return streams > limit-limit/4 }

// A transport is a view of grpc-go's private state for one connection. No public API tells an
// interceptor of GracefulStop or MaxConcurrentStreams, and neither can be inferred from the calls:
// 100 callers look just like 1,000 behind a limit of 100. The fields are only read, under their own mutex.
type transport struct {
	mu                        *sync.Mutex
	drainEvent, activeStreams reflect.Value
	maxStreams                int
}

// transportOf returns nil unless every field is as expected. If a release of grpc-go
// changes them, a connection is assumed to have few streams, and GracefulStop waits for held calls.
func transportOf(ctx context.Context) *transport {
	stream := reflect.ValueOf(grpc.ServerTransportStreamFromContext(ctx))
	server := field(stream, "st", reflect.Interface)
	mu := field(server, "mu", reflect.Struct)
	limit := field(server, "maxStreams", reflect.Uint32)
	drain := field(server, "drainEvent", reflect.Pointer)
	active := field(server, "activeStreams", reflect.Map)
	if !mu.CanAddr() || mu.Type() != reflect.TypeFor[sync.Mutex]() || !limit.IsValid() || !drain.IsValid() || !active.IsValid() {
		return nil
	}
	return &transport{(*sync.Mutex)(mu.Addr().UnsafePointer()), drain, active, int(min(limit.Uint(), 1<<30))}
}

// field returns a field of the struct that v points to, or the zero Value if it has none of that name and kind.
func field(v reflect.Value, name string, kind reflect.Kind) reflect.Value {
	for v.Kind() == reflect.Interface || v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	if v.Kind() == reflect.Struct {
		if f, ok := v.Type().FieldByName(name); ok && len(f.Index) == 1 && f.Type.Kind() == kind {
			return v.Field(f.Index[0])
		}
	}
	return reflect.Value{}
}

// shutdowns has a flag for each http.Server, since a function given to RegisterOnShutdown cannot be taken back.
var shutdowns sync.Map

func shutdownOf(server *http.Server) *atomic.Bool {
	key, flag := weak.Make(server), new(atomic.Bool)
	if known, found := shutdowns.LoadOrStore(key, flag); found {
		return known.(*atomic.Bool)
	}
	server.RegisterOnShutdown(func() { flag.Store(true) })
	runtime.AddCleanup(server, func(key weak.Pointer[http.Server]) { shutdowns.Delete(key) }, key)
	return flag
}
