package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/policy"
)

const (
	// Every tenant in an overload has perMinute calls, which is soldRate a second.
	perMinute = 1200
	soldRate  = perMinute / 60

	quietTenants, quietRate = 4, 5

	// overloadDuration is the default length of a phase.
	overloadDuration = 3 * time.Second
)

// An overload is one way for loud tenants to ask more than the server can do.
type overload struct {
	name, story string
	loud        []tenant
}

var (
	flood = overload{
		"Flood", "one tenant sends 800 calls/s, and spends its minute's budget in 1.5s",
		[]tenant{{name: "flood", rate: 800}},
	}
	backfill = overload{
		"Backfill", "one tenant stays within its budget, but each of its calls takes 800ms",
		[]tenant{{name: "backfill", rate: soldRate, serviceTime: 800 * time.Millisecond}},
	}
	blocked = overload{
		"Blocked", "one tenant stays within its budget, but its rows are locked, so its calls keep their connections",
		[]tenant{{name: "blocked", rate: soldRate, locked: true}},
	}
	oversold = overload{
		"Oversold", "20 tenants each use just what they were sold",
		numbered("busy", 20, soldRate),
	}
	overloads = []overload{flood, backfill, blocked, oversold}

	quiet = numbered("quiet", quietTenants, quietRate)
)

func numbered(prefix string, n, rate int) []tenant {
	tenants := make([]tenant, n)
	for i := range tenants {
		tenants[i] = tenant{name: fmt.Sprint(prefix, "-", i+1), rate: rate}
	}
	return tenants
}

var smallServer = capacity{workers: 8, serviceTime: 40 * time.Millisecond, queue: 50}

// A defense is what stands in front of the server.
type defense struct {
	name string
	// policy is nil for no limiter.
	policy *policy.Config
}

var (
	noLimiter    = defense{"no limiter", nil}
	budgetsAlone = defense{"budgets alone", &policy.Config{
		Default: policy.Policy{Budget: policy.PerMinute(perMinute)},
	}}
	fairShare = defense{"fair share", &policy.Config{
		Default:  policy.Policy{Budget: policy.PerMinute(perMinute)},
		Capacity: policy.Capacity{Concurrency: int64(smallServer.workers)},
	}}
)

// playOverload plays one phase, and returns what became of the quiet tenants'
// calls and of the loud ones'. It takes only the duration and the network from s.
func (s scenario) playOverload(ctx context.Context, o overload, d defense) (ofQuiet, ofLoud result, err error) {
	s.capacity, s.tenants = smallServer, slices.Concat(quiet, o.loud)
	s.patience = 500 * time.Millisecond
	var all results
	if d.policy == nil {
		all, err = s.play(ctx, io.Discard)
	} else {
		all, err = s.playPolicy(ctx, io.Discard, nil, *d.policy)
	}
	return all.of(quiet), all.of(o.loud), err
}

// runOverloads prints each row as its phase ends, which shows the progress.
func runOverloads(ctx context.Context, s scenario, out io.Writer) error {
	if err := s.validate(); err != nil {
		return err
	}
	fmt.Fprintf(out, "The server can do %.0f calls/s: %d database connections, %v a call. Every budget is %d calls a minute.\n",
		smallServer.perSecond(), smallServer.workers, smallServer.serviceTime, perMinute)
	fmt.Fprintf(out, "%d quiet tenants send %d calls/s each. Fair share adds `capacity: {concurrency: %d}`. A row takes %v.\n",
		quietTenants, quietRate, smallServer.workers, s.duration)

	const columns = "%13s %10s %12s %12s %12s %7s\n"
	for _, o := range overloads {
		fmt.Fprintf(out, "\n%s: %s\n", o.name, o.story)
		fmt.Fprintf(out, "  %-14s"+columns, "", "quiet served", "their p99", "loud served", "over budget", "server full", "failed")
		for _, d := range []defense{noLimiter, budgetsAlone, fairShare} {
			fmt.Fprintf(out, "  %-14s", d.name)
			ofQuiet, ofLoud, err := s.playOverload(ctx, o, d)
			if err != nil {
				fmt.Fprintln(out)
				return err
			}
			all := ofQuiet.plus(ofLoud)
			fmt.Fprintf(out, columns, share(ofQuiet), latency(ofQuiet, 99), fmt.Sprint(ofLoud.served()),
				fmt.Sprint(all.refused-all.full), fmt.Sprint(all.full), fmt.Sprint(all.failed))
		}
	}
	fmt.Fprintln(out, "\nOver budget and server full are the limiter's refusals. Failed calls timed out or overflowed the server's queue.")
	return nil
}
