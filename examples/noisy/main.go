// Noisy shows what one tenant can do to the others, and what the limiter does
// about it.
//
//	go run ./examples/noisy
//
// It starts a gRPC server with a finite capacity on loopback, and overloads it in
// four ways: a flood, a backfill of slow calls, a tenant whose rows are locked, and
// many tenants that all use what they were sold. Each is played with no limiter, with
// budgets alone and with fair share. Last comes a retry loop, with and without holding
// its refusals. The run takes about 50 seconds.
//
// With -nodes or -redis, it shows how budgets are counted across servers instead.
// One tenant sends ten times its budget while three stay within theirs: first
// without the limiter, then with it. That takes about 15 seconds. Each server
// gives a tenant a whole budget, unless they count together in Redis:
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
	duration := flag.Duration("duration", overloadDuration, fmt.Sprintf("how long the tenants send in each phase; %v with -nodes or -redis", s.duration))
	flag.IntVar(&s.nodes, "nodes", s.nodes, fmt.Sprintf("how many servers share the load, from 1 to %d", maxNodes))
	s.redis.Register(flag.CommandLine)
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	given := map[string]bool{}
	flag.Visit(func(f *flag.Flag) { given[f.Name] = true })
	fleet := given["nodes"] || given["redis"] || given["leases"]
	if given["duration"] || !fleet {
		s.duration = *duration
	}
	show := runAll
	if fleet {
		show = run
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Restoring the default handler lets a second signal kill the process.
	context.AfterFunc(ctx, stop)
	if err := show(ctx, s, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "noisy:", err)
		os.Exit(1)
	}
}

func runAll(ctx context.Context, s scenario, out io.Writer) error {
	if err := runOverloads(ctx, s, out); err != nil {
		return err
	}
	return runRetryLoop(ctx, s, out)
}

// run shows a flood against budgets that the nodes count alone or together.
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
