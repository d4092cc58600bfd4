package gateway

import (
	"bytes"
	"errors"
	"hash/maphash"
	"net/http"
	"sync/atomic"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tenantlimit/tenantlimit/internal/wire"
)

const bodySlots = 256

// A refuser answers the requests that [InProcess] turns away, through the mux's own error handler and marshaler.
//
// Marshaling a refusal's details costs several times as much as all the rest of the request. So bodies are cached.
// Identical refusals share one error value, whose pointer picks a slot. A collision overwrites the slot.
type refuser struct {
	mux    *runtime.ServeMux
	seed   maphash.Seed
	bodies [bodySlots]atomic.Pointer[body]
}

// A body is what a marshaler made of a status. It never changes.
type body struct {
	marshaler *runtime.JSONPb
	status    *spb.Status
	data      []byte
}

func newRefuser(mux *runtime.ServeMux) *refuser { return &refuser{mux: mux, seed: maphash.MakeSeed()} }

func (f *refuser) refuse(w http.ResponseWriter, r *http.Request, err error) {
	_, marshaler := runtime.MarshalerForRequest(f.mux, r)
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok {
		marshaler = withCache(marshaler, &f.bodies[maphash.Comparable(f.seed, refusal)%bodySlots])
	}
	ctx := runtime.NewServerMetadataContext(r.Context(), runtime.ServerMetadata{})
	runtime.HTTPError(ctx, f.mux, marshaler, w, r, err)
}

// withCache adds a cache to a marshaler of the mux's default kind, which is a JSONPb in an HTTPBodyMarshaler.
// Any other is left alone. A user's own may add the time or an id to each body, and a bare JSONPb
// could not be wrapped without changing the type that a user's error handler is given.
func withCache(m runtime.Marshaler, slot *atomic.Pointer[body]) runtime.Marshaler {
	outer, ok := m.(*runtime.HTTPBodyMarshaler)
	if !ok {
		return m
	}
	inner, ok := outer.Marshaler.(*runtime.JSONPb)
	if !ok {
		return m
	}
	return &runtime.HTTPBodyMarshaler{Marshaler: &cachingMarshaler{JSONPb: inner, slot: slot}}
}

// A cachingMarshaler keeps the latest status that it has marshaled.
type cachingMarshaler struct {
	*runtime.JSONPb
	slot *atomic.Pointer[body]
}

// Marshal compares the whole status, since an error handler or a rewriter may have edited it.
func (m *cachingMarshaler) Marshal(v any) ([]byte, error) {
	status, ok := v.(*spb.Status)
	if !ok {
		return m.JSONPb.Marshal(v)
	}
	if b := m.slot.Load(); b != nil && b.marshaler == m.JSONPb && proto.Equal(b.status, status) {
		return bytes.Clone(b.data), nil
	}
	data, err := m.JSONPb.Marshal(status)
	if err == nil {
		m.slot.Store(&body{marshaler: m.JSONPb, status: proto.CloneOf(status), data: bytes.Clone(data)})
	}
	return data, err
}
