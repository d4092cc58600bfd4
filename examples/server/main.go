// Server is a gRPC server and its HTTP gateway, with authentication, a limit
// for each tenant, a stream metered in tokens for each user, a policy file that
// can be edited live, and metrics.
//
//	go run ./examples/server
//
// It prints its addresses and some curl commands to try. Metrics are served at
// /metrics, or sent by OTLP if the standard OTEL_* variables ask for that.
//
// Usage is counted in memory. Servers given the same -redis share each budget
// and each override, and let calls through while Redis is down.
//
// The admin port takes the token in TENANTLIMIT_TOKEN. If that is not set, the
// server makes one up and prints it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/tenantlimit/tenantlimit/examples/internal/redisflag"
)

type config struct {
	grpcAddr, httpAddr    string
	adminAddr, adminToken string
	policyPath            string
	tokens                tokens
	redis                 redisflag.Flags
}

func main() {
	c := config{tokens: demoTokens, adminToken: os.Getenv("TENANTLIMIT_TOKEN")}
	flag.StringVar(&c.grpcAddr, "grpc", "127.0.0.1:50051", "`address` for gRPC; port 0 picks a free one")
	flag.StringVar(&c.httpAddr, "http", "127.0.0.1:8080", "`address` for the gateway and /metrics; port 0 picks a free one")
	flag.StringVar(&c.adminAddr, "admin", "127.0.0.1:8081", "`address` for the admin routes and status page; port 0 picks a free one")
	flag.StringVar(&c.policyPath, "policy", defaultPolicyPath(), "policy `file`, reloaded when it changes")
	c.redis.Register(flag.CommandLine)
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Restoring the default handler lets a second signal kill the process.
	context.AfterFunc(ctx, stop)
	if err := run(ctx, c, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "server:", err)
		os.Exit(1)
	}
}

// defaultPolicyPath finds limits.yaml from the repository's root, from
// examples, or from this directory.
func defaultPolicyPath() string {
	paths := []string{"examples/server/limits.yaml", "server/limits.yaml", "limits.yaml"}
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return paths[0]
}
