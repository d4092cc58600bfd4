//go:build soak

package soak

import (
	"context"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tenantlimit/tenantlimit/internal/testkit/redistest"
	"github.com/tenantlimit/tenantlimit/policy"
)

// every calls f, with a pause before each call, until ctx ends.
func every(ctx context.Context, pause time.Duration, f func(i int)) {
	for i := 0; ; i++ {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			f(i)
		}
	}
}

func reload(ctx context.Context, t *testing.T, path string) {
	every(ctx, 700*time.Millisecond, func(i int) {
		text := policyText(i)
		if i%4 == 3 {
			text = append(text, "  broken: {limit: many}"...)
		}
		assert.NoError(t, os.WriteFile(path, text, 0o600))
	})
}

// override ignores errors, since Redis is often down.
func override(ctx context.Context, nodes []*node) {
	every(ctx, 150*time.Millisecond, func(i int) {
		n := nodes[i%len(nodes)]
		o := policy.Override{Tenant: fmt.Sprint("reloaded-", i%3), Budget: policy.PerSecond(int64(i % 40)), Reason: "soak", Until: time.Now().Add(time.Second)}
		switch clears := i%5 == 0; {
		case n.overrides == nil && clears:
			n.Policies().ClearOverride(o.Tenant, "soak")
		case n.overrides == nil:
			_ = n.Policies().SetOverride(o)
		case clears:
			_, _ = n.overrides.ClearOverride(ctx, o.Tenant, "soak")
		default:
			_ = n.overrides.SetOverride(ctx, o)
		}
	})
}

func breakRedis(ctx context.Context, server *redistest.Server, network *redistest.Proxy, w *recorder) {
	faults := []struct{ begin, end func() }{
		{server.Freeze, server.Thaw},
		{server.Kill, server.Start},
		{func() { network.Swallow.Store(true) }, func() { network.Swallow.Store(false) }},
		{func() { server.Do("config", "set", "maxmemory", "1") }, func() { server.Do("config", "set", "maxmemory", "256mb") }},
		{func() { server.Do("script", "flush") }, func() { network.LoseReply.Store(true) }},
	}
	every(ctx, 12*time.Second, func(i int) {
		start := w.now()
		faults[i%len(faults)].begin()
		time.Sleep(time.Duration(1+i%3) * time.Second)
		faults[i%len(faults)].end()
		w.add(&w.faults, span{start, w.now() + recovery})
	})
}
