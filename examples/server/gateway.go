package main

import (
	"context"
	"errors"
	"net/http"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	shopv1 "github.com/tenantlimit/tenantlimit/examples/shop/v1"
	"github.com/tenantlimit/tenantlimit/gateway"
)

// gateway.DialOptions and gateway.ServeMuxOption work as a pair. Without
// either, a 429 has no Retry-After.

func dialForGateway(addr string) (*grpc.ClientConn, error) {
	return grpc.NewClient(addr, append(gateway.DialOptions(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
}

// newHTTPHandler serves the shop's routes, and /metrics unless metrics is nil.
func newHTTPHandler(ctx context.Context, conn *grpc.ClientConn, metrics http.Handler) (http.Handler, error) {
	routes := runtime.NewServeMux(gateway.ServeMuxOption())
	if err := errors.Join(
		shopv1.RegisterSearchHandler(ctx, routes, conn),
		shopv1.RegisterReportsHandler(ctx, routes, conn),
		shopv1.RegisterAssistantHandler(ctx, routes, conn),
		shopv1.RegisterStatusHandler(ctx, routes, conn),
	); err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	mux.Handle("/", routes)
	if metrics != nil {
		mux.Handle("GET /metrics", metrics)
	}
	return mux, nil
}
