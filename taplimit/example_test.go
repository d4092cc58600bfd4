package taplimit_test

import (
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy"
	"github.com/tenantlimit/tenantlimit/taplimit"
)

// Holding slows down a retry loop, and the tap refuses the floods that holding cannot slow.
func ExampleHandle() {
	policies, err := policy.NewSet(policy.Config{
		Default:  policy.Policy{Budget: policy.PerMinute(600)},
		Refusals: policy.Refusals{Hold: time.Second},
	})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := tenantlimit.New(policies)
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()

	server := grpc.NewServer(
		grpc.InTapHandle(taplimit.Handle(limiter, "authorization")),
		grpc.ChainUnaryInterceptor( /* your authentication, then */ limiter.UnaryServerInterceptor()),
		grpc.ChainStreamInterceptor( /* your authentication, then */ limiter.StreamServerInterceptor()),
	)
	defer server.Stop()
	fmt.Println("ready")
	// Output: ready
}
