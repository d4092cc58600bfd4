package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/tenantlimit/tenantlimit/policy"
)

var retrying = tenant{name: "retrying", callers: 256}

// playRetryLoop returns what became of the quiet tenants' calls, and of those of a tenant that is over its budget.
func (s scenario) playRetryLoop(ctx context.Context, hold time.Duration) (ofQuiet, ofLoud result, err error) {
	s.capacity.serviceTime, s.tenants = time.Millisecond, append(slices.Clone(quiet), retrying)
	all, err := s.playPolicy(ctx, io.Discard, nil, policy.Config{
		Default:  policy.Policy{Budget: policy.PerMinute(perMinute)},
		Tenants:  map[string]policy.Policy{retrying.name: {Budget: policy.PerMinute(10)}},
		Refusals: policy.Refusals{Hold: hold},
	})
	return all.of(quiet), all[retrying.name], err
}

// runRetryLoop shows that refusing is work too, and how holding the refusals saves it.
func runRetryLoop(ctx context.Context, s scenario, out io.Writer) error {
	const columns = "  %-14s%13s %10s %12s\n"
	fmt.Fprintf(out, "\nRetry loop: one tenant has spent its budget, and its %d callers retry at once. Calls take 1ms.\n", retrying.callers)
	fmt.Fprintf(out, columns, "", "quiet p50", "their p99", "refusals/s")
	for _, hold := range []time.Duration{0, time.Second} {
		ofQuiet, ofLoud, err := s.playRetryLoop(ctx, hold)
		if err != nil {
			return err
		}
		perSecond := fmt.Sprintf("%.0f", float64(ofLoud.refused)/s.duration.Seconds())
		fmt.Fprintf(out, columns, fmt.Sprint("hold: ", hold), latency(ofQuiet, 50), latency(ofQuiet, 99), perSecond)
	}
	return nil
}
