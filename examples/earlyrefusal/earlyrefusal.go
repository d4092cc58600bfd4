// Package earlyrefusal refuses a blocked tenant's calls before their requests are
// decoded, which gRPC otherwise does ahead of every interceptor. It is an example
// to copy, since grpc.InTapHandle is experimental.
package earlyrefusal

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/tap"

	"github.com/tenantlimit/tenantlimit"
)

// memory is how long a block is repeated before the limiter is asked again, and so
// how long a tenant may still be refused once its block is lifted.
const memory = time.Second

// ServerOption repeats the limiter's refusals of blocked calls until stop is
// called. The repeats do not reach the limiter, so its metrics leave them out.
//
// authenticate returns the tenant that the server's authentication would find in
// the header, or "" if there is none. It runs on the goroutine that reads the
// connection, so it must not block.
func ServerOption(limiter *tenantlimit.Limiter, authenticate func(metadata.MD) string) (option grpc.ServerOption, stop func()) {
	b := &blocks{refusals: map[callKey]error{}}
	handle := func(ctx context.Context, info *tap.Info) (context.Context, error) {
		return ctx, b.find(callKey{authenticate(info.Header), info.FullMethodName})
	}
	return grpc.InTapHandle(handle), limiter.Observe(b.record)
}

// A callKey has the method because a block may cover only some, and spares exempt ones.
type callKey struct{ tenant, method string }

// blocks holds the latest refusals, so that the tap never waits on a store.
type blocks struct {
	mu       sync.Mutex
	refusals map[callKey]error
	expires  time.Time
}

func (b *blocks) record(c tenantlimit.Call, d tenantlimit.Decision) {
	// The tap cannot tell an anonymous call from one whose tenant is found later.
	if d.Allowed || d.Reason != tenantlimit.ReasonBlocked || c.Tenant == "" {
		return
	}
	refusal := d.Err()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expireLocked()
	b.refusals[callKey{c.Tenant, c.Method}] = refusal
}

func (b *blocks) find(key callKey) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expireLocked()
	return b.refusals[key]
}

func (b *blocks) expireLocked() {
	if now := time.Now(); !now.Before(b.expires) {
		clear(b.refusals)
		b.expires = now.Add(memory)
	}
}
