package main

import (
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/tenantlimit/tenantlimit"
	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
)

func newGRPCServer(t tokens, limiter *tenantlimit.Limiter) *grpc.Server {
	// Authentication comes first: it tells the limiter who the tenant is.
	s := grpc.NewServer(
		grpc.ChainUnaryInterceptor(auth.UnaryServerInterceptor(t.authenticate), limiter.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(auth.StreamServerInterceptor(t.authenticate), limiter.StreamServerInterceptor()),
	)
	shopv1.RegisterSearchServer(s, shop{})
	shopv1.RegisterReportsServer(s, shop{})
	shopv1.RegisterAssistantServer(s, assistant{})
	shopv1.RegisterStatusServer(s, shop{})
	grpc_health_v1.RegisterHealthServer(s, health.NewServer())
	reflection.Register(s)
	return s
}
