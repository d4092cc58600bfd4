package admin

import (
	"context"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/overrideaccess"
	"github.com/tenantlimit/tenantlimit/internal/overridetrace"
	"github.com/tenantlimit/tenantlimit/policy"
)

// endedBy runs a change to these of a tenant's targets, and returns the overrides that it replaced or cleared.
func (h *Handler) endedBy(ctx context.Context, tenant string, targets []policy.Target, change func(context.Context) error) ([]adminapi.Override, error) {
	// A shared store orders its own changes, and a change to this node must not wait behind one of those.
	if h.shared == nil || targets[0].ThisNode {
		h.nodeChanges.Lock()
		defer h.nodeChanges.Unlock()
	}
	previous := map[policy.Target]*policy.Override{}
	for _, target := range targets {
		if o, found := overrideaccess.Of(h.limiter.Policies()).Find(tenant, target); found {
			previous[target] = &o
		}
	}
	// This node's copy may be out of date, so the shared store has the last word.
	ctx = overridetrace.With(ctx, func(target policy.Target, o *policy.Override) { previous[target] = o })
	if err := change(ctx); err != nil {
		return nil, err
	}

	var ended []adminapi.Override
	for _, target := range targets {
		if o := previous[target]; o != nil {
			ended = append(ended, *adminapi.OverrideOf(*o))
		}
	}
	return ended, nil
}
