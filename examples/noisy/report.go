package main

import (
	"context"
	"fmt"
	"io"
	"time"
)

func printScenario(out io.Writer, s scenario, store string) {
	c, servers := s.capacity, "The server"
	if s.nodes > 1 {
		servers = fmt.Sprintf("The %d nodes share a backend that", s.nodes)
	}
	fmt.Fprintf(out, "%s can do %.0f calls/s: %d workers, %v a call, a queue of %d.\n",
		servers, c.perSecond(), c.workers, c.serviceTime, c.queue)
	fmt.Fprintf(out, "Each tenant's budget is %d calls/s, counted in %s.\n", s.budget, store)
	if s.redis.Leases {
		fmt.Fprintln(out, "This budget is too small to lease, so expect the same figures as without -leases.")
	}
	for _, t := range s.tenants {
		fmt.Fprintf(out, "  %-8s sends %3d/s, %.1fx its budget\n", t.name, t.rate, float64(t.rate)/float64(s.budget))
	}
}

// printProgress prints the totals so far once a second, until duration is up.
func printProgress(ctx context.Context, out io.Writer, duration time.Duration, board *scoreboard) {
	start := time.Now()
	for elapsed := time.Second; elapsed <= duration; elapsed += time.Second {
		if sleepUntil(ctx, start.Add(elapsed)) != nil {
			return
		}
		var all result
		for _, r := range board.snapshot() {
			all = all.plus(r)
		}
		fmt.Fprintf(out, "%4v %6d served %6d refused %6d failed\n", elapsed, all.served(), all.refused, all.failed)
	}
}

func printComparison(out io.Writer, s scenario, without, with results) {
	printTable(out, "Without the limiter", s.tenants, without)
	printTable(out, "With the limiter", s.tenants, with)
	fmt.Fprintln(out, "\nRefused is by the limiter, failed is by overload. Latencies are of served calls.")

	var before, after result
	for _, t := range s.tenants {
		if s.isQuiet(t) {
			before, after = before.plus(without[t.name]), after.plus(with[t.name])
		}
	}
	fmt.Fprintf(out, "The quiet tenants went from %s served to %s, and from a p99 of %s to %s.\n",
		share(before), share(after), latency(before, 99), latency(after, 99))
	if s.nodes > 1 {
		printBudgetsServed(out, s, with)
	}
}

// printBudgetsServed says whether the nodes acted as one.
func printBudgetsServed(out io.Writer, s scenario, with results) {
	oneBudget := float64(s.budget) * s.duration.Seconds()
	for _, t := range s.tenants {
		if !s.isQuiet(t) {
			fmt.Fprintf(out, "With the limiter, %s was served %.1fx its budget.\n", t.name, float64(with[t.name].served())/oneBudget)
		}
	}
	if s.redis.Addr != "" {
		fmt.Fprintf(out, "The %d nodes count together in Redis, so they share one budget.\n", s.nodes)
		return
	}
	fmt.Fprintf(out, "Each of the %d nodes counts in its own memory, so each allows a whole budget.\n", s.nodes)
	fmt.Fprintln(out, "Add -redis host:port to make them share one.")
}

func printTable(out io.Writer, title string, tenants []tenant, byTenant results) {
	fmt.Fprintf(out, "\n%-20s %6s %13s %8s %7s %7s %7s\n", title, "sent", "served", "refused", "failed", "p50", "p99")
	for _, t := range tenants {
		r := byTenant[t.name]
		fmt.Fprintf(out, "  %-18s %6d %6d %6s %8d %7d %7s %7s\n",
			t.name, r.sent(), r.served(), "("+share(r)+")", r.refused, r.failed, latency(r, 50), latency(r, 99))
	}
}

// share rounds down, so that 100% means every call.
func share(r result) string { return fmt.Sprintf("%d%%", 100*r.served()/max(r.sent(), 1)) }

func latency(r result, percentile int) string {
	if r.served() == 0 {
		return "-"
	}
	return fmt.Sprintf("%dms", r.percentile(percentile).Milliseconds())
}
