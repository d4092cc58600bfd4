package main

import (
	"context"
	"crypto/rand"
	"sync"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
)

// claims are what the server knows about the holder of a token.
type claims struct {
	Tenant, Subject string
	Batch           bool // the token was issued to a job, and not to a person
}

type claimsKey struct{}

func claimsFrom(ctx context.Context) claims {
	who, _ := ctx.Value(claimsKey{}).(claims)
	return who
}

// tokens stands in for your own authentication.
type tokens struct {
	issued sync.Map // from token to claims
}

func (t *tokens) issue(who claims) string {
	token := rand.Text()
	t.issued.Store(token, who)
	return token
}

func (t *tokens) authenticate(ctx context.Context) (context.Context, error) {
	token, err := auth.AuthFromMD(ctx, "bearer")
	if err != nil {
		return nil, err
	}
	value, _ := t.issued.Load(token)
	who, ok := value.(claims)
	if !ok {
		return nil, status.Error(codes.Unauthenticated, "unknown token")
	}
	ctx = context.WithValue(ctx, claimsKey{}, who)
	return tenantlimit.ContextWithTenant(ctx, who.Tenant), nil
}
