package main

import (
	"context"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
)

// tokens maps bearer tokens to tenants. A real server would verify a JWT or
// look up an API key.
type tokens map[string]string

var demoTokens = tokens{
	"acme-token":   "acme",
	"globex-token": "globex",
	"ops-token":    "ops",
}

// authenticate lets a call with no token through as anonymous.
func (t tokens) authenticate(ctx context.Context) (context.Context, error) {
	if len(metadata.ValueFromIncomingContext(ctx, "authorization")) == 0 {
		return ctx, nil
	}
	token, err := auth.AuthFromMD(ctx, "bearer")
	if err != nil {
		return nil, err
	}
	tenant, ok := t[token]
	if !ok {
		return nil, status.Error(codes.Unauthenticated, "unknown token")
	}
	return tenantlimit.ContextWithTenant(ctx, tenant), nil
}
