package hold_test

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/peer"

	"github.com/tenantlimit/tenantlimit/internal/hold"
)

// knownCalls returns, for each transport, what Note costs an admitted call on a connection that it has seen.
func knownCalls(ctx context.Context) map[string]func() {
	room := hold.New()
	rpc := peer.NewContext(ctx, &peer.Peer{LocalAddr: new(net.TCPAddr)})
	r := httptest.NewRequestWithContext(context.WithValue(ctx, http.LocalAddrContextKey, new(net.TCPAddr)), http.MethodGet, "/", nil)
	return map[string]func(){
		"gRPC": func() { room.Note(rpc, &hold.Origin{Tenant: "acme"}) },
		"HTTP": func() { room.Note(r.Context(), &hold.Origin{Tenant: "acme", HTTP: r}) },
	}
}

func TestACallOnAKnownConnectionAllocatesNothing(t *testing.T) {
	for name, call := range knownCalls(t.Context()) {
		assert.Zero(t, testing.AllocsPerRun(100, call), name)
	}
}

func BenchmarkNote(b *testing.B) {
	for name, call := range knownCalls(b.Context()) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				call()
			}
		})
	}
}
