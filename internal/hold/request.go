package hold

import (
	"context"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// These are bytes of memory.
const (
	// callBytes covers any call's goroutine, contexts and buffers.
	callBytes = 32 << 10
	// windowBytes is the most that a client can send ahead on a stream: grpc-go grows
	// its windows to 16 MB, and an interceptor cannot tell how far they have grown.
	windowBytes = 17 << 20
	// readAheadBytes is the most of an HTTP/1 body that package httplimit has read. The kernel has the rest.
	readAheadBytes = 64 << 10
	// opaqueBytes is for a request that cannot be measured. It is the largest that grpc-go takes by default.
	opaqueBytes = 4 << 20
	// headerEntryBytes is for each header, apart from its text.
	headerEntryBytes = 160
	// valueBytes is for each field or value of a message, apart from its text.
	valueBytes = 32
)

// defaultConnWindow is the flow-control window of one of net/http's HTTP/2 connections.
const defaultConnWindow = 1 << 20

// A Stream is the request of a streaming RPC, of which nothing has been read.
type Stream struct {
	grpc.ServerStream
	Info *grpc.StreamServerInfo
}

// A size is the most that a call can use up while it is held.
type size struct {
	bytes int
	// unread is what it takes of its connection's flow-control window. That is nothing under
	// grpc-go's own server, which renews the connection's window whether or not a stream is read.
	unread int
}

// sizeOf returns false if there is no bound on what the call can use up.
func sizeOf(ctx context.Context, req any) (s size, bounded bool) {
	if r, ok := req.(*http.Request); ok {
		return sizeOfRequest(r)
	}
	md, _ := metadata.FromIncomingContext(ctx)
	s.bytes = callBytes + headerBytes(md)
	switch req := req.(type) {
	case nil:
	case proto.Message:
		s.bytes += messageBytes(req)
	case Stream:
		if only := req.receiveOnlyMessage(); only != nil {
			s.bytes += messageBytes(only)
			break
		}
		// Under ServeHTTP, grpc-go either takes in all that is sent or leaves it in the connection's window.
		if httpServer(ctx) != nil {
			return s, false
		}
		s.bytes += windowBytes
	default:
		s.bytes += opaqueBytes
	}
	return s, true
}

func sizeOfRequest(r *http.Request) (s size, bounded bool) {
	s.bytes = callBytes + headerBytes(r.Header) + 2*allocated(len(r.RequestURI)) // The URL is kept parsed too.
	if r.ProtoMajor < 2 {
		if r.ContentLength != 0 {
			s.bytes += readAheadBytes
		}
		return s, true
	}
	if r.ContentLength < 0 || r.ContentLength > maxTenantBytes {
		return s, false
	}
	s.unread = int(r.ContentLength)
	s.bytes += s.unread
	return s, true
}

// maxUnread returns how much of an HTTP/2 connection's window its held calls may take. The
// rest is for admitted requests, which would otherwise keep their places and make no progress.
func maxUnread(ctx context.Context) int {
	window := defaultConnWindow
	if server := httpServer(ctx); server != nil && server.HTTP2 != nil && server.HTTP2.MaxReceiveBufferPerConnection > 0 {
		window = server.HTTP2.MaxReceiveBufferPerConnection
	}
	return window / 4
}

// receiveOnlyMessage reads the request of a call whose client sends just one, as its handler would have.
// Nothing more can then arrive. It returns nil for other calls, and if the request's type is not linked in.
func (s Stream) receiveOnlyMessage() proto.Message {
	if s.Info.IsClientStream {
		return nil
	}
	name := strings.ReplaceAll(strings.TrimPrefix(s.Info.FullMethod, "/"), "/", ".")
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	method, ok := found.(protoreflect.MethodDescriptor)
	if !ok {
		return nil
	}
	input, err := protoregistry.GlobalTypes.FindMessageByName(method.Input().FullName())
	if err != nil {
		return nil
	}
	m := input.New().Interface()
	if s.RecvMsg(m) != nil {
		return nil
	}
	return m
}

// allocated returns the most memory that n bytes take, once the allocator has rounded them up to a size class or a page.
func allocated(n int) int {
	const page = 8 << 10
	return n + min(n/4, page)
}

func headerBytes(header map[string][]string) (n int) {
	for key, values := range header {
		for _, value := range values {
			n += headerEntryBytes + allocated(len(key)) + allocated(len(value))
		}
	}
	return n
}

// messageBytes is not a multiple of proto.Size, because a message takes two bytes on the wire if it is empty, and a whole
// struct once decoded. A multiple that covered that would leave no room for an ordinary request of a megabyte.
func messageBytes(m proto.Message) (n int) {
	count := func(path protopath.Values) error {
		last := path.Index(-1)
		n += valueBytes
		if last.Step.Kind() == protopath.MapIndexStep {
			n += valueBytes + allocated(len(last.Step.MapIndex().String()))
		}
		switch v := last.Value.Interface().(type) {
		case protoreflect.Message:
			n += valueBytes * (1 + v.Descriptor().Fields().Len())
		case string:
			n += allocated(len(v))
		case []byte:
			n += allocated(len(v))
		}
		return nil
	}
	// With no types to resolve, an Any stays the bytes that it is in memory.
	options := protorange.Options{Resolver: new(protoregistry.Types)}
	_ = options.Range(m.ProtoReflect(), count, nil) // Only count could fail.
	return n
}
