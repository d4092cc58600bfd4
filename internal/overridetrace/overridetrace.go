// Package overridetrace lets whoever asks for a change of shared overrides learn what it ended. The node's own
// copy cannot tell, since another node may have changed the same override a moment before.
//
// The hook travels in the context, as those of net/http/httptrace do, so it passes through any wrapper of the store.
package overridetrace

import (
	"context"

	"github.com/tenantlimit/tenantlimit/policy"
)

// A Hook is told of each target that was set or cleared, before the call that changed it returns.
// previous is the override that was in force, or nil.
type Hook func(target policy.Target, previous *policy.Override)

type hookKey struct{}

// With returns a context whose changes are reported to hook.
func With(ctx context.Context, hook Hook) context.Context {
	return context.WithValue(ctx, hookKey{}, hook)
}

// Report calls the context's hook, if it has one.
func Report(ctx context.Context, target policy.Target, previous *policy.Override) {
	if hook, ok := ctx.Value(hookKey{}).(Hook); ok {
		hook(target, previous)
	}
}
