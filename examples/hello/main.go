// Hello is a whole gRPC server that gives each tenant 600 calls a minute, and a fair share of 16 calls in flight.
package main

import (
	"context"
	"log"
	"net"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/auth"
	"google.golang.org/grpc"
	"google.golang.org/grpc/reflection"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
)

func main() {
	server := newServer()
	reflection.Register(server) // and your own services

	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	log.Println("serving on", listener.Addr())
	log.Fatal(server.Serve(listener))
}

func newServer() *grpc.Server {
	policies, err := policy.NewSet(policy.Config{
		Default:  policy.Policy{Budget: policy.PerMinute(600)},
		Capacity: policy.Capacity{Concurrency: 16},   // calls in flight, for all tenants together
		Refusals: policy.Refusals{Hold: time.Second}, // slows callers that retry at once
	})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		log.Fatal(err)
	}
	return grpc.NewServer(
		grpc.ChainUnaryInterceptor(auth.UnaryServerInterceptor(authenticate), limiter.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor(auth.StreamServerInterceptor(authenticate), limiter.StreamServerInterceptor()),
	)
}

// authenticate stands in for your own. Calls with no known token share one budget.
func authenticate(ctx context.Context) (context.Context, error) {
	tenants := map[string]string{"acme-token": "acme", "globex-token": "globex"}
	token, _ := auth.AuthFromMD(ctx, "bearer")
	return tenantlimit.ContextWithTenant(ctx, tenants[token]), nil
}
