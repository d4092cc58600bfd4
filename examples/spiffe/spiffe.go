// Package spiffe names tenants by the SPIFFE ID that go-spiffe's server credentials
// have verified. They check the certificate themselves, so crypto/tls records no
// verified chain, and by default the limiter takes their callers for anonymous.
package spiffe

import (
	"context"

	"github.com/spiffe/go-spiffe/v2/spiffegrpc/grpccredentials"
)

// Tenant is for tenantlimit.WithTenantFunc, on a server that has
// grpccredentials.MTLSServerCredentials.
func Tenant(ctx context.Context) (string, bool) {
	id, ok := grpccredentials.PeerIDFromContext(ctx)
	return id.String(), ok
}
