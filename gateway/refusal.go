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
// Marshaling a refusal's details costs several times as much as all the rest of the request. The limiter gives like
// refusals one error, so they share one body too. Each error has one slot, and replaces whatever else is there.
type refuser struct {
	mux    *runtime.ServeMux
	seed   maphash.Seed
	bodies [bodySlots]atomic.Pointer[body]
}

// A body is what a marshaler made of a status. It never changes.
type body struct {
	marshaler runtime.Marshaler
	status    *spb.Status
	data      []byte
}

func newRefuser(mux *runtime.ServeMux) *refuser { return &refuser{mux: mux, seed: maphash.MakeSeed()} }

func (f *refuser) refuse(w http.ResponseWriter, r *http.Request, err error) {
	_, marshaler := runtime.MarshalerForRequest(f.mux, r)
	if refusal, ok := errors.AsType[*wire.Refusal](err); ok && isStockJSON(marshaler) {
		slot := &f.bodies[maphash.Comparable(f.seed, refusal)%bodySlots]
		marshaler = &cachingMarshaler{Marshaler: marshaler, slot: slot}
	}
	ctx := runtime.NewServerMetadataContext(r.Context(), runtime.ServerMetadata{})
	runtime.HTTPError(ctx, f.mux, marshaler, w, r, err)
}

// isStockJSON reports whether m is grpc-gateway's own, whose output depends on the message alone.
// A user's marshaler may add the time or an id, so its output is never reused.
func isStockJSON(m runtime.Marshaler) bool {
	if outer, ok := m.(*runtime.HTTPBodyMarshaler); ok {
		m = outer.Marshaler
	}
	_, ok := m.(*runtime.JSONPb)
	return ok
}

// A cachingMarshaler keeps the latest status that it has marshaled.
type cachingMarshaler struct {
	runtime.Marshaler
	slot *atomic.Pointer[body]
}

// Marshal compares the whole status, since an error handler or a rewriter may have edited it.
func (m *cachingMarshaler) Marshal(v any) ([]byte, error) {
	status, ok := v.(*spb.Status)
	if !ok {
		return m.Marshaler.Marshal(v)
	}
	if b := m.slot.Load(); b != nil && b.marshaler == m.Marshaler && proto.Equal(b.status, status) {
		return bytes.Clone(b.data), nil
	}
	data, err := m.Marshaler.Marshal(status)
	if err == nil {
		m.slot.Store(&body{marshaler: m.Marshaler, status: proto.CloneOf(status), data: bytes.Clone(data)})
	}
	return data, err
}
