package address

import (
	"context"
	"net/http"

	"google.golang.org/grpc/metadata"
)

// A Header holds a name in both its gRPC and net/http spellings, so that a look-up need not allocate.
type Header struct{ GRPC, HTTP string }

func newHeader(name string) Header { return Header{GRPC: name, HTTP: http.CanonicalHeaderKey(name)} }

var forwarded = newHeader("forwarded")

// Headers are those in which a proxy names its client. Only the first that a
// call has is read.
var Headers = [...]Header{newHeader("x-forwarded-for"), forwarded, newHeader("x-real-ip")}

// proxyHeaders show that a proxy or grpc-gateway has passed a call on.
var proxyHeaders = append([]Header{newHeader("x-forwarded-host"), newHeader("x-forwarded-proto"), newHeader("via")}, Headers[:]...)

// A Lookup returns the values that one call has for a header.
type Lookup func(Header) []string

// InRequest looks headers up in an HTTP request.
func InRequest(r *http.Request) Lookup {
	return func(h Header) []string { return r.Header[h.HTTP] }
}

func inCall(ctx context.Context) Lookup {
	return func(h Header) []string { return metadata.ValueFromIncomingContext(ctx, h.GRPC) }
}
