package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"text/tabwriter"

	"github.com/tenantlimit/tenantlimit"
	"github.com/tenantlimit/tenantlimit/policy/policyfile"
)

const (
	// watchPolicy refuses nothing, and has the window that the real limit will have.
	watchPolicy = "default: {limit: 1_000_000_000, window: 1m}\n"

	flooder    = "flooder"
	floodCalls = 500
)

// usualTraffic is each tenant's calls in its busiest minute: twenty small tenants and a large one.
func usualTraffic() map[string]int {
	calls := map[string]int{"acme": 120}
	for i := range 20 {
		calls[fmt.Sprintf("shop-%02d", i)] = 10 + i
	}
	return calls
}

// A step is what one minute's traffic met under one policy.
type step struct {
	usual, flood tally
	// These count the calls that a limit in shadow would have refused.
	usualShadowed, floodShadowed int64
}

type rollout struct {
	suggested              string
	watch, shadow, enforce step
}

// rollOut draws limits from the usual traffic. It then tries them on that traffic and a flood, in shadow and enforced.
func rollOut(ctx context.Context) (rollout, error) {
	var r rollout
	s, err := startServer(ctx, watchPolicy)
	if err != nil {
		return r, err
	}
	defer s.close()

	traffic := usualTraffic()
	if r.watch, err = play(ctx, s, traffic); err != nil {
		return r, err
	}
	if r.suggested, err = suggestPolicy(ctx, s); err != nil {
		return r, err
	}

	enforced, err := policyfile.Parse("suggested.yaml", []byte(r.suggested))
	if err != nil {
		return r, err
	}
	inShadow := enforced
	inShadow.Default.Shadow = new(true) // which every plan and tenant inherits

	// Replace is what policyfile.Watch calls when the file changes.
	traffic[flooder] = floodCalls
	if err := s.limiter.Policies().Replace(inShadow); err != nil {
		return r, err
	}
	if r.shadow, err = play(ctx, s, traffic); err != nil {
		return r, err
	}
	if err := s.limiter.Policies().Replace(enforced); err != nil {
		return r, err
	}
	r.enforce, err = play(ctx, s, traffic)
	return r, err
}

// play sends each tenant's calls.
func play(ctx context.Context, s *server, traffic map[string]int) (step, error) {
	var result step
	var usualShadowed, floodShadowed atomic.Int64
	stop := s.limiter.Observe(func(c tenantlimit.Call, d tenantlimit.Decision) {
		if d.Outcome != tenantlimit.OutcomeShadowDenied {
			return
		}
		if c.Tenant == flooder {
			floodShadowed.Add(1)
		} else {
			usualShadowed.Add(1)
		}
	})
	defer stop()

	for tenant, calls := range traffic {
		counts := &result.usual
		if tenant == flooder {
			counts = &result.flood
		}
		if err := sendMinute(ctx, s, tenant, calls, counts); err != nil {
			return result, err
		}
	}
	result.usualShadowed = usualShadowed.Load()
	result.floodShadowed = floodShadowed.Load()
	return result, nil
}

// sendMinute sends a tenant's calls. It first forgets the tenant's usage, in place of waiting for the last minute to pass.
func sendMinute(ctx context.Context, s *server, tenant string, calls int, counts *tally) error {
	if err := s.limiter.ResetUsage(ctx, tenantlimit.Call{Tenant: tenant}); err != nil {
		return err
	}
	c, err := s.dial(claims{Tenant: tenant})
	if err != nil {
		return err
	}
	defer c.Close()
	for range calls {
		if err := counts.add(c.call(ctx)); err != nil {
			return err
		}
	}
	return nil
}

func (r rollout) print(out io.Writer) {
	fmt.Fprintf(out, "After watching %d calls from %d tenants, suggest wrote:\n\n", r.watch.usual.sent, len(usualTraffic()))
	for line := range strings.Lines(r.suggested) {
		fmt.Fprint(out, "    ", line)
	}
	fmt.Fprint(out, "\nThe same calls come again, and a new tenant floods.\n\n")
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "POLICY\tUSUAL CALLS REFUSED\tFLOOD REFUSED")
	fmt.Fprintf(table, "in shadow\t%d of %d (%d would be)\t%d of %d (%d would be)\n",
		r.shadow.usual.refused, r.shadow.usual.sent, r.shadow.usualShadowed,
		r.shadow.flood.refused, r.shadow.flood.sent, r.shadow.floodShadowed)
	fmt.Fprintf(table, "enforced\t%d of %d\t%d of %d\n",
		r.enforce.usual.refused, r.enforce.usual.sent, r.enforce.flood.refused, r.enforce.flood.sent)
	table.Flush()
}
