package admin

import (
	"time"

	"github.com/tenantlimit/tenantlimit/internal/adminapi"
	"github.com/tenantlimit/tenantlimit/internal/nodepeaks"
)

// getPeaks answers with each tenant's peaks, and the policy that they were measured under.
func (h *Handler) getPeaks(*request) (*adminapi.NodePeaks, *failure) {
	since := h.activity.Since()
	reply := &adminapi.NodePeaks{
		Node:      h.node,
		Since:     since.UTC().Truncate(time.Second),
		WatchedMS: time.Since(since).Milliseconds(),
		Scope:     adminapi.ScopeOf(h.limiter.StoreStatus().Shared),
	}
	reply.Policy, reply.Tenants = nodepeaks.Describe(h.engine.Policy(), h.engine.Activities())
	reply.Complete = h.activity.PeaksComplete()
	return reply, nil
}
