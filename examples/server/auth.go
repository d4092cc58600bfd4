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
	"ann-token":    "globex",
	"bob-token":    "globex",
}

// demoUsers maps the tokens that belong to one person to that user.
var demoUsers = map[string]string{"ann-token": "ann", "bob-token": "bob"}

type userKey struct{}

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
	ctx = context.WithValue(ctx, userKey{}, demoUsers[token])
	return tenantlimit.ContextWithTenant(ctx, tenant), nil
}

// setUser gives a call its key for the rules with "key: user". A tenant's calls
// that have no user share one budget.
func setUser(ctx context.Context, _ any, c *tenantlimit.Call) {
	if user, _ := ctx.Value(userKey{}).(string); user != "" {
		c.SetKey("user", user)
	}
}
