package main

import (
	"context"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/tenantlimit/tenantlimit"
	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
)

// authenticate stands in for your own, which would verify a JWT or look up an API key.
func authenticate(ctx context.Context) (context.Context, error) {
	token, err := auth.AuthFromMD(ctx, "bearer")
	if err != nil {
		return nil, err
	}
	tenants := map[string]string{"acme-token": "acme", "globex-token": "globex"}
	tenant, ok := tenants[token]
	if !ok {
		return nil, status.Error(codes.Unauthenticated, "unknown token")
	}
	return tenantlimit.ContextWithTenant(ctx, tenant), nil
}

// registerServices stands in for your own services.
func registerServices(server *grpc.Server) {
	shopv1.RegisterStatusServer(server, shop{})
	reflection.Register(server)
}

type shop struct {
	shopv1.UnimplementedStatusServer
}

func (shop) Get(context.Context, *shopv1.GetRequest) (*shopv1.GetResponse, error) {
	return &shopv1.GetResponse{Open: true}, nil
}
