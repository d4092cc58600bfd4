// Noisy shows what one tenant can do to the others, and what the limiter does
// about it.
//
//	go run ./examples/noisy
//
// It starts a gRPC server with a finite capacity on loopback. One tenant sends
// ten times its budget while three stay within theirs: first without the
// limiter, then with it. The run takes about 15 seconds.
//
// With -nodes, several servers share that capacity. Each gives a tenant a whole
// budget, unless they count together in Redis:
//
//	go run ./examples/noisy -nodes 4
//	go run ./examples/noisy -nodes 4 -redis localhost:6379
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	s := newScenario()
	flag.DurationVar(&s.duration, "duration", s.duration, "how long the tenants send in each of the two phases")
	flag.IntVar(&s.nodes, "nodes", s.nodes, fmt.Sprintf("how many servers share the load, from 1 to %d", maxNodes))
	s.redis.Register(flag.CommandLine)
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Restoring the default handler lets a second signal kill the process.
	context.AfterFunc(ctx, stop)
	if err := run(ctx, s, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "noisy:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s scenario, out io.Writer) error {
	if err := s.validate(); err != nil {
		return err
	}
	redisClient, err := s.redis.Client()
	if err != nil {
		return err
	}
	if redisClient != nil {
		defer redisClient.Close()
		if err := reach(ctx, redisClient); err != nil {
			return err
		}
	}
	printScenario(out, s, s.redis.Describe(redisClient))

	fmt.Fprintln(out, "\nWithout the limiter")
	without, err := s.play(ctx, out)
	if err != nil {
		return err
	}

	fmt.Fprintln(out, "\nWith the limiter")
	with, err := s.playLimited(ctx, out, redisClient)
	if err != nil {
		return err
	}

	printComparison(out, s, without, with)
	return nil
}
