package hold

import (
	"context"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	// deadlineMargin is the least time that a refusal is given to reach its caller.
	deadlineMargin = 50 * time.Millisecond
	// maxUnreadBody keeps held requests from using up the flow-control window of an HTTP/2 connection.
	maxUnreadBody = 4 << 10

	// These are estimates of memory: for what a client can send ahead on a stream, for a
	// request that cannot be measured, and for each field or value in one that can.
	streamBytes, unknownBytes, valueBytes = 64 << 10, 1 << 20, 32
)

var grpcTimeoutUnits = strings.NewReplacer("H", "h", "M", "m", "S", "s", "m", "ms", "u", "us", "n", "ns")

// Limit returns how long a call can be held without harm, up to longest. r is nil for an RPC.
func Limit(ctx context.Context, r *http.Request, longest time.Duration) time.Duration {
	within := func(timeout time.Duration) { longest = min(longest, timeout/2, timeout-deadlineMargin) }
	if deadline, ok := ctx.Deadline(); ok {
		within(time.Until(deadline))
	}
	if server, ok := ctx.Value(http.ServerContextKey).(*http.Server); ok && server.WriteTimeout > 0 {
		within(server.WriteTimeout)
	}
	if r == nil {
		return longest
	}
	if r.ProtoMajor >= 2 && (r.ContentLength < 0 || r.ContentLength > maxUnreadBody) {
		return 0
	}
	// The handlers of grpc-gateway and connect have not yet made these into deadlines.
	for _, header := range []string{grpcTimeoutUnits.Replace(r.Header.Get("Grpc-Timeout")), r.Header.Get("Connect-Timeout-Ms") + "ms"} {
		if timeout, err := time.ParseDuration(header); err == nil {
			within(timeout)
		}
	}
	return longest
}

// callBytes estimates the memory that a call keeps in its headers and its request, which is nil for a stream.
func callBytes(ctx context.Context, req any) int {
	md, _ := metadata.FromIncomingContext(ctx)
	switch req := req.(type) {
	case nil:
		return headerBytes(md) + streamBytes
	case *http.Request:
		return headerBytes(req.Header) + len(req.RequestURI)
	case proto.Message:
		return headerBytes(md) + messageBytes(req.ProtoReflect())
	default:
		return headerBytes(md) + unknownBytes
	}
}

func headerBytes(header map[string][]string) (n int) {
	for key, values := range header {
		for _, value := range values {
			n += valueBytes + len(key) + len(value)
		}
	}
	return n
}

// messageBytes is not proto.Size, because an empty message takes two bytes on the wire and a whole struct once decoded.
func messageBytes(m protoreflect.Message) int {
	n := valueBytes*(1+m.Descriptor().Fields().Len()) + len(m.GetUnknown())
	for field, v := range m.Range {
		switch {
		case field.IsList():
			for i := range v.List().Len() {
				n += fieldBytes(field, v.List().Get(i))
			}
		case field.IsMap():
			for key, value := range v.Map().Range {
				n += fieldBytes(field.MapKey(), key.Value()) + fieldBytes(field.MapValue(), value)
			}
		default:
			n += fieldBytes(field, v)
		}
	}
	return n
}

func fieldBytes(field protoreflect.FieldDescriptor, v protoreflect.Value) int {
	switch field.Kind() {
	case protoreflect.MessageKind, protoreflect.GroupKind:
		return valueBytes + messageBytes(v.Message())
	case protoreflect.StringKind:
		return valueBytes + len(v.String())
	case protoreflect.BytesKind:
		return valueBytes + len(v.Bytes())
	default:
		return 8
	}
}
